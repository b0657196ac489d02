//! File calls. Each runs on a thread that has the actor's ids, so the kernel decides what it may do.

mod list;
mod pack;
mod unpack;
mod write;

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use sandlot_protocol::files::{List, Pack, ReadFile, Remove, Unpack, WriteFile};
use sandlot_protocol::transfers::{Pull, Push};
use sandlot_protocol::{Actor, Failure, FailureKind, Ticket};
use tempfile::NamedTempFile;

use crate::lock;
use crate::refusal::{About, Result, off_thread};
use crate::server::Agent;
use crate::transfers::ChunkWriter;
use crate::users::User;
use crate::wire::Serve;

/// How the names of files and folders that are not complete yet begin.
const STAGING_PREFIX: &str = ".sandlot-upload-";
/// Where those go when the user may not write beside their destination.
const SPARE_FOLDER: &str = "/tmp";
/// The largest configuration file of the image that the agent reads.
const MAX_TEXT_BYTES: u64 = 16 << 20;
const REMEMBERED_REMOVALS: usize = 256;

/// The latest removals, newest first. Run again, one would find its file missing.
#[derive(Default)]
pub struct Removals(Mutex<VecDeque<(Ticket, Removal)>>);

type Removal = Shared<BoxFuture<'static, Result<()>>>;

pub fn routes() -> Router<Arc<Agent>> {
    Router::new()
        .exchange(|agent, pull: Pull<ReadFile>, _| async move {
            let produce = |call: ReadFile, out: &mut _| at(&call.actor, &call.path, |path| read(path, &call, out));
            agent.transfers.pull(pull, produce).await
        })
        .exchange(|agent, pull: Pull<Pack>, _| async move {
            let produce =
                |call: Pack, out: &mut _| at(&call.actor, &call.path, |path| pack::pack(path, call.gzip, out));
            agent.transfers.pull(pull, produce).await
        })
        .exchange(|agent, push: Push<WriteFile>, bytes| async move {
            let consume = |call: WriteFile, body: &mut _| {
                if call.path.ends_with('/') {
                    return Err(Failure::invalid(format!("{}: names a folder, not a file", call.path)));
                }
                at(&call.actor, &call.path, |path| write::write(path, call.mode, body))
            };
            agent.transfers.push(push, bytes, consume).await
        })
        .exchange(|agent, push: Push<Unpack>, bytes| async move {
            let consume = |call: Unpack, body: &mut _| at(&call.actor, &call.path, |path| unpack::unpack(path, body));
            agent.transfers.push(push, bytes, consume).await
        })
        .call(|_, call: List| {
            off_thread(move || at(&call.actor, &call.path, |path| list::list(path, call.recursive, call.limit)))
        })
        .call(|agent, call: Remove| agent.removals.once(call))
}

/// Runs `work` as the actor, on the absolute form of `path`.
fn at<T>(actor: &Actor, path: &str, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    if path.is_empty() || path.contains('\0') {
        return Err(Failure::invalid("path: must not be empty or contain a NUL character"));
    }
    // This drops a trailing slash, which would make a call on a symlink act on its target.
    let path: PathBuf = Path::new("/").join(&actor.cwd).join(path).components().collect();
    User::of(actor)?.act(|| work(&path))
}

fn read(path: &Path, call: &ReadFile, out: &mut ChunkWriter) -> Result<()> {
    let mut file = open_regular(path, OpenOptions::new().read(true)).about(path.display())?;
    if call.offset > 0 {
        file.seek(SeekFrom::Start(call.offset)).about(path.display())?;
    }
    let mut file = file.take(call.length.unwrap_or(u64::MAX));
    let head = write::read_unless_overwritten(&mut file).about(path.display())?;
    out.copy_from(head.as_slice().chain(file)).about(path.display())
}

impl Removals {
    fn once(&self, call: Remove) -> Removal {
        let mut latest = lock(&self.0);
        if let Some((_, removal)) = latest.iter().find(|(ticket, _)| *ticket == call.ticket) {
            return removal.clone();
        }
        let ticket = call.ticket;
        let work = move || at(&call.actor, &call.path, |path| remove(path, call.recursive));
        let removal = off_thread(work).boxed().shared();
        latest.truncate(REMEMBERED_REMOVALS - 1);
        latest.push_front((ticket, removal.clone()));
        removal
    }
}

fn remove(path: &Path, recursive: bool) -> Result<()> {
    if path.file_name().is_none() {
        return Err(Failure::invalid(format!("{}: will not remove the root, or a path ending in ..", path.display())));
    }
    let removed = match (fs::symlink_metadata(path).about(path.display())?.is_dir(), recursive) {
        (false, _) => fs::remove_file(path),
        (true, false) => fs::remove_dir(path),
        (true, true) => fs::remove_dir_all(path),
    };
    if !recursive && removed.as_ref().is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty) {
        let message = format!("{}: the folder is not empty; use recursive to remove it", path.display());
        return Err(Failure::new(FailureKind::Conflict, message));
    }
    removed.about(path.display())
}

/// Opening a device can have effects and opening a FIFO blocks, so the kind is checked first, and
/// again afterwards in case it changed.
fn open_regular(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let check = |metadata: fs::Metadata| match (metadata.is_file(), metadata.is_dir()) {
        (true, _) => Ok(()),
        (_, true) => Err(io::Error::new(ErrorKind::IsADirectory, "a folder, not a regular file")),
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file")),
    };
    check(fs::metadata(path)?)?;
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    check(file.metadata()?)?;
    Ok(file)
}

/// A configuration file, which the guest's root may have replaced with anything.
pub fn read_text(path: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    open_regular(path.as_ref(), OpenOptions::new().read(true))?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// As much of a program as the kernel reads to find its interpreter.
pub fn read_head(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    open_regular(path, OpenOptions::new().read(true))?.take(256).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A private file that is removed unless it is renamed into place.
pub fn staged_in(folder: &Path) -> io::Result<NamedTempFile> {
    // Opening it here keeps the system's error, which `tempfile` would wrap in its own text.
    let open = |path: &Path| OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path);
    tempfile::Builder::new().prefix(STAGING_PREFIX).make_in(folder, open)
}

/// Work is staged here, so that missing folders are made only once it has succeeded.
fn nearest_existing(path: &Path) -> &Path {
    let is_missing = |path: &Path| fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
    path.ancestors().find(|path| !is_missing(path)).unwrap_or(path)
}
