//! The changes that a guest made to its image, found by comparing two walks of its files.
//!
//! The overlay's upper directory would say the same, but gVisor does not show it to the guest.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use bytes::Bytes;
use parking_lot::Mutex;
use rustix::fs::{major, minor};
use sandlot_protocol::Failure;
use sandlot_protocol::layers::{Changes, Mark};
use sandlot_protocol::transfers::{Pull, Pulled};
use tar::{Builder, EntryType, Header, HeaderMode};

use crate::error::{About, Result, off_thread};
use crate::processes::{self, Processes};
use crate::transfers::{ChunkWriter, Transfers};
use crate::wire::Serve;

/// Mounts, and what the agent writes at each boot.
const LEFT_OUT: [&str; 7] = ["proc", "sys", "dev", ".sandlot", "etc/hosts", "etc/hostname", "etc/resolv.conf"];
const WHITEOUT: &str = ".wh.";

/// By path from the root. A directory sorts before what it holds.
type Walk = BTreeMap<PathBuf, Stamp>;

#[derive(PartialEq)]
struct Stamp {
    is_directory: bool,
    access: (u32, u32, u32),
    modified: (i64, i64),
    /// Inode number, size and change time, which catch a file rewritten with its old time put back.
    /// Not for directories: gVisor numbers them afresh whenever they leave its cache.
    identity: Option<(u64, u64, i64, i64)>,
}

struct Layers {
    processes: Arc<Processes>,
    transfers: Transfers,
    /// The state of the files at each mark that the node may still ask about.
    marks: Mutex<BTreeMap<u32, Walk>>,
}

pub fn routes(processes: Arc<Processes>, transfers: Transfers) -> Router {
    let layers = Layers { processes, transfers, marks: Mutex::default() };
    Router::new().call(mark).exchange(changes).with_state(Arc::new(layers))
}

async fn mark(layers: Arc<Layers>, _: Mark) -> Result<()> {
    off_thread(move || {
        let mut marks = layers.marks.lock();
        if marks.is_empty() {
            marks.insert(0, walk(Path::new("/"))?);
        }
        Ok(())
    })
    .await
}

async fn changes(layers: Arc<Layers>, pull: Pull<Changes>, _: Bytes) -> Result<(Pulled, Bytes)> {
    let (cgroups, transfers) = (layers.processes.cgroups()?.clone(), layers.transfers.clone());
    let export = move |Changes { since }, output: &mut ChunkWriter| {
        processes::kill_all(&cgroups)?;
        let (root, mut marks) = (Path::new("/"), layers.marks.lock());
        marks.retain(|&mark, _| mark == since);
        let before = marks.get(&since).ok_or_else(|| Failure::internal("the mark is unknown"))?;
        let after = walk(root)?;
        write_layer(root, before, &after, output)?;
        marks.insert(since.saturating_add(1), after);
        Ok(())
    };
    transfers.pull(pull, export).await
}

fn walk(root: &Path) -> Result<Walk> {
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(directory) = pending.pop() {
        let here = root.join(&directory);
        for entry in fs::read_dir(&here).about(here.display())? {
            let entry = entry.about(here.display())?;
            let path = directory.join(entry.file_name());
            if LEFT_OUT.iter().any(|left_out| path.as_os_str() == *left_out) {
                continue;
            }
            let it = entry.metadata().about(path.display())?;
            if it.is_dir() {
                pending.push(path.clone());
            }
            let stamp = Stamp {
                is_directory: it.is_dir(),
                access: (it.mode(), it.uid(), it.gid()),
                modified: (it.mtime(), it.mtime_nsec()),
                identity: (!it.is_dir()).then(|| (it.ino(), it.size(), it.ctime(), it.ctime_nsec())),
            };
            found.extend((!it.file_type().is_socket()).then_some((path, stamp)));
        }
    }
    Ok(found.into_iter().collect())
}

fn write_layer(root: &Path, before: &Walk, after: &Walk, output: impl Write) -> Result<()> {
    let mut layer = Builder::new(output);
    for path in before.keys().filter(|path| !after.contains_key(*path)) {
        let directory = path.parent().unwrap_or(path);
        // Otherwise the directory's own whiteout or replacement covers it.
        if directory.as_os_str().is_empty() || after.get(directory).is_some_and(|stamp| stamp.is_directory) {
            let name = OsString::from_iter([WHITEOUT.as_ref(), path.file_name().unwrap_or_default()]);
            let mut header = Header::new_gnu();
            header.set_size(0);
            layer.append_data(&mut header, directory.join(name), io::empty()).about("the layer")?;
        }
    }
    let mut links = HashMap::new();
    for (path, _) in after.iter().filter(|&(path, stamp)| before.get(path) != Some(stamp)) {
        let whole = root.join(path);
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(WHITEOUT.as_bytes())) {
            return Err(Failure::invalid(format!(
                "{}: no name in an image may start with {WHITEOUT}",
                whole.display()
            )));
        }
        let metadata = fs::symlink_metadata(&whole).about(whole.display())?;
        let is_linked = metadata.is_file() && metadata.nlink() > 1;
        let first_name = is_linked.then(|| *links.entry((metadata.dev(), metadata.ino())).or_insert(path.as_path()));
        append(&mut layer, &whole, path, &metadata, first_name.filter(|first| first != path)).about(whole.display())?;
    }
    layer.finish().about("the layer")
}

fn append(
    layer: &mut Builder<impl Write>,
    whole: &Path,
    path: &Path,
    metadata: &Metadata,
    same_as: Option<&Path>,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(metadata, HeaderMode::Complete);
    if let Some(first) = same_as {
        header.set_entry_type(EntryType::Link);
        header.set_size(0);
        layer.append_link(&mut header, path, first)
    } else if metadata.is_symlink() {
        layer.append_link(&mut header, path, fs::read_link(whole)?)
    } else if metadata.is_file() {
        layer.append_data(&mut header, path, File::open(whole)?.chain(io::repeat(0)).take(metadata.len()))
    } else {
        header.set_device_major(major(metadata.rdev()))?;
        header.set_device_minor(minor(metadata.rdev()))?;
        layer.append_data(&mut header, path, io::empty())
    }
}
