//! Which backend a node runs, and why.

pub(super) mod survey;
mod trial;

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use sandlot_image::Progress;

use self::survey::{Runtime, Survey};
use super::Backend;
use super::gvisor::Gvisor;
use super::vm::Vm;
use crate::Result;
use crate::host::Pins;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    Auto,
    Firecracker,
    Qemu,
    Gvisor,
}

impl Choice {
    const ALL: [Self; 4] = [Self::Auto, Self::Firecracker, Self::Qemu, Self::Gvisor];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Firecracker => "firecracker",
            Self::Qemu => "qemu",
            Self::Gvisor => "gvisor",
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|choice| choice.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("the backends are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub backend: Choice,
    /// Emulate a VM rather than use gVisor.
    pub require_vm: bool,
    /// Holds `firecracker` and `jailer`.
    pub firecracker_dir: Option<PathBuf>,
    pub runsc: Option<PathBuf>,
    /// Fetch a runtime's pinned release when it is needed.
    pub downloads: bool,
    /// CPU time that a trial boot may take before KVM counts as broken.
    pub kvm_probe_time: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: Choice::Auto,
            require_vm: false,
            firecracker_dir: None,
            runsc: None,
            downloads: true,
            kvm_probe_time: Duration::from_secs(4),
        }
    }
}

/// Returns the backend and the reason for it, having fetched what it needs.
pub async fn choose(
    settings: &Settings,
    cache_dir: &Path,
    pins: &Pins,
    agent: &'static [u8],
    progress: &Progress,
) -> Result<(Arc<dyn Backend>, String)> {
    let survey = Survey { settings, cache_dir, progress };
    let (runtime, reason) = survey.decide().await?;
    let backend: Arc<dyn Backend> = match runtime {
        Runtime::Firecracker(found) => Arc::new(Vm::new(found.pinned(pins)?, &survey.kernel().await?, pins, agent)?),
        Runtime::Qemu(found) => Arc::new(Vm::new(found, &survey.kernel().await?, pins, agent)?),
        Runtime::Gvisor(found) => Arc::new(Gvisor::new(&found, pins, agent)?),
    };
    Ok((backend, reason))
}
