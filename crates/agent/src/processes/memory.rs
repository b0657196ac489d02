//! The guest's memory, and the out-of-memory killer that gVisor lacks.
//!
//! Past its limit on the host the whole sandbox dies, so the host leaves some headroom and the
//! agent kills the largest process before that is used up. It can only poll. It does so as rarely
//! as the free memory allows, and not at all while no user process runs.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Pid;
use tokio::time::{Instant, sleep};

use super::Cgroups;
use crate::error::off_thread;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// More than a few processes can fill in a second.
const FILL_BYTES_PER_SECOND: f64 = 4e9;
/// How long a dead process's memory may still count as used.
const RECLAIM_DELAY: Duration = Duration::from_secs(2);

pub async fn watch(cgroups: Arc<Cgroups>, limit: u64) {
    let mut last_kill: Option<Instant> = None;
    loop {
        cgroups.started.notified().await;
        sleep(SHORTEST_PAUSE).await;
        while cgroups.process_count() > 0 {
            // This figure is cheap but counts mapped files, which the host can drop.
            let system = rustix::system::sysinfo();
            let free = system.freeram.saturating_sub(system.totalram.saturating_sub(limit));
            if free == 0 {
                let cgroups = cgroups.clone();
                let reclaiming = last_kill.is_some_and(|kill| kill.elapsed() < RECLAIM_DELAY);
                if off_thread(move || Ok(kill_largest(&cgroups, limit, reclaiming))).await == Ok(true) {
                    last_kill = Some(Instant::now());
                }
            }
            let until_full = Duration::from_secs_f64(free as f64 / FILL_BYTES_PER_SECOND);
            sleep(until_full.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

/// While an earlier victim's memory is being reclaimed, only the living processes' own sizes count.
fn kill_largest(cgroups: &Cgroups, limit: u64, reclaiming: bool) -> bool {
    if figure(&meminfo(), "AnonPages:") < limit {
        return false;
    }
    let sizes: Vec<_> = cgroups.all_members().map(|(tree, pid)| (resident(pid), tree, pid)).collect();
    if reclaiming && sizes.iter().map(|(size, ..)| size).sum::<u64>() < limit {
        return false;
    }
    let largest = sizes.into_iter().max_by_key(|(size, ..)| *size);
    largest.inspect(|&(_, tree, pid)| cgroups.kill_for_memory(tree, pid)).is_some()
}

fn resident(pid: Pid) -> u64 {
    let sizes = fs::read_to_string(format!("/proc/{}/statm", pid.as_raw_pid())).unwrap_or_default();
    let pages = sizes.split_whitespace().nth(1).and_then(|pages| pages.parse::<u64>().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}

pub fn available() -> u64 {
    figure(&meminfo(), "MemAvailable:")
}

pub fn in_use() -> u64 {
    let figures = meminfo();
    figure(&figures, "MemTotal:").saturating_sub(figure(&figures, "MemAvailable:"))
}

fn meminfo() -> String {
    fs::read_to_string("/proc/meminfo").unwrap_or_default()
}

/// One line of `/proc/meminfo`, in bytes.
fn figure(meminfo: &str, name: &str) -> u64 {
    let kib = meminfo.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok());
    kib.unwrap_or(0) << 10
}
