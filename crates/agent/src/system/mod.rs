//! The guest as a whole: set-up after a boot, renewal after a restore, and its figures.

mod local_ports;
mod names;

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::post;
use bytes::Bytes;
use rustix::process::{DumpableBehavior, Resource, Rlimit};
use rustix::time::{ClockId, Timespec};
use sandlot_protocol::system::{Flush, GetHome, GetStatus, Renewal, Setup, Status};
use sandlot_protocol::{Call, Failure, VERSION};
use tokio::sync::watch;

use crate::auth::{Token, bearer, wrong_token};
use crate::error::{About, Result, off_thread};
use crate::executions::Executions;
use crate::processes::{self, Processes, memory};
use crate::transfers::Transfers;
use crate::trust;
use crate::users::User;
use crate::wire::{self, Serve};

/// The agent's own limit on open files, and the one to which a command may raise its own.
const OPEN_FILES: u64 = 65_536;
/// `RNDRESEEDCRNG`: makes the kernel's generator take in the input pool now.
const RESEED: libc::Ioctl = 0x5207;
const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

pub struct System {
    token: Arc<Token>,
    /// Told when the guest learns that it was restored.
    restores: watch::Sender<()>,
    processes: Arc<Processes>,
    executions: Arc<Executions>,
    transfers: Transfers,
    /// Held for a set-up or a renewal, so that a replay waits for the original.
    changing_token: tokio::sync::Mutex<()>,
}

impl System {
    pub fn new(
        token: Arc<Token>,
        restores: watch::Sender<()>,
        processes: Arc<Processes>,
        executions: Arc<Executions>,
        transfers: Transfers,
    ) -> Self {
        Self { token, restores, processes, executions, transfers, changing_token: tokio::sync::Mutex::default() }
    }
}

pub fn routes(system: System) -> Router {
    let set_up = |State(system), headers, body| change_token(system, headers, body, set_up);
    let renew = |State(system), headers, body| change_token(system, headers, body, renew);
    Router::<Arc<System>>::new()
        .route(Setup::ROUTE, post(set_up))
        .route(Renewal::ROUTE, post(renew))
        .call(|system, _: GetStatus| async move { status(&system) })
        .call(|_, call: GetHome| off_thread(move || Ok(User::of(&call.actor)?.home)))
        .call(|_, _: Flush| {
            off_thread(|| {
                rustix::fs::sync();
                Ok(())
            })
        })
        .with_state(Arc::new(system))
}

/// Settings that commands inherit, and those that protect the agent.
pub fn prepare_process() {
    rustix::process::umask(0o022.into());
    // A command shares the agent's memory until it execs, by when it has the user's ids.
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let raise = |limit: Option<u64>| limit.map(|limit| limit.max(OPEN_FILES));
    let raised = Rlimit { current: raise(limit.current), maximum: raise(limit.maximum) };
    let _ = rustix::process::setrlimit(Resource::Nofile, raised);
    // SAFETY: `mallopt` takes two integers, and no other thread exists yet.
    unsafe {
        // Page faults are slow in a guest, so the buffers of a transfer stay in one heap and are reused.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
}

/// Runs one set-up or renewal at a time, and to its end even if its connection dies.
async fn change_token<C: Call, F>(
    system: Arc<System>,
    headers: HeaderMap,
    body: Body,
    change: fn(Arc<System>, String, C) -> F,
) -> Response
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let task = tokio::spawn(async move {
        let (call, _) = wire::read(body).await?;
        let _changing = system.changing_token.lock().await;
        change(system.clone(), bearer(&headers).to_owned(), call).await
    });
    let outcome = task.await.unwrap_or_else(|panic| Err(Failure::internal(panic.to_string())));
    wire::respond(outcome.map(|()| ((), Bytes::new())))
}

async fn set_up(system: Arc<System>, token: String, setup: Setup) -> Result<()> {
    if system.processes.is_set_up() {
        return if system.token.matches(&token) { Ok(()) } else { Err(wrong_token()) };
    }
    system.processes.set_up(&setup)?;
    for (link, target) in DEVICE_LINKS {
        // Most runtimes have made them already.
        let _ = std::os::unix::fs::symlink(target, link);
    }
    tolerate("writing /etc/resolv.conf", names::write_resolver());
    tolerate("naming the host", names::set_hostname(names::FIRST_HOSTNAME));
    tolerate("installing certificates", trust::install(&setup.ca_bundle));
    system.token.set(token);
    Ok(())
}

async fn renew(system: Arc<System>, token: String, renewal: Renewal) -> Result<()> {
    let Renewal { renew, unix_time_ns, entropy } = renewal;
    let is_replay = system.token.matches(&renew.token);
    if !is_replay && !system.token.matches(&token) {
        return Err(wrong_token());
    }
    let kernel = system.processes.kernel()?;
    if kernel.has_own_clock {
        let (seconds, nanoseconds) = (unix_time_ns / 1_000_000_000, unix_time_ns % 1_000_000_000);
        let now = Timespec { tv_sec: seconds.cast_signed(), tv_nsec: nanoseconds.cast_signed() };
        rustix::time::clock_settime(ClockId::Realtime, now).about("setting the clock")?;
    }
    if is_replay {
        return Ok(());
    }
    if kernel.has_own_randomness {
        reseed(&entropy).about("renewing randomness")?;
    }
    if !kernel.reuses_ports_after_restore {
        tolerate("moving the range of local ports", local_ports::move_on());
    }
    // Whoever was calling the guest that was saved is not calling this one.
    system.restores.send_replace(());
    system.transfers.abort_all();
    if renew.keep_processes {
        system.executions.drop_followers();
    } else {
        system.executions.forget_all();
        let cgroups = system.processes.cgroups()?.clone();
        off_thread(move || {
            processes::kill_all(&cgroups)?;
            tolerate("emptying /dev/shm", empty_shared_memory());
            Ok(())
        })
        .await?;
        system.processes.wipes.send_replace(());
    }
    tolerate("naming the host", names::set_hostname(&renew.hostname));
    system.token.set(renew.token);
    Ok(())
}

fn status(system: &System) -> Result<Status> {
    let disk = rustix::fs::statvfs("/").about("/")?;
    Ok(Status {
        version: VERSION,
        // A command that is starting has not joined its cgroup yet.
        user_processes: system.processes.cgroups()?.process_count().max(system.executions.running()),
        memory_bytes: memory::in_use(),
        disk_bytes: disk.f_blocks.saturating_sub(disk.f_bfree).saturating_mul(disk.f_frsize),
    })
}

fn reseed(entropy: &[u8]) -> io::Result<()> {
    let mut random = OpenOptions::new().write(true).open("/dev/urandom")?;
    random.write_all(entropy)?;
    // SAFETY: the descriptor is open, and this request takes no argument.
    if unsafe { libc::ioctl(random.as_raw_fd(), RESEED) } == 0 {
        return Ok(());
    }
    // A generator that has never been seeded refuses, and has no state that copies could share.
    let error = io::Error::last_os_error();
    if error.raw_os_error() == Some(libc::ENODATA) { Ok(()) } else { Err(error) }
}

fn empty_shared_memory() -> io::Result<()> {
    for entry in fs::read_dir("/dev/shm")? {
        let entry = entry?;
        if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) }?;
    }
    Ok(())
}

/// A sandbox with a full disk or an odd `/etc` must still start, so that its owner can fix it.
fn tolerate(doing: &str, outcome: io::Result<()>) {
    if let Err(error) = outcome {
        eprintln!("sandlot agent: {doing}: {error}");
    }
}
