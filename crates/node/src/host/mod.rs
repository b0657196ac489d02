//! The Linux facilities that every backend uses.

mod cgroup;
mod cpu_wait;
pub mod files;
pub mod memory;
mod pins;
mod process;
pub mod programs;

pub use cgroup::{Cgroup, Cgroups, Limits, Priority};
pub use cpu_wait::CpuWait;
pub use pins::Pins;
pub use process::{Process, confined};

use crate::{Context, Result};

/// Runs file or system calls off the async threads. They finish even if the caller goes away.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("running a blocking task")?
}

/// Differs after every restart of the host.
pub fn boot_id() -> Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").context("reading the boot id")?.trim().to_owned())
}
