//! The file that holds a volume, and its mounts. These functions block, so call them off the async threads.
//!
//! A mount is attached to no directory, so no other program of the host can come upon a guest's files. It lasts
//! while any process has a descriptor in it, and its loop device then detaches itself.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FallocateFlags, Mode};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string,
};

use super::tree::Tree;
use crate::backend::loop_disk::{Disk, attach_loop, open_loop};
use crate::host::programs;
use crate::{Context, Error, Result};

pub const EXTENSION: &str = "img";
/// One inode for each 8 KiB. A new file reads as zeros, so nothing needs to be cleared.
const FORMAT: [&str; 8] =
    ["-q", "-F", "-b4096", "-m0", "-i8192", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1", "--"];
/// How long to wait for a loop device that is detaching itself.
const DETACH_DEADLINE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(10);
const LOOP_GET_STATUS64: libc::Ioctl = 0x4C05;

#[derive(Clone)]
pub struct Mounted {
    pub writable: Arc<Tree>,
    pub read_only: Arc<Tree>,
}

pub fn create(path: &Path, bytes: u64) -> Result<Mounted> {
    let mkfs = programs::find("mkfs.ext4", "e2fsprogs")?;
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).context("making a volume")?;
    file.set_len(bytes).context("making a volume")?;
    let done = Command::new(mkfs).args(FORMAT).arg(path).output().context("running mkfs.ext4")?;
    if !done.status.success() {
        return Err(Error::host("formatting a volume", String::from_utf8_lossy(&done.stderr).into_owned()));
    }
    reserve(&file).context("reserving a volume's space")?;
    let mounted = mount(path)?;
    let root = mounted.writable.root();
    let finish = || -> io::Result<()> {
        rustix::fs::unlinkat(root, "lost+found", AtFlags::REMOVEDIR)?;
        // Sandboxes run as many users.
        rustix::fs::fchmod(root, Mode::from_raw_mode(0o777))?;
        root.sync_all()?;
        file.sync_all()?;
        path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
    };
    finish().context("preparing a volume")?;
    Ok(mounted)
}

/// A write that met a full data disk would stop the volume's journal, so the image has no holes.
fn reserve(image: &File) -> io::Result<()> {
    match rustix::fs::fallocate(image, FallocateFlags::empty(), 0, image.metadata()?.len()) {
        Err(Errno::OPNOTSUPP) => Ok(()),
        reserved => Ok(reserved?),
    }
}

/// If another process has the volume mounted, this shares its file system.
pub fn mount(path: &Path) -> Result<Mounted> {
    let disk = attach(path).map_err(|cause| {
        tracing::error!(%cause, path = %path.display(), "a volume got no loop device");
        Error::Unavailable(format!("a volume needs a loop device, and this host gave none ({})", cause.kind()))
    })?;
    let tree = |flags| mount_device(&disk, flags).map(Arc::new).context("mounting a volume");
    Ok(Mounted { writable: tree(MountAttrFlags::empty())?, read_only: tree(MountAttrFlags::MOUNT_ATTR_RDONLY)? })
}

fn mount_device(disk: &Disk, flags: MountAttrFlags) -> io::Result<Tree> {
    let context = rustix::mount::fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", disk.device.as_c_str())?;
    fsconfig_set_string(&context, "errors", "remount-ro")?;
    fsconfig_set_flag(&context, "noinit_itable")?;
    fsconfig_create(&context)?;
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    let flags = flags | inert | MountAttrFlags::MOUNT_ATTR_NOATIME;
    Tree::at(rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

/// Two devices on one image would corrupt it. A device keeps the file that it was given open, and with it the lock.
fn attach(path: &Path) -> io::Result<Disk> {
    let (image, began) = (OpenOptions::new().read(true).write(true).open(path)?, Instant::now());
    while began.elapsed() < DETACH_DEADLINE {
        if image.try_lock().is_ok() {
            // An image from a backup has holes. Its files can be read even if there is no room to fill them.
            let _ = reserve(&image);
            return attach_loop(&image);
        }
        if let Some(disk) = find_loop(path, &image.metadata()?)? {
            return Ok(disk);
        }
        std::thread::sleep(LOOK_EVERY);
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

fn find_loop(path: &Path, image: &fs::Metadata) -> io::Result<Option<Disk>> {
    Ok(fs::read_dir("/sys/block")?.flatten().find_map(|entry| {
        let number = entry.file_name().to_str()?.strip_prefix("loop")?.parse().ok()?;
        // Only the name is compared, because the directory is spelt as the process that attached it saw it.
        let backing = fs::read_to_string(entry.path().join("loop/backing_file")).ok()?;
        (Path::new(backing.trim_end()).file_name() == path.file_name()).then_some(())?;
        let disk = open_loop(number).ok()?;
        // The kernel's `struct loop_info64`, which begins with the file's device and inode.
        let mut status = [0u64; 29];
        // SAFETY: the request writes one `loop_info64`, whose size `status` has.
        let outcome = unsafe { libc::ioctl(disk.open.as_raw_fd(), LOOP_GET_STATUS64, status.as_mut_ptr()) };
        (outcome == 0 && status[..2] == [image.dev(), image.ino()]).then_some(disk)
    }))
}
