//! File calls. Each runs on a thread that has the actor's ids, so the kernel decides what it may do.

mod list;
mod metadata;
mod pack;
mod rename;
mod unpack;
mod watch;
mod write;

use std::collections::VecDeque;
use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use sandlot_protocol::files::{Entry, List, MakeDirectory, Move, Pack, ReadFile, Remove, Stat, Unpack, WriteFile};
use sandlot_protocol::transfers::{Pull, Push};
use sandlot_protocol::{Actor, Cause, Failure, FailureKind, Ticket};

use crate::error::{About, Result, off_thread};
use crate::file_io::open_regular;
use crate::transfers::{ChunkWriter, Transfers};
use crate::users::User;
use crate::wire::Serve;

/// Where an upload is staged when the user may not write beside its destination.
const SPARE_DIRECTORY: &str = "/tmp";
const REMEMBERED_CHANGES: usize = 256;

struct Files {
    transfers: Transfers,
    removals: Once<()>,
    directories: Once<(Entry, bool)>,
    moves: Once<Entry>,
}

/// The latest changes of one kind, newest first. A replay gets the first outcome, since it would find its work done.
struct Once<T>(Mutex<VecDeque<(Ticket, Outcome<T>)>>);

type Outcome<T> = Shared<BoxFuture<'static, Result<T>>>;

pub fn routes(transfers: Transfers) -> Router {
    Router::<Arc<Files>>::new()
        .exchange(|files, pull: Pull<ReadFile>, _| async move {
            let produce = |call: ReadFile, out: &mut _| at(&call.actor, &call.path, |path| read(path, &call, out));
            files.transfers.pull(pull, produce).await
        })
        .exchange(|files, pull: Pull<Pack>, _| async move {
            let produce =
                |call: Pack, out: &mut _| at(&call.actor, &call.path, |path| pack::pack(path, call.gzip, out));
            files.transfers.pull(pull, produce).await
        })
        .exchange(|files, push: Push<WriteFile>, bytes| async move {
            let consume = |call: WriteFile, body: &mut _| {
                if call.path.ends_with('/') {
                    return Err(Failure::invalid(format!("{}: names a directory, not a file", call.path))
                        .because(Cause::IsADirectory));
                }
                at(&call.actor, &call.path, |path| {
                    write::write(path, call.mode, body)?;
                    let replaced = call.metadata.as_ref().map_or(Ok(()), |new| metadata::replace(path, new));
                    replaced.about(format!("the metadata of {}", path.display()))
                })
            };
            files.transfers.push(push, bytes, consume).await
        })
        .exchange(|files, push: Push<Unpack>, bytes| async move {
            let consume = |call: Unpack, body: &mut _| at(&call.actor, &call.path, |path| unpack::unpack(path, body));
            files.transfers.push(push, bytes, consume).await
        })
        .call(|_, call: List| {
            off_thread(move || at(&call.actor, &call.path, |path| list::list(path, call.recursive, call.limit)))
        })
        .call(|_, call: Stat| off_thread(move || at(&call.actor, &call.path, list::stat)))
        .call(|files, call: Remove| {
            files.removals.run(call.ticket, move || at(&call.actor, &call.path, |path| remove(path, call.recursive)))
        })
        .call(|files, call: MakeDirectory| {
            files.directories.run(call.ticket, move || at(&call.actor, &call.path, make_directory))
        })
        .call(|files, call: Move| {
            files.moves.run(call.ticket, move || {
                let to = absolute(&call.actor, &call.to)?;
                at(&call.actor, &call.from, |from| rename::rename(from, &to).and_then(|()| list::stat(&to)))
            })
        })
        .with_state(Arc::new(Files { transfers, removals: Once::new(), directories: Once::new(), moves: Once::new() }))
        .merge(watch::routes())
}

/// Runs `work` as the actor, on the absolute form of `path`.
fn at<T>(actor: &Actor, path: &str, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let path = absolute(actor, path)?;
    User::of(actor)?.act(|| {
        if actor.overrides_permissions {
            override_permissions().about("taking root's access to files")?;
        }
        work(&path)
    })
}

/// For this thread, until its user changes again.
fn override_permissions() -> rustix::io::Result<()> {
    let held = capabilities(None)?;
    // Added to what it has: a thread that stays root would not get back what was dropped here.
    let effective = held.effective | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    set_capabilities(None, CapabilitySets { effective, ..held })
}

fn absolute(actor: &Actor, path: &str) -> Result<PathBuf> {
    if path.is_empty() || path.contains('\0') {
        return Err(Failure::invalid("path: must not be empty or contain a NUL character"));
    }
    // This drops a trailing slash, which would make a call on a symlink act on its target.
    Ok(Path::new("/").join(&actor.cwd).join(path).components().collect())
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

impl<T: Clone + Send + 'static> Once<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn run(&self, ticket: Ticket, work: impl FnOnce() -> Result<T> + Send + 'static) -> Outcome<T> {
        let mut latest = self.0.lock();
        if let Some((_, outcome)) = latest.iter().find(|(known, _)| *known == ticket) {
            return outcome.clone();
        }
        let outcome = off_thread(work).boxed().shared();
        latest.truncate(REMEMBERED_CHANGES - 1);
        latest.push_front((ticket, outcome.clone()));
        outcome
    }
}

fn make_directory(path: &Path) -> Result<(Entry, bool)> {
    let is_new = !path.is_dir();
    fs::create_dir_all(path).about(path.display())?;
    Ok((list::stat(path)?, is_new))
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
        let message = format!("{}: the directory is not empty; use recursive to remove it", path.display());
        return Err(Failure::new(FailureKind::Conflict, message).because(Cause::DirectoryNotEmpty));
    }
    removed.about(path.display())
}

/// Work is staged here, so that missing directories are made only once it has succeeded.
fn nearest_existing(path: &Path) -> &Path {
    let is_missing = |path: &Path| fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
    path.ancestors().find(|path| !is_missing(path)).unwrap_or(path)
}
