//! What this host can run. Both `serve` and `doctor` ask here, so they cannot disagree.
//!
//! A runtime that a setting names is always taken. What is slow to find out, a trial boot or a
//! download that fails, is remembered until the host restarts.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};

use sandlot_image::Progress;
use sandlot_image::kernel::Kernel;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::{Choice, Settings, trial};
use crate::backend::firecracker::Firecracker;
use crate::backend::gvisor::Runsc;
use crate::backend::qemu::Qemu;
use crate::backend::releases::{self, Release};
use crate::host::{boot_id, files, programs};
use crate::{Context, Error, Result};

pub enum Runtime {
    Firecracker(Firecracker),
    Qemu(Qemu),
    Gvisor(Runsc),
}

pub struct Survey<'a> {
    pub settings: &'a Settings,
    pub cache_dir: &'a Path,
    pub progress: &'a Progress,
}

impl Survey<'_> {
    pub async fn decide(&self) -> Result<(Runtime, String)> {
        const ASKED: &str = "asked for with --backend";
        match self.settings.backend {
            Choice::Auto => self.decide_freely().await,
            Choice::Firecracker => Ok((Runtime::Firecracker(self.firecracker().await?), ASKED.into())),
            Choice::Qemu => {
                let qemu = self.qemu().await?;
                Ok(match self.try_qemu(&qemu).await {
                    Ok(()) => (Runtime::Qemu(qemu), format!("{ASKED}; KVM boots a guest")),
                    Err(why) => (emulated(qemu), format!("{ASKED}; emulated, and so slow, because {why}")),
                })
            }
            Choice::Gvisor if self.settings.require_vm => {
                Err(Error::Unavailable("--require-vm forbids --backend gvisor; leave one of them out".into()))
            }
            Choice::Gvisor => Ok((Runtime::Gvisor(self.runsc().await?), ASKED.into())),
        }
    }

    async fn decide_freely(&self) -> Result<(Runtime, String)> {
        // A setting that names the wrong thing is a mistake to report, not a reason to fall back.
        if let Some(dir) = &self.settings.firecracker_dir {
            Firecracker::in_dir(dir).await?;
        }
        let why = match self.under_kvm().await {
            Ok(decision) => return Ok(decision),
            Err(why) => why,
        };
        let nothing = |also| Error::Unavailable(format!("no backend can run here: {why}; and {also}"));
        if self.settings.require_vm {
            let qemu = self.qemu().await.map_err(nothing)?;
            return Ok((emulated(qemu), format!("--require-vm is set; emulated, and so slow, because {why}")));
        }
        Ok((Runtime::Gvisor(self.runsc().await.map_err(nothing)?), why.to_string()))
    }

    /// Fails if KVM is absent, or if an installed QEMU shows it broken and so saves downloading Firecracker.
    pub async fn screen_kvm(&self) -> Result<()> {
        open_kvm()?;
        if self.firecracker_at_hand().is_none()
            && let Ok(qemu) = self.qemu().await
        {
            self.try_qemu(&qemu).await?;
        }
        Ok(())
    }

    async fn under_kvm(&self) -> Result<(Runtime, String)> {
        self.screen_kvm().await?;
        let why_not = match self.firecracker().await {
            Ok(firecracker) => return Ok((Runtime::Firecracker(firecracker), "KVM boots a guest".into())),
            Err(why_not) => why_not,
        };
        let qemu = self.qemu().await.map_err(|also| Error::Unavailable(format!("{why_not}; and {also}")))?;
        self.try_qemu(&qemu).await?;
        Ok((Runtime::Qemu(qemu), format!("KVM boots a guest, but {why_not}")))
    }

    pub async fn kernel(&self) -> Result<Kernel> {
        let fetched = Kernel::fetch(self.cache_dir, self.progress).await;
        fetched.map_err(|cause| Error::Unavailable(format!("the guest kernel could not be fetched: {cause}")))
    }

    pub async fn qemu(&self) -> Result<Qemu> {
        require_x86()?;
        Qemu::find().await
    }

    /// Whether QEMU can use KVM.
    pub async fn try_qemu(&self, qemu: &Qemu) -> Result<()> {
        self.try_kvm("qemu", &qemu.version, |kernel, _| Ok(qemu.trial(kernel))).await
    }

    pub fn firecracker_at_hand(&self) -> Option<PathBuf> {
        let named = self.settings.firecracker_dir.clone();
        named.or_else(Firecracker::installed_dir).or_else(|| releases::FIRECRACKER.cached(self.cache_dir))
    }

    /// A Firecracker that has booted a guest here.
    pub async fn firecracker(&self) -> Result<Firecracker> {
        open_kvm()?;
        let dir = match self.firecracker_at_hand() {
            Some(dir) => dir,
            None => self.fetch(releases::FIRECRACKER, Choice::Firecracker).await?,
        };
        let found = Firecracker::in_dir(&dir).await?;
        self.try_kvm("firecracker", &found.version, |kernel, scratch| found.trial(kernel, scratch)).await?;
        Ok(found)
    }

    /// The pinned release wherever it can be had, since the one on `PATH` is mostly Debian's, from 2024.
    pub async fn runsc(&self) -> Result<Runsc> {
        if let Some(program) = &self.settings.runsc {
            return Runsc::inspect(program).await;
        }
        let why_not = match self.fetch(releases::GVISOR, Choice::Gvisor).await {
            Ok(dir) => return Runsc::inspect(&dir.join("runsc")).await,
            Err(why_not) => why_not,
        };
        let installed = async { Runsc::inspect(&programs::find("runsc", "runsc")?).await }.await;
        let installed = installed.map_err(|also| Error::Unavailable(format!("{why_not}; and {also}")))?;
        if self.settings.downloads {
            self.progress.say(format!("Using {}, because {why_not}", installed.program.display()));
        }
        Ok(installed)
    }

    /// The directory of the pinned release of a backend, from the cache or else downloaded.
    async fn fetch(&self, release: Release<'_>, backend: Choice) -> Result<PathBuf> {
        if let Some(dir) = release.cached(self.cache_dir) {
            return Ok(dir);
        }
        if !self.settings.downloads || !cfg!(target_arch = "x86_64") {
            return Err(Error::Unavailable(format!("{} is not here and downloads are off", release.name)));
        }
        if self.settings.backend == Choice::Auto {
            // Remembering a failure also keeps the backend from changing under running sandboxes.
            let attempt = async {
                let failure = release.download(self.cache_dir, self.progress).await.err();
                Ok(failure.map(|why| format!("{why} (--backend {backend} tries again)")))
            };
            self.remembered(&format!("{backend}-download"), release.name, attempt).await?;
        }
        release.download(self.cache_dir, self.progress).await
    }

    /// `command` gets the kernel and a scratch directory.
    async fn try_kvm(
        &self,
        vmm: &str,
        version: &str,
        command: impl FnOnce(&Path, &Path) -> Result<Command>,
    ) -> Result<()> {
        open_kvm()?;
        let limit = self.settings.kvm_probe_time;
        let attempt = async {
            let kernel = self.kernel().await?;
            self.progress.say(format!("Booting a guest with {vmm} to see whether KVM works"));
            let scratch = tempfile::tempdir().context("making a temporary directory")?;
            let failure = trial::boot(command(&kernel.elf(), scratch.path())?, limit).await.err();
            Ok(failure.map(|why| format!("KVM does not work: under {vmm}, {why}")))
        };
        self.remembered(&format!("{vmm}-trial"), &format!("{version} {limit:?}"), attempt).await
    }

    /// Runs `attempt` once for each boot of the host and each `subject`. It returns the failure to
    /// remember, if any; its errors are not remembered.
    async fn remembered(
        &self,
        name: &str,
        subject: &str,
        attempt: impl Future<Output = Result<Option<String>>>,
    ) -> Result<()> {
        #[derive(Serialize, Deserialize)]
        struct Outcome {
            key: String,
            failure: Option<String>,
        }
        let path = self.cache_dir.join("runtimes").join(name).with_extension("json");
        let key = format!("{} {subject}", boot_id()?);
        let _lock = releases::lock(path.with_extension("lock")).await?;
        let known = fs::read(&path).ok().and_then(|text| serde_json::from_slice::<Outcome>(&text).ok());
        let outcome = match known.filter(|known| known.key == key) {
            Some(known) => known,
            None => {
                let outcome = Outcome { key, failure: attempt.await? };
                let text = serde_json::to_vec(&outcome).context("remembering a trial")?;
                files::replace(&path, &text).context("remembering a trial")?;
                outcome
            }
        };
        outcome.failure.map_or(Ok(()), |failure| Err(Error::Unavailable(failure)))
    }
}

