//! Sandlot's own file server for a gVisor guest, in place of gVisor's gofer.
//!
//! That gofer runs as root, and fails a restore for good if a file that was open has been renamed or deleted since.
//! But only by starting it does `runsc` give a guest a connection for files. So a hook holds `runsc` up before the
//! guest starts, while the daemon takes the connection from the gofer, kills it, and passes the connection on.
//!
//! The server is a process in the guest's slot, so it outlives the daemon as the guest does.

mod channel;
mod descriptors;
mod lisafs;
mod process;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Signal};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

pub(super) use self::descriptors::Names;
use self::process::Order;
pub use self::process::{ARGUMENT, run};
use super::tree::Tree;
use crate::host::{Process, blocking, confined};
use crate::slot::Slot;
use crate::{Context, Error, Result};

/// In the slot.
const SOCKET: &str = "volumes.sock";
const HOOK_WAITS: &str = "hook-waits";
const HOOK_ANSWER: &str = "hook-answer";
const ORDER_DEADLINE: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: u64 = 64 << 20;

/// Whether the guest that is about to start in this slot is to have a file server.
pub(crate) fn is_wanted(slot_dir: &Path) -> bool {
    slot_dir.join(SOCKET).exists()
}

/// Stored snapshots restore only under the same spec, so what this adds can never change.
pub(crate) fn add_to_spec(spec: &mut Value) {
    let mount = json!({
        "destination": sandlot_protocol::volumes::GVISOR_DIRECTORY,
        "type": "bind",
        // The gofer needs a directory, which it never gets to serve.
        "source": "/sys/fs",
        // A file that the guest has closed is closed on the host too, so that deleting it frees its space.
        "options": ["nosuid", "nodev", "disable_file_handle_sharing", "dcache=16384"],
    });
    spec["mounts"].as_array_mut().into_iter().for_each(|mounts| mounts.push(mount.clone()));
    let script = format!("echo >{HOOK_WAITS} && read answer <{HOOK_ANSWER} && [ \"$answer\" = yes ]");
    spec["hooks"] = json!({"createRuntime": [{"path": "/bin/sh", "args": ["sh", "-c", script]}]});
}

/// Runs `launch`, which starts `runsc` in the slot. A restore has `names`, and the volumes of its snapshot.
pub(super) async fn replace_during<T>(
    slot: &Slot,
    trees: Vec<(String, Arc<Tree>)>,
    names: Option<Names>,
    launch: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (mut waits, mut answer) = make_pipes(&slot.dir).context("preparing gVisor's hook")?;
    let listener = at_socket(&slot.dir, UnixListener::bind).context("making a file server's socket")?;
    // This program, even if an upgrade has replaced its file.
    let mut server = confined(Path::new("/proc/self/exe"), slot)?;
    server.arg0("sandlot").args([ARGUMENT, &slot.uid.to_string()]).stdin(Stdio::from(OwnedFd::from(listener)));
    server.spawn().context("starting a file server")?;
    drop(server);

    let take_over = async {
        waits.read_u8().await.context("waiting for gVisor's hook")?;
        let connection = take_connection(slot).await?;
        let dir = slot.dir.clone();
        blocking(move || {
            trees.into_iter().try_for_each(|(id, tree)| attach(&dir, id, &tree))?;
            send(&dir, &Order::Serve { names }, &[connection.as_fd()])
        })
        .await
    };
    let mut launch = std::pin::pin!(launch);
    let taken: Result<()> = tokio::select! {
        taken = take_over => taken,
        launched = &mut launch => return launched.and(Err(Error::host("starting gVisor", "it ran no hook"))),
    };
    // If this fails, the launch meets its deadline.
    let _ = answer.write_all(if taken.is_ok() { b"yes\n" } else { b"no!\n" }).await;
    let launched = launch.await;
    taken.and(launched)
}

/// Each is open both ways, so that the hook can open it without waiting.
fn make_pipes(dir: &Path) -> io::Result<(pipe::Receiver, pipe::Sender)> {
    let (waits, answer) = (dir.join(HOOK_WAITS), dir.join(HOOK_ANSWER));
    for path in [&waits, &answer] {
        rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    }
    let mut options = pipe::OpenOptions::new();
    Ok((options.read_write(true).open_receiver(waits)?, options.open_sender(answer)?))
}

/// Returns once the gofer is dead.
async fn take_connection(slot: &Slot) -> Result<OwnedFd> {
    let found = slot.cgroup.processes().into_iter().find_map(|pid| Some((pid, connection_number(pid)?)));
    let (pid, number) = found.ok_or_else(|| Error::host("replacing gVisor's gofer", "there is none"))?;
    let gofer = Process::open(pid.as_raw_pid().unsigned_abs())?;
    let connection = rustix::process::pidfd_open(pid, PidfdFlags::empty())
        .and_then(|gofer| rustix::process::pidfd_getfd(gofer, number, PidfdGetfdFlags::empty()))
        .context("taking the connection of gVisor's gofer")?;
    gofer.signal(Signal::KILL)?;
    gofer.exited().await;
    Ok(connection)
}

/// The descriptor on which this process serves files, if it is a gofer.
fn connection_number(pid: Pid) -> Option<i32> {
    let command = fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid())).ok()?;
    let mut words = command.split('\0');
    words.find(|word| *word == "gofer")?;
    words.find_map(|word| word.strip_prefix("--io-fds=")?.parse().ok())
}

/// It blocks.
pub(super) fn attach(slot_dir: &Path, id: String, tree: &Tree) -> Result<()> {
    send(slot_dir, &Order::Attach { id }, &[tree.root().as_fd()])
}

/// It blocks.
pub(super) fn names(slot_dir: &Path) -> Result<Names> {
    send(slot_dir, &Order::TellNames, &[])
}

/// It blocks.
pub(super) fn deleted_bytes(slot_dir: &Path) -> Result<u64> {
    send(slot_dir, &Order::TellDeletedBytes, &[])
}

fn send<T: DeserializeOwned>(slot_dir: &Path, order: &Order, descriptors: &[BorrowedFd<'_>]) -> Result<T> {
    let exchange = || -> io::Result<T> {
        let mut server = at_socket(slot_dir, UnixStream::connect)?;
        server.set_read_timeout(Some(ORDER_DEADLINE))?;
        server.set_write_timeout(Some(ORDER_DEADLINE))?;
        channel::send_with(&server, b" ", descriptors)?;
        server.write_all(&serde_json::to_vec(order)?)?;
        server.shutdown(std::net::Shutdown::Write)?;
        let mut reply = Vec::new();
        server.take(MAX_REPLY_BYTES).read_to_end(&mut reply)?;
        Ok(serde_json::from_slice(&reply)?)
    };
    exchange().context("calling a guest's file server")
}

/// A socket's path must be short, and the slot's may not be.
fn at_socket<T>(slot_dir: &Path, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(slot_dir)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))
}
