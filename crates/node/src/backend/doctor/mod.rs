//! What a host can run and why, what is weak about it, and how to fix each.

mod guest;
mod host;

use std::path::Path;

use sandlot_image::Progress;
use serde::Serialize;

use super::choose::Settings;
use super::choose::survey::{Runtime, Survey};
use super::gvisor::{Generation, Runsc};
use super::qemu::FIRST_TO_SHARE_MEMORY;
use super::releases::{FIRECRACKER_SERIES, GVISOR};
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
    /// The command or change that fixes it.
    pub remedy: Option<String>,
}

impl Finding {
    fn new(topic: &'static str, status: Status, detail: impl ToString) -> Self {
        Self { topic, status, detail: detail.to_string(), remedy: None }
    }

    fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

/// The server that the host is examined for.
pub struct Subject<'a> {
    pub settings: &'a Settings,
    pub data_dir: &'a Path,
    pub cache_dir: &'a Path,
    pub agent: &'static [u8],
}

/// Leaves nothing changed but the cache, into which it fetches what `serve` would need.
pub async fn examine(subject: &Subject<'_>, progress: &Progress) -> Vec<Finding> {
    let Subject { settings, data_dir, cache_dir, .. } = *subject;
    let mut findings = if rustix::process::geteuid().is_root() {
        let mut findings = vec![chosen(&Survey { settings, cache_dir, progress }).await];
        if findings[0].status == Status::Ok {
            findings.push(guest::try_one(subject, progress).await);
        }
        let offline = Settings { downloads: false, ..settings.clone() };
        let survey = Survey { settings: &offline, cache_dir, progress };
        findings.extend([firecracker(&survey).await, qemu(&survey).await, gvisor(&survey).await]);
        findings
    } else {
        let detail = "only root can try the backends, or run a server";
        vec![Finding::new("backend", Status::Broken, detail).with_remedy("sudo sandlot doctor")]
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
        return finding(Status::Unavailable, why.to_string()).with_remedy(GET_KVM);
    }
    if survey.firecracker_at_hand().is_none() {
        return finding(Status::Unavailable, "it is not installed".into())
            .with_remedy("sudo sandlot doctor --backend firecracker --downloads=true");
    }
    match survey.firecracker().await {
        Ok(found) if series(&found.version) < Some(FIRECRACKER_SERIES) => {
            finding(Status::Weak, format!("{} is older than the pinned release", found.version))
                .with_remedy("take it off PATH and unset --firecracker-dir; the server then downloads that release")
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
            finding(Status::Weak, detail).with_remedy(GET_KVM)
        }
        Ok(()) if qemu.series < FIRST_TO_SHARE_MEMORY => {
            finding(Status::Weak, format!("{version} is too old to share memory between forks"))
                .with_remedy("sudo apt-get install -t bookworm-backports qemu-system-x86")
        }
        Ok(()) => finding(Status::Ok, format!("{version} boots a guest under KVM")),
    }
}

async fn gvisor(survey: &Survey<'_>) -> Finding {
    let finding = |status, detail: String| Finding::new("gvisor", status, detail);
    let remedy = format!(
        "sudo sandlot doctor --backend gvisor --downloads=true; or download {} elsewhere and run: sudo sandlot \
         runtime import FILE",
        GVISOR.url
    );
    match survey.runsc().await {
        Err(why) => finding(Status::Unavailable, why.to_string()).with_remedy(remedy),
        Ok(Runsc { program, version, generation: Generation::Legacy }) => {
            let bugs = "has no sudo, and can break a Node server after a fork or a wake";
            finding(Status::Weak, format!("{} ({version}) {bugs}", program.display())).with_remedy(remedy)
        }
        Ok(Runsc { program, version, .. }) => finding(Status::Ok, format!("{} ({version})", program.display())),
    }
}