fn emulated(mut qemu: Qemu) -> Runtime {
    qemu.emulated = true;
    Runtime::Qemu(qemu)
}

fn require_x86() -> Result<()> {
    if cfg!(target_arch = "x86_64") { Ok(()) } else { Err(Error::Unavailable("VMs need an x86-64 host".into())) }
}

fn open_kvm() -> Result<()> {
    require_x86()?;
    let opened = OpenOptions::new().read(true).write(true).open("/dev/kvm");
    opened.map(drop).map_err(|cause| Error::Unavailable(format!("there is no KVM (/dev/kvm: {cause})")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_outcome_is_remembered_for_its_subject_but_an_error_is_not() {
        let cache = tempfile::tempdir().unwrap();
        let survey = Survey { settings: &Settings::default(), cache_dir: cache.path(), progress: &Progress::default() };
        let ask = async |subject, outcome| {
            survey.remembered("trial", subject, async { outcome }).await.err().map(|error| error.to_string())
        };

        assert_eq!(ask("1", Err(Error::Unavailable("offline".into()))).await.unwrap(), "offline");
        assert_eq!(ask("1", Ok(Some("broken".into()))).await.unwrap(), "broken");
        assert_eq!(ask("1", Ok(None)).await.unwrap(), "broken");
        assert_eq!(ask("2", Ok(None)).await, None);
    }
}
