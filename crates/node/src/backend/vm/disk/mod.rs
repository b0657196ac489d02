//! Gets a VM's disk into a snapshot and out again, and copies as little as it can.
//!
//! A disk starts as a plain file, which is quickest to use. That is enough if it is small, or if the host has reflinks.
//! Otherwise its first fork turns it into a [`Stack`], which parent and children share. A snapshot that is kept always
//! holds a plain file.

pub mod server;
mod stack;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Stdio;

use tokio::io::AsyncReadExt;

use self::stack::Stack;
pub use self::stack::is_layer;
use super::file::DISK;
use crate::host::{Process, blocking, confined, files};
use crate::slot::Slot;
use crate::{Context, Error, Purpose, Result};

/// The directory of a slot's stack. For as long as the slot also has a plain disk, that one counts.
pub const STACK: &str = "stack";
/// The disk's path as a VMM sees it.
pub const IN_JAIL: &str = "/disk";
const DEVICE: &str = "/dev/fuse";
/// Copying this much takes about as long as starting a stack's server.
const SMALL_BYTES: u64 = 32 << 20;

/// Whether forks in this directory would copy their disks, and need not.
fn wants_stacks(dir: &Path) -> bool {
    files::has_reflinks(dir).is_ok_and(|has| !has) && has_fuse()
}

pub fn has_fuse() -> bool {
    File::open(DEVICE).is_ok()
}

/// The guest must be stopped. `reopen` makes the VMM open [`IN_JAIL`] anew.
pub async fn save(
    slot: &Slot,
    vmm: &Process,
    into: &Path,
    purpose: Purpose,
    reopen: impl Future<Output = Result<()>>,
) -> Result<()> {
    let is_large = slot.dir.join(DISK).metadata().is_ok_and(|plain| plain.blocks() * 512 > SMALL_BYTES);
    if purpose == Purpose::Fork
        && is_large
        && wants_stacks(&slot.dir)
        && let Err(error) = convert(slot, vmm, reopen).await
    {
        tracing::warn!(%error, "a fork cannot share its disk, and copies it");
    }
    if slot.dir.join(DISK).exists() {
        return super::copy(DISK, &slot.dir, into).await;
    }
    if purpose != Purpose::Fork {
        return copy_plain(&slot.dir.join(STACK), into).await;
    }
    let (dir, into, user) = (slot.dir.join(STACK), into.to_owned(), slot.uid);
    blocking(move || Stack::open(&dir).and_then(|stack| stack.seal_into(&into, user)).context("saving a VM's disk"))
        .await
}

/// Gives a slot a snapshot's disk. If that is a stack, the plain file is only a stand-in until [`attach`].
pub async fn restore(snapshot: &Path, slot: &Slot) -> Result<()> {
    if !(Stack::is_in(snapshot) && wants_stacks(&slot.dir)) {
        return copy_plain(snapshot, &slot.dir).await;
    }
    let (snapshot, slot_dir, user) = (snapshot.to_owned(), slot.dir.clone(), slot.uid);
    blocking(move || {
        let dir = slot_dir.join(STACK);
        let branch = make_directory(&dir).and_then(|()| Stack::open(&snapshot)?.branch(&dir, user));
        super::create_sparse(&slot_dir.join(DISK), branch.context("sharing a VM's disk")?.bytes)
    })
    .await
}

/// Writes the disk in one directory, of either form, into another as a plain file.
pub async fn copy_plain(from: &Path, to: &Path) -> Result<()> {
    if !Stack::is_in(from) {
        return super::copy(DISK, from, to).await;
    }
    let (from, to) = (from.to_owned(), to.join(DISK));
    blocking(move || Stack::open(&from).and_then(|stack| stack.flatten(&to)).context("copying a VM's disk")).await
}

pub fn is_stacked(slot: &Slot) -> bool {
    slot.dir.join(STACK).exists()
}

/// Puts the slot's stack in the place of its plain file. The VMM must be in its jail, with the guest stopped.
pub async fn attach(slot: &Slot, vmm: &Process, reopen: impl Future<Output = Result<()>>) -> Result<()> {
    // This program, even if an upgrade has replaced its file.
    let mut server = confined(Path::new("/proc/self/exe"), slot)?;
    server.arg0("sandlot").args([server::ARGUMENT, &slot.uid.to_string()]);
    server.stdin(vmm.descriptor()?).stdout(Stdio::piped());
    let mut server = blocking(move || server.spawn().context("serving a VM's disk")).await?;
    let failed = || Error::host("serving a VM's disk", slot.console_excerpt());
    server.stdout.take().ok_or_else(failed)?.read_u8().await.map_err(|_| failed())?;
    reopen.await?;
    fs::remove_file(slot.dir.join(DISK)).context("removing a VM's plain disk")
}

/// Whether the slot's guest depends on a server that has died. A live one holds a lock on the stack's directory.
pub fn is_lost(slot_dir: &Path) -> bool {
    !slot_dir.join(DISK).exists() && File::open(slot_dir.join(STACK)).is_ok_and(|dir| dir.try_lock().is_ok())
}

/// Frees what a slot's guest has deleted from layers that it no longer shares. It blocks.
pub fn reclaim(slot_dir: &Path) {
    let dir = slot_dir.join(STACK);
    if Stack::is_in(&dir) {
        // The slot may be going, and otherwise the next call tries again.
        let _ = Stack::open(&dir).and_then(Stack::reclaim);
    }
}

/// It can be cut short and repeated, since the stack's one layer is the plain file itself.
async fn convert(slot: &Slot, vmm: &Process, reopen: impl Future<Output = Result<()>>) -> Result<()> {
    let (plain, dir, user) = (slot.dir.join(DISK), slot.dir.join(STACK), slot.uid);
    let around = move || make_directory(&dir).and_then(|()| Stack::around(&plain, &dir, user));
    blocking(move || around().context("mapping a VM's disk")).await?;
    let let_go = async {
        reopen.await?;
        let plain = slot.dir.join(DISK);
        // The slot's link and the stack's. With a third, a VMM could open the file again.
        let check = move || match plain.metadata()?.nlink() {
            ..=2 => files::wait_for_writers(&plain),
            _ => Err(io::ErrorKind::TooManyLinks.into()),
        };
        blocking(move || check().context("taking a VM's disk from its VMM")).await
    };
    attach(slot, vmm, let_go).await
}

/// The server reads it under the guest's user id.
fn make_directory(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir).and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o755)))
}
