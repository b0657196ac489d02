//! What this host can run. Both `serve` and `doctor` ask here, so they cannot disagree.
//!
//! A runtime comes from its setting, or else from `PATH`, or else from its pinned release. What is
//! slow to find out, a trial boot or a download that fails, is remembered until the host restarts.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};

use sandlot_image::Progress;
use sandlot_image::kernel::Kernel;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::{Choice, Settings, trial};
use crate::backend::firecracker::Firecracker;
use crate::backend::qemu::Qemu;
use crate::backend::releases::{self, Release};
use crate::host::{boot_id, files, programs};
use crate::{Context, Error, Result};

/// The oldest release that Sandlot has run on. Debian 12's own is from 2022 and lacks EROFS.
const OLDEST_RUNSC: u32 = 20240729;

pub enum Runtime {
    Firecracker(Firecracker),
    Qemu(Qemu),
    Gvisor(Runsc),
}

pub struct Runsc {
    pub program: PathBuf,
    /// As `YYYYMMDD`. A build from source may have none.
    pub released: Option<u32>,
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
            None => self.download_firecracker().await?,
        };
        let found = Firecracker::in_dir(&dir).await?;
        self.try_kvm("firecracker", &found.version, |kernel, scratch| found.trial(kernel, scratch)).await?;
        Ok(found)
    }

    async fn download_firecracker(&self) -> Result<PathBuf> {
        let release = releases::FIRECRACKER;
        if self.settings.backend == Choice::Auto && self.settings.downloads {
            // Remembering a failure also keeps the backend from changing under running sandboxes.
            let attempt = async {
                let failure = self.download(release).await.err();
                Ok(failure.map(|why| format!("{why} (--backend firecracker tries again)")))
            };
            self.remembered("firecracker-download", release.name, attempt).await?;
        }
        self.download(release).await
    }

    pub async fn runsc(&self) -> Result<Runsc> {
        if let Some(program) = &self.settings.runsc {
            return inspect_runsc(program.clone()).await;
        }
        let why_not = match async { inspect_runsc(programs::find("runsc", "runsc")?).await }.await {
            Ok(installed) => return Ok(installed),
            Err(why_not) => why_not,
        };
        let downloaded = self.download(releases::GVISOR).await;
        inspect_runsc(downloaded.map_err(|also| Error::Unavailable(format!("{also}; and {why_not}")))?.join("runsc"))
            .await
    }

    async fn download(&self, release: Release<'_>) -> Result<PathBuf> {
        if let Some(dir) = release.cached(self.cache_dir) {
            return Ok(dir);
        }
        if !self.settings.downloads || !cfg!(target_arch = "x86_64") {
            return Err(Error::Unavailable(format!("{} is not here and downloads are off", release.name)));
        }
        release.download(self.cache_dir, self.progress).await
    }

    /// `command` gets the kernel and a scratch folder.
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
            let scratch = tempfile::tempdir().context("making a temporary folder")?;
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

async fn inspect_runsc(program: PathBuf) -> Result<Runsc> {
    let unusable = |why| Error::Unavailable(format!("{} {why}", program.display()));
    let banner = programs::output(Command::new(&program).arg("--version")).await;
    let released = release_date(&banner.map_err(|cause| unusable(format!("does not run ({cause})")))?);
    if let Some(old) = released.filter(|released| *released < OLDEST_RUNSC) {
        let remedy = "on Debian 12, run: sudo apt-get install -t bookworm-backports runsc";
        return Err(unusable(format!("is from {old}, and Sandlot needs {OLDEST_RUNSC} or later; {remedy}")));
    }
    Ok(Runsc { program, released })
}

fn release_date(banner: &str) -> Option<u32> {
    let numbers = banner.lines().next()?.split(|character: char| !character.is_ascii_digit());
    numbers.filter(|digits| digits.len() == 8 && digits.starts_with("20")).find_map(|digits| digits.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_date_is_read_from_official_and_debian_builds() {
        assert_eq!(release_date("runsc version release-20260622.0\nspec: 1.2.1"), Some(20260622));
        assert_eq!(release_date("runsc version 0.0~20221219.0\n"), Some(20221219));
        assert_eq!(release_date("runsc version VERSION_MISSING\n"), None);
    }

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
