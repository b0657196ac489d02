//! Serving as a container's first process.
//!
//! That process inherits every orphan, such as a runtime's helper programs, and must collect each one
//! when it ends. The server cannot, since it would also take the exit statuses of the children that it
//! waits for. So the first process does only this, and runs the server as its child.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

/// Shells report a death by signal as this plus the signal's number.
const KILLED: i32 = 128;

pub fn is_needed() -> bool {
    getpid().is_init()
}

/// Passes the signals that stop a server on to it, and returns its exit code.
pub async fn run_server_as_child() -> Result<i32> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut restart, mut child_ended) = (signal(SignalKind::user_defined1())?, signal(SignalKind::child())?);
    let mut command = Command::new(std::env::current_exe().context("finding this program")?);
    // In our process group it would get Ctrl-C twice, and a second signal cancels the pause.
    command.args(std::env::args_os().skip(1)).process_group(0);
    let server = Pid::from_child(&command.spawn().context("starting the server")?);
    loop {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == server {
                return Ok(status.exit_status().unwrap_or(KILLED + status.terminating_signal().unwrap_or_default()));
            }
        }
        let received = tokio::select! {
            _ = child_ended.recv() => continue,
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
            _ = restart.recv() => Signal::USR1,
        };
        kill_process(server, received).context("signalling the server")?;
    }
}
