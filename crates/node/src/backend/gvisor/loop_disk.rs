//! The size limit of a guest's write layer, on a legacy release.
//!
//! That keeps the layer in one host file and has no limit for it, so the file is put on a file
//! system of the guest's disk size. The guest writes only the file's contents, never the file
//! system's own blocks. The loop device detaches itself when the guest's last process exits.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{CWD, FileType, Mode, SeekFrom};

use crate::{Context, Error, Result};

/// The file in a slot that the loop device is backed by.
pub const FILE: &str = "disk.img";
const BLOCK: usize = 4096;
/// No journal, few inodes and no spare superblocks: an empty one is a few dozen blocks.
const FORMAT: [&str; 12] = [
    "-q",
    "-F",
    "-b4096",
    "-m0",
    "-N64",
    "-G4096",
    "-O",
    "^has_journal,^resize_inode,sparse_super2",
    "-E",
    "num_backup_sb=0,lazy_itable_init=1,nodiscard",
    "-Lsandlot",
    "--",
];

/// The blocks of an empty file system that are not zero, by offset.
type Blank = Vec<(u64, [u8; BLOCK])>;

/// Formats each size once, because writing the result again is far quicker than `mkfs`.
pub struct BlankDisks {
    mkfs: PathBuf,
    by_size: Mutex<HashMap<u32, Arc<Blank>>>,
}

pub struct Disk {
    pub device: CString,
    /// Keeps the device attached until it is mounted.
    pub open: File,
}

impl BlankDisks {
    pub fn new(mkfs: PathBuf) -> Self {
        Self { mkfs, by_size: Mutex::default() }
    }

    /// Makes an empty disk in `dir` and attaches it to a loop device. It blocks, and may run `mkfs`.
    pub fn attach(&self, dir: &Path, gib: u32) -> Result<Disk> {
        let path = dir.join(FILE);
        let file = OpenOptions::new().read(true).write(true).create_new(true).open(&path);
        let file = file.and_then(|file| file.set_len(u64::from(gib) << 30).map(|()| file)).context("making a disk")?;
        let known = self.by_size.lock().get(&gib).cloned();
        match known {
            Some(blank) => {
                blank.iter().try_for_each(|(at, block)| file.write_all_at(block, *at)).context("making a disk")?
            }
            None => {
                let done = Command::new(&self.mkfs).args(FORMAT).arg(&path).output().context("running mkfs.ext4")?;
                if !done.status.success() {
                    return Err(Error::host("formatting a disk", String::from_utf8_lossy(&done.stderr).into_owned()));
                }
                let blank = Arc::new(used_blocks(&file).context("reading an empty disk")?);
                self.by_size.lock().insert(gib, blank);
            }
        }
        attach_loop(&file).context("attaching a loop device")
    }
}

/// The layer's own file on the loop device, if `disk` is behind one. That file has no name, so it is reached through
/// the runtime's descriptor of it.
pub fn find_layer(disk: &Path, runtime_pid: u32) -> Option<PathBuf> {
    if !disk.ends_with(FILE) {
        return None;
    }
    let descriptors = fs::read_dir(format!("/proc/{runtime_pid}/fd")).ok()?.flatten();
    let is_layer = |target: PathBuf| target.to_string_lossy().contains("/runsc-filestore-");
    descriptors.map(|entry| entry.path()).find(|path| fs::read_link(path).is_ok_and(is_layer))
}

fn used_blocks(file: &File) -> io::Result<Blank> {
    let mut blocks = Vec::new();
    let mut position = 0;
    loop {
        position = match rustix::fs::seek(file, SeekFrom::Data(position)) {
            Err(rustix::io::Errno::NXIO) => return Ok(blocks),
            found => found?,
        };
        let mut block = [0; BLOCK];
        file.read_exact_at(&mut block, position)?;
        if block != [0; BLOCK] {
            blocks.push((position, block));
        }
        position += BLOCK as u64;
    }
}

const LOOP_MAJOR: u32 = 7;
const LOOP_CONFIGURE: libc::Ioctl = 0x4C0A;
const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4C82;
const AUTOCLEAR: u32 = 4;
/// Without direct I/O the guest's files would be cached twice.
const DIRECT_IO: u32 = 16;
/// Another program may take a free device between our finding it and attaching it.
const ATTEMPTS: usize = 100;

/// The kernel's `struct loop_config`, with the fields that stay zero left unnamed.
#[repr(C)]
struct LoopConfig {
    file: i32,
    block_size: u32,
    before_flags: [u32; 13],
    flags: u32,
    after_flags: [u64; 30],
}

pub fn attach_loop(file: &File) -> io::Result<Disk> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = ONE_AT_A_TIME.lock();
    let control = File::open("/dev/loop-control")?;
    let config = LoopConfig {
        file: file.as_raw_fd(),
        block_size: BLOCK as u32,
        before_flags: [0; 13],
        flags: AUTOCLEAR | DIRECT_IO,
        after_flags: [0; 30],
    };
    for _ in 0..ATTEMPTS {
        // SAFETY: this request takes no argument.
        let number = u32::try_from(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) });
        let number = number.map_err(|_| io::Error::last_os_error())?;
        let disk = open_loop(number)?;
        // SAFETY: `config` has the layout that the request reads, and outlives the call.
        if unsafe { libc::ioctl(disk.open.as_raw_fd(), LOOP_CONFIGURE, &raw const config) } == 0 {
            return Ok(disk);
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::ResourceBusy {
            return Err(error);
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

pub fn open_loop(number: u32) -> io::Result<Disk> {
    let device = format!("/dev/loop{number}");
    if !Path::new(&device).exists() {
        // A container's /dev does not follow the kernel's.
        let id = rustix::fs::makedev(LOOP_MAJOR, number);
        rustix::fs::mknodat(CWD, &device, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, id)?;
    }
    Ok(Disk { open: OpenOptions::new().read(true).write(true).open(&device)?, device: CString::new(device)? })
}

const _: () = assert!(size_of::<LoopConfig>() == 304);
