//! What `runsc` sees of the host while it starts a guest.
//!
//! These mounts are in a namespace of its own, so they vanish with it and can never leak.

use std::fs;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::thread::{CpuSet, UnshareFlags};
use tokio::process::Command;

use super::loop_disk::Disk;
use crate::slot::Slot;
use crate::{Context, Result};

/// Only a legacy release has a `disk`.
pub fn enter_before_exec(command: &mut Command, slot: &Slot, disk: Option<Disk>, booting: bool) -> Result<()> {
    let memory = format!("MemTotal: {} kB\n", u64::from(slot.resources.memory_mib) * 1024);
    ["disk", "proc", "state"]
        .iter()
        .try_for_each(|name| fs::create_dir(slot.dir.join(name)))
        .and_then(|()| fs::write(slot.dir.join("meminfo"), memory))
        .context("preparing gVisor's directories")?;
    // The guest counts its CPUs once, when its template boots. Copies may then run on any.
    let cpus = booting.then(|| first_cpus(slot.resources.cpus)).transpose()?;
    let enter = move || {
        let plain = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        // SAFETY: only the mount namespace is unshared, not the descriptor table.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        // gVisor may mount a /proc of its own only while an uncovered one exists.
        mount(c"proc", c"proc", c"proc", plain, None)?;
        // It tells the guest the size that it finds here.
        mount_bind(c"meminfo", c"/proc/meminfo")?;
        if let Some(disk) = &disk {
            let flags = MountFlags::NOATIME | MountFlags::NODEV;
            mount(disk.device.as_c_str(), c"disk", c"ext4", flags, c"noinit_itable,nobarrier,discard")?;
            // A legacy release takes a file in here, which Linux 6.11 added to every network namespace,
            // as proof of the host's own, and refuses to start.
            mount(c"none", c"/proc/sys/net/core", c"tmpfs", plain, None)?;
        }
        if let Some(cpus) = &cpus {
            rustix::thread::sched_setaffinity(None, cpus)?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec, `enter` makes only system calls: it neither allocates nor locks.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

fn first_cpus(count: u32) -> Result<CpuSet> {
    let allowed = rustix::thread::sched_getaffinity(None).context("listing the host's CPUs")?;
    let mut chosen = CpuSet::new();
    (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).take(count as usize).for_each(|cpu| chosen.set(cpu));
    Ok(chosen)
}
