//! What a host can run and why, what is weak about it, and how to mend each.

mod host;

use std::path::Path;

use sandlot_image::Progress;
use serde::Serialize;

use super::choose::Settings;
use super::choose::survey::{Runtime, Survey};
use super::qemu::FIRST_TO_SHARE_MEMORY;
use super::releases::{FIRECRACKER_SERIES, GVISOR_DATE};
use super::vm::series;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Works, but less safely or more slowly than it could.
    Weak,
    /// A backend that cannot run here. Another may.
    Unavailable,
    /// `sandlot serve` would fail.
    Broken,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub topic: &'static str,
    pub status: Status,
    pub detail: String,
    /// The command or change that mends it.
    pub remedy: Option<String>,
}

impl Finding {
    fn new(topic: &'static str, status: Status, detail: impl ToString) -> Self {
        Self { topic, status, detail: detail.to_string(), remedy: None }
    }

    fn mend(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

/// Changes nothing but the cache, into which it fetches what `serve` would need to choose a backend.
pub async fn examine(settings: &Settings, data_dir: &Path, cache_dir: &Path, progress: &Progress) -> Vec<Finding> {
    let mut findings = if rustix::process::geteuid().is_root() {
        let chosen = chosen(&Survey { settings, cache_dir, progress }).await;
        let offline = Settings { downloads: false, ..settings.clone() };
        let survey = Survey { settings: &offline, cache_dir, progress };
        vec![chosen, firecracker(&survey).await, qemu(&survey).await, gvisor(&survey).await]
    } else {
        let detail = "only root can try the backends, or run a server";
        vec![Finding::new("backend", Status::Broken, detail).mend("sudo sandlot doctor")]
    };
    findings.push(host::programs());
    findings.extend(host::data_disk(data_dir));
    findings.extend(host::side_channels(Path::new("/")));
    findings
}

async fn chosen(survey: &Survey<'_>) -> Finding {
    match survey.decide().await {
        Ok((runtime, reason)) => {
            let name = match runtime {
                Runtime::Firecracker(_) => "firecracker",
                Runtime::Qemu(_) => "qemu",
                Runtime::Gvisor(_) => "gvisor",
            };
            Finding::new("backend", Status::Ok, format!("{name}: {reason}"))
        }
        Err(why) => Finding::new("backend", Status::Broken, why),
    }
}

const GET_KVM: &str = "use bare metal with virtualization on in its firmware, or a VM with nested virtualization";

async fn firecracker(survey: &Survey<'_>) -> Finding {
    let finding = |status, detail: String| Finding::new("firecracker", status, detail);
    if let Err(why) = survey.screen_kvm().await {
        return finding(Status::Unavailable, why.to_string()).mend(GET_KVM);
    }
    if survey.firecracker_at_hand().is_none() {
        return finding(Status::Unavailable, "it is not installed".into())
            .mend("sudo sandlot doctor --backend firecracker --downloads=true");
    }
    match survey.firecracker().await {
        Ok(found) if series(&found.version) < Some(FIRECRACKER_SERIES) => {
            finding(Status::Weak, format!("{} is older than the pinned release", found.version))
                .mend("take it off PATH and unset --firecracker-dir; the server then downloads that release")
        }
        Ok(found) => finding(Status::Ok, format!("{} boots a guest under KVM", found.version)),
        Err(why) => finding(Status::Unavailable, why.to_string()),
    }
}

async fn qemu(survey: &Survey<'_>) -> Finding {
    let finding = |status, detail: String| Finding::new("qemu", status, detail);
    let qemu = match survey.qemu().await {
        Ok(qemu) => qemu,
        Err(why) => return finding(Status::Unavailable, why.to_string()),
    };
    let version = &qemu.version;
    match survey.try_qemu(&qemu).await {
        Err(why) => {
            let detail = format!("{version} can only emulate, which is slow and a weaker boundary, because {why}");
            finding(Status::Weak, detail).mend(GET_KVM)
        }
        Ok(()) if qemu.series < FIRST_TO_SHARE_MEMORY => {
            finding(Status::Weak, format!("{version} is too old to share memory between forks"))
                .mend("sudo apt-get install -t bookworm-backports qemu-system-x86")
        }
        Ok(()) => finding(Status::Ok, format!("{version} boots a guest under KVM")),
    }
}

async fn gvisor(survey: &Survey<'_>) -> Finding {
    let finding = |status, detail: String| Finding::new("gvisor", status, detail);
    match survey.runsc().await {
        Err(why) => {
            finding(Status::Unavailable, why.to_string()).mend("sudo sandlot doctor --backend gvisor --downloads=true")
        }
        Ok(runsc) => match runsc.released {
            Some(date) if date < GVISOR_DATE => {
                finding(Status::Weak, format!("{} is from {date} and lacks later fixes", runsc.program.display()))
                    .mend(format!("sudo apt-get remove runsc; the server then downloads release {GVISOR_DATE}"))
            }
            _ => finding(Status::Ok, runsc.program.display().to_string()),
        },
    }
}
