//! A real boot under KVM. Some hosts create VMs happily and then run them at a crawl, so nothing
//! less tells whether KVM works.
//!
//! The guest is the trusted kernel alone, with no disk or network, so it needs no jail. Its limit
//! is in CPU time, so that a busy host does not condemn a good KVM until its next restart.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

/// What a kernel with no disk says once it has started everything else. It then panics, which ends the VMM.
const BOOTED: &str = "Unable to mount root fs";
/// For a guest that hangs without using the CPU, the limit is this many times longer.
const WALL_CLOCK_FACTOR: u32 = 10;
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
const POLL: Duration = Duration::from_millis(50);

/// The error says what happened instead of a boot.
pub async fn boot(mut vmm: Command, limit: Duration) -> Result<(), String> {
    vmm.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = vmm.spawn().map_err(|cause| format!("the VMM did not start ({cause})"))?;
    let (stdout, stderr, pid) = (child.stdout.take(), child.stderr.take(), child.id().unwrap_or_default());
    let end = async {
        let overran = tokio::select! {
            _ = child.wait() => false,
            () = overrun(pid, limit) => true,
        };
        let _ = child.kill().await;
        overran
    };
    let (console, errors, overran) = tokio::join!(text(stdout), text(stderr), end);
    if console.contains(BOOTED) {
        return Ok(());
    }
    if overran {
        return Err(format!("a trial boot did not finish within {limit:?} of CPU time (--kvm-probe-time)"));
    }
    let reason = errors.lines().chain(console.lines().rev()).find(|line| !line.trim().is_empty());
    Err(format!("a trial boot failed ({})", reason.unwrap_or("no output").trim()))
}

async fn text(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

async fn overrun(pid: u32, limit: Duration) {
    let began = Instant::now();
    while cpu_time(pid).unwrap_or_default() < limit && began.elapsed() < limit.saturating_mul(WALL_CLOCK_FACTOR) {
        tokio::time::sleep(POLL).await;
    }
}

fn cpu_time(pid: u32) -> Option<Duration> {
    /// Among the fields after the process's name; system time follows it.
    const USER_TIME: usize = 11;
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(USER_TIME).take(2);
    let ticks: u64 = times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
    Some(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn boot_script(script: &str, limit: Duration) -> Result<(), String> {
        let mut vmm = Command::new("sh");
        vmm.args(["-c", script]);
        boot(vmm, limit).await
    }

    #[tokio::test]
    async fn only_a_kernel_that_reaches_its_root_counts_as_booted() {
        let patient = Duration::from_secs(60);
        assert_eq!(boot_script("echo 'VFS: Unable to mount root fs on x'; exit 1", patient).await, Ok(()));
        let failed = boot_script("echo Linux; echo 'KVM internal error' >&2", patient).await.unwrap_err();
        assert!(failed.contains("KVM internal error"), "{failed}");
    }

    #[tokio::test]
    async fn a_guest_that_crawls_or_hangs_is_given_up() {
        for script in ["while :; do :; done", "exec sleep 600"] {
            let failed = boot_script(script, Duration::from_millis(30)).await.unwrap_err();
            assert!(failed.contains("did not finish"), "{failed}");
        }
    }
}
