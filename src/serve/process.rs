//! What the daemon needs of its own process before it serves.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::IsTerminal;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::stop::StopRequest;

/// Whatever the operator asks for: at lower levels these libraries log whole messages, with users' data.
const QUIET_LIBRARIES: &str = "rmcp=error,hyper=info,h2=info,rustls=error,tungstenite=info,sqlx=error";
/// One above the score that is never killed, so that a daemon that leaks memory cannot hang the host.
const OOM_SCORE: &str = "-999";

pub fn require_root() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "sandboxes need namespaces and control groups: run this with sudo");
    Ok(())
}

pub fn prepare() -> Result<()> {
    // Runtimes run under ids of their own, and must read the files that are made for them.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    keep_transfer_buffers();
    // When memory runs out, the daemon must live to report which sandbox was killed. This is refused
    // without CAP_SYS_RESOURCE, as in a cluster's replica, which has no sandboxes.
    let _ = std::fs::write("/proc/self/oom_score_adj", OOM_SCORE);
    raise_open_file_limit()
}

pub fn raise_open_file_limit() -> Result<()> {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
        .context("raising the limit on open files")
}

/// By default glibc hands each chunk of a transfer back to the kernel, and then faults the next one in.
fn keep_transfer_buffers() {
    // SAFETY: `mallopt` takes two integers, and locks what it changes.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

pub fn start_logging(filter: &str, json: bool) -> Result<()> {
    let filter = EnvFilter::try_new(format!("{filter},{QUIET_LIBRARIES}")).context("--log")?;
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    if json {
        log.json().init()
    } else {
        log.with_target(false).with_ansi(std::io::stderr().is_terminal()).init()
    }
    Ok(())
}

/// The variable alone proves nothing: a desktop's terminals inherit it.
pub fn writes_to_the_journal() -> bool {
    let output = rustix::fs::fstat(std::io::stdout()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    output.is_ok_and(|output| std::env::var("JOURNAL_STREAM").is_ok_and(|journal| journal == output))
}

/// Makes the directory if it is missing, and returns its real path.
pub fn directory(path: &Path, mode: u32) -> Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(mode).create(path).and_then(|()| path.canonicalize());
    made.with_context(|| format!("cannot use the directory {}", path.display()))
}

/// The lock lasts as long as the file, and ends with the process however that ends.
pub fn lock(data_dir: &Path) -> Result<File> {
    let lock = File::open(data_dir).context("opening the data directory")?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => {
            bail!("another Sandlot server is using {}; give this one its own --data-dir", data_dir.display())
        }
        Err(TryLockError::Error(error)) => Err(error).context("locking the data directory"),
    }
}

/// Listens from this call on, and resolves at the next SIGINT, SIGTERM or SIGUSR1.
pub fn stop_signal() -> Result<impl Future<Output = StopRequest>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut restart = signal(SignalKind::user_defined1())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => StopRequest::Stop,
            _ = terminate.recv() => StopRequest::Stop,
            _ = restart.recv() => StopRequest::Restart,
        }
    })
}
