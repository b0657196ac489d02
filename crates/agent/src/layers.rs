//! What images need of a guest: their small top layers copied in and, for builds, the changes that it made to its
//! image, its whole disk, and a step's mounts.
//!
//! Changes are found by comparing two scans of the files. The overlay's upper directory would say the same, but
//! gVisor does not show it to the guest.

mod apply;
mod archive;
mod mapped_writes;
mod marks;
mod mounts;
mod scan;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use bytes::Bytes;
use parking_lot::Mutex;
use sandlot_protocol::layers::{ApplyLayers, Changes, FillMount, Mark, MountAll, ReadDisk, ReadMount, UnmountAll};
use sandlot_protocol::transfers::{Pull, Pulled, Push, Pushed};

use self::mapped_writes::MappedWrites;
use self::marks::Marks;
use self::mounts::Mounts;
use self::scan::Scanner;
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
    marks: Mutex<Option<Marks>>,
    mounts: Mutex<Mounts>,
}

pub fn routes(processes: Arc<Processes>, transfers: Transfers) -> Router {
    let (marks, mounts) = Default::default();
    Router::new()
        .exchange(apply_layers)
        .call(mark)
        .exchange(changes)
        .exchange(read_disk)
        .exchange(fill_mount)
        .call(mount_all)
        .exchange(read_mount)
        .call(unmount_all)
        .with_state(Arc::new(Layers { processes, transfers, booted_at: SystemTime::now(), marks, mounts }))
}

impl Layers {
    fn kill_processes(&self) -> Result<()> {
        processes::kill_all(self.processes.cgroups()?)
    }

    fn scanner(&self, skips_image: bool) -> Result<Scanner> {
        let untouched_before = self.processes.kernel()?.copies_up_moved_directories.then_some(self.booted_at);
        // The boot was the template's, maybe days ago. If the clock has been set back past it, changes would look older.
        let untouched_before = untouched_before.filter(|&boot| boot <= SystemTime::now());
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
        if marks.is_none() {
            let mapped_writes = layers.processes.kernel()?.hides_mapped_writes.then(MappedWrites::new).transpose()?;
            *marks = Some(Marks::new(layers.scanner(call.skips_image)?, mapped_writes)?);
        }
        Ok(())
    })
    .await
}

async fn changes(layers: Arc<Layers>, pull: Pull<Changes>, _: Bytes) -> Result<(Pulled, Bytes)> {
    let transfers = layers.transfers.clone();
    let export = move |Changes { since }, output: &mut ChunkWriter| {
        layers.kill_processes()?;
        layers.marks.lock().as_mut().ok_or_else(marks::unknown)?.write_changes(since, output)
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
