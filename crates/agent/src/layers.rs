//! What images need of a guest: their small top layers copied in and, for builds, the changes that it made to its
//! image, its whole disk, and a step's mounts.
//!
//! Changes are found by comparing two scans of the files. The overlay's upper directory would say the same, but
//! gVisor does not show it to the guest.

mod apply;
mod archive;
mod mounts;
mod scan;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use axum::Router;
use bytes::Bytes;
use parking_lot::Mutex;
use sandlot_protocol::Failure;
use sandlot_protocol::layers::{ApplyLayers, Changes, FillMount, Mark, MountAll, ReadDisk, ReadMount, UnmountAll};
use sandlot_protocol::transfers::{Pull, Pulled, Push, Pushed};

use self::mounts::Mounts;
use self::scan::{Directory, Scanner};
use crate::error::{Result, off_thread};
use crate::processes::{self, Processes};
use crate::transfers::{ChunkWriter, Transfers};
use crate::vm_boot;
use crate::wire::Serve;

/// Mounts, and what the agent writes at each boot.
const LEFT_OUT: [&str; 7] = ["/proc", "/sys", "/dev", "/.sandlot", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];

struct Layers {
    processes: Arc<Processes>,
    transfers: Transfers,
    booted_at: SystemTime,
    /// The state of the files at each mark that the node may still ask about.
    marks: Mutex<BTreeMap<u32, Directory>>,
    /// As the first mark was asked for.
    skips_image: OnceLock<bool>,
    mounts: Mutex<Mounts>,
}

pub fn routes(processes: Arc<Processes>, transfers: Transfers) -> Router {
    let (marks, skips_image, mounts) = Default::default();
    Router::new()
        .exchange(apply_layers)
        .call(mark)
        .exchange(changes)
        .exchange(read_disk)
        .exchange(fill_mount)
        .call(mount_all)
        .exchange(read_mount)
        .call(unmount_all)
        .with_state(Arc::new(Layers { processes, transfers, booted_at: SystemTime::now(), marks, skips_image, mounts }))
}

impl Layers {
    fn kill_processes(&self) -> Result<()> {
        processes::kill_all(self.processes.cgroups()?)
    }

    fn scanner(&self, skips_image: bool) -> Result<Scanner> {
        let untouched_before = self.processes.kernel()?.copies_up_moved_directories.then_some(self.booted_at);
        Ok(Scanner {
            left_out: LEFT_OUT.map(PathBuf::from).into(),
            untouched_before,
            upper: vm_boot::upper_directory(),
            skips_image,
        })
    }
}

async fn apply_layers(layers: Arc<Layers>, push: Push<ApplyLayers>, bytes: Bytes) -> Result<(Pushed, Bytes)> {
    layers.transfers.push(push, bytes, |_, archives| apply::apply(archives)).await
}

async fn mark(layers: Arc<Layers>, call: Mark) -> Result<()> {
    off_thread(move || {
        let mut marks = layers.marks.lock();
        if marks.is_empty() {
            let skips_image = *layers.skips_image.get_or_init(|| call.skips_image);
            marks.insert(0, layers.scanner(skips_image)?.scan(Path::new("/"), None)?);
        }
        Ok(())
    })
    .await
}

async fn changes(layers: Arc<Layers>, pull: Pull<Changes>, _: Bytes) -> Result<(Pulled, Bytes)> {
    let transfers = layers.transfers.clone();
    let export = move |Changes { since }, output: &mut ChunkWriter| {
        layers.kill_processes()?;
        let (root, mut marks) = (Path::new("/"), layers.marks.lock());
        marks.retain(|&mark, _| mark == since);
        let before = marks.get(&since).ok_or_else(|| Failure::internal("the mark is unknown"))?;
        let after = layers.scanner(layers.skips_image.get() == Some(&true))?.scan(root, Some(before))?;
        archive::write(root, Some(before), &after, output)?;
        marks.insert(since.saturating_add(1), after);
        Ok(())
    };
    transfers.pull(pull, export).await
}

async fn read_disk(layers: Arc<Layers>, pull: Pull<ReadDisk>, _: Bytes) -> Result<(Pulled, Bytes)> {
    let transfers = layers.transfers.clone();
    let export = move |_, output: &mut ChunkWriter| {
        layers.kill_processes()?;
        let (root, mut scanner) = (Path::new("/"), layers.scanner(false)?);
        scanner.left_out.extend(mounts::mount_points()?);
        archive::write(root, None, &scanner.scan(root, None)?, output)
    };
    transfers.pull(pull, export).await
}

async fn fill_mount(layers: Arc<Layers>, push: Push<FillMount>, bytes: Bytes) -> Result<(Pushed, Bytes)> {
    layers.transfers.push(push, bytes, |FillMount { index }, body| mounts::fill(index, body)).await
}

async fn mount_all(layers: Arc<Layers>, call: MountAll) -> Result<()> {
    off_thread(move || layers.mounts.lock().mount_all(&call.mounts)).await
}

async fn read_mount(layers: Arc<Layers>, pull: Pull<ReadMount>, _: Bytes) -> Result<(Pulled, Bytes)> {
    let transfers = layers.transfers.clone();
    let export = move |ReadMount { index }, output: &mut ChunkWriter| {
        layers.kill_processes()?;
        let root = mounts::directory_of(index);
        archive::write(&root, None, &Scanner::default().scan(&root, None)?, output)
    };
    transfers.pull(pull, export).await
}

async fn unmount_all(layers: Arc<Layers>, _: UnmountAll) -> Result<()> {
    off_thread(move || layers.kill_processes().and_then(|()| layers.mounts.lock().unmount_all())).await
}
