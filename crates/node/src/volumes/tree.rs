//! The operations that a guest can ask of a mounted volume. They block.
//!
//! A guest names a file by its [`Inode`], or by one name in a directory. No link is followed and no device or pipe is
//! opened, and the kernel looks an inode up in this file system alone. So nothing leads out of the volume.

use std::fs::{File, Metadata};
use std::io::{self, Result};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, RawDir, RenameFlags, SeekFrom, Timespec, Timestamps, Uid};
use rustix::io::Errno;

/// ext4's file handle: an inode's number and, above it, its generation. It stays valid through renames and restarts,
/// and never names another file.
pub type Inode = u64;

pub const ROOT: Inode = 2;
/// A time that a change leaves as it is.
pub const UNCHANGED: Timespec = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT };
const HANDLE_TYPE: i32 = 1;
const LIST_BUFFER_BYTES: usize = 16 << 10;

#[repr(C)]
struct Handle {
    bytes: u32,
    kind: i32,
    inode: Inode,
}

pub struct Tree {
    root: File,
}

/// A file that is held but not open for reading or writing.
pub struct Found {
    pub file: File,
    pub inode: Inode,
    pub metadata: Metadata,
}

pub enum NewFile<'a> {
    /// A regular file, a pipe or a socket.
    Node(FileType),
    Directory,
    Symlink(&'a [u8]),
}

pub struct Rights {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

pub struct Changes {
    pub size: Option<u64>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: Option<u32>,
    pub times: Timestamps,
}

pub struct Listed<'a> {
    pub name: &'a [u8],
    pub kind: FileType,
    pub number: u64,
    /// The offset of the entry after it.
    pub next: u64,
}

pub fn is_stale(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::StaleNetworkFileHandle
}

fn checked(name: &[u8]) -> Result<&[u8]> {
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') { Err(Errno::INVAL.into()) } else { Ok(name) }
}

/// Of an entry of `dir`, or with an empty name of `dir` itself.
pub fn inode_at(dir: &File, name: &[u8]) -> Result<Inode> {
    let (name, mut mount) = (std::ffi::CString::new(name)?, 0i32);
    let mut handle = Handle { bytes: size_of::<Inode>() as u32, kind: 0, inode: 0 };
    let (call, flags) = (libc::SYS_name_to_handle_at, libc::AT_EMPTY_PATH);
    // SAFETY: the kernel writes no more of the handle than `bytes` allows, and one integer to `mount`.
    match unsafe { libc::syscall(call, dir.as_raw_fd(), name.as_ptr(), &raw mut handle, &raw mut mount, flags) } {
        0 => Ok(handle.inode),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A new file near `dir`, open for writing, that is gone once it is closed.
pub fn unnamed_file(dir: &File) -> Result<File> {
    Ok(rustix::fs::openat(dir, ".", OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?
        .into())
}

impl Found {
    pub fn new(file: File) -> Result<Self> {
        Ok(Self { inode: inode_at(&file, b"")?, metadata: file.metadata()?, file })
    }

    pub fn child(&self, name: &[u8]) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Self::new(rustix::fs::openat(&self.file, checked(name)?, flags, Mode::empty())?.into())
    }

    pub fn read_link(&self) -> Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(&self.file, "", Vec::new())?.into_bytes())
    }

    /// Makes an entry that only its maker can use, until [`Tree::give_rights_in`].
    pub fn make_private(&self, name: &[u8], new: NewFile<'_>) -> Result<Self> {
        let name = checked(name)?;
        match new {
            NewFile::Node(kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket)) => {
                rustix::fs::mknodat(&self.file, name, kind, Mode::RWXU, 0)?;
            }
            NewFile::Node(_) => return Err(Errno::PERM.into()),
            NewFile::Directory => rustix::fs::mkdirat(&self.file, name, Mode::RWXU)?,
            NewFile::Symlink(target) => rustix::fs::symlinkat(target, &self.file, name)?,
        }
        self.child(name)
    }

    /// Whether it is as the daemon's [`Self::make_private`] leaves such a file.
    pub fn is_as_made(&self, new: &NewFile<'_>) -> bool {
        let (file, kind) = (&self.metadata, FileType::from_raw_mode(self.metadata.mode()));
        let is_private = file.mode() & 0o777 == Mode::RWXU.bits();
        let is_alike = match new {
            NewFile::Node(wanted) => kind == *wanted && is_private && file.len() == 0,
            NewFile::Directory => kind == FileType::Directory && is_private,
            NewFile::Symlink(target) => self.read_link().is_ok_and(|found| found == *target),
        };
        is_alike && file.uid() == 0
    }

    pub fn link(&self, name: &[u8], target: &Self) -> Result<Self> {
        rustix::fs::linkat(&target.file, "", &self.file, checked(name)?, AtFlags::EMPTY_PATH)?;
        self.child(name)
    }

    pub fn unlink(&self, name: &[u8], is_directory: bool) -> Result<()> {
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(rustix::fs::unlinkat(&self.file, checked(name)?, flags)?)
    }

    pub fn rename(&self, name: &[u8], to: &Self, new_name: &[u8], flags: u32) -> Result<()> {
        let flags = RenameFlags::from_bits_retain(flags);
        // The third flag would make a device.
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL.into());
        }
        Ok(rustix::fs::renameat_with(&self.file, checked(name)?, &to.file, checked(new_name)?, flags)?)
    }
}

impl Tree {
    /// `root` is the top of a mounted volume.
    pub(super) fn at(root: impl AsFd) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { root: rustix::fs::openat(root, ".", flags, Mode::empty())?.into() })
    }

    pub(super) fn root(&self) -> &File {
        &self.root
    }

    pub fn used_bytes(&self) -> Result<u64> {
        let space = rustix::fs::fstatvfs(&self.root)?;
        Ok((space.f_blocks - space.f_bfree) * space.f_frsize)
    }

    fn open_inode(&self, inode: Inode, flags: OFlags) -> Result<File> {
        let handle = Handle { bytes: size_of::<Inode>() as u32, kind: HANDLE_TYPE, inode };
        let flags = (flags | OFlags::CLOEXEC).bits();
        // SAFETY: the kernel only reads the handle, which is as long as it says.
        match unsafe { libc::syscall(libc::SYS_open_by_handle_at, self.root.as_raw_fd(), &raw const handle, flags) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            descriptor => Ok(unsafe { File::from_raw_fd(descriptor as i32) }),
        }
    }

    /// Fails with `ESTALE` if the file is gone.
    pub(super) fn find(&self, inode: Inode) -> Result<Found> {
        let file = self.open_inode(inode, OFlags::PATH)?;
        Ok(Found { inode, metadata: file.metadata()?, file })
    }

    /// Of `flags`, only the access mode and `O_TRUNC` count.
    pub(super) fn open(&self, found: &Found, flags: OFlags) -> Result<File> {
        if !found.metadata.is_file() && !found.metadata.is_dir() {
            return Err(Errno::PERM.into());
        }
        self.open_inode(found.inode, flags & (OFlags::RWMODE | OFlags::TRUNC))
    }

    pub(super) fn make(&self, dir: &Found, name: &[u8], new: NewFile<'_>, rights: Rights) -> Result<Found> {
        self.give_rights_in(dir, dir.make_private(name, new)?, rights)
    }

    /// A directory with the setgid bit passes on its group.
    pub(super) fn give_rights_in(&self, dir: &Found, made: Found, mut rights: Rights) -> Result<Found> {
        if dir.metadata.mode() & libc::S_ISGID != 0 {
            rights.gid = dir.metadata.gid();
            rights.mode |= if made.metadata.is_dir() { libc::S_ISGID } else { 0 };
        }
        self.give_rights(made, rights)
    }

    pub(super) fn give_rights(&self, made: Found, rights: Rights) -> Result<Found> {
        let mode = Some(rights.mode).filter(|_| !made.metadata.is_symlink());
        let times = Timestamps { last_access: UNCHANGED, last_modification: UNCHANGED };
        self.change(made, &Changes { size: None, uid: Some(rights.uid), gid: Some(rights.gid), mode, times })
    }

    pub(super) fn change(&self, found: Found, changes: &Changes) -> Result<Found> {
        if let Some(size) = changes.size {
            rustix::fs::ftruncate(self.open(&found, OFlags::WRONLY)?, size)?;
        }
        // All ones means "no change" to the kernel.
        let [uid, gid] = [changes.uid, changes.gid].map(|id| id.filter(|id| *id != u32::MAX));
        if uid.is_some() || gid.is_some() {
            rustix::fs::chownat(&found.file, "", uid.map(Uid::from_raw), gid.map(Gid::from_raw), AtFlags::EMPTY_PATH)?;
        }
        // After the owner, whose change clears the setuid bit.
        match changes.mode.map(|mode| Mode::from_raw_mode(mode & 0o7777)) {
            None => {}
            Some(_) if found.metadata.is_symlink() => return Err(Errno::OPNOTSUPP.into()),
            Some(mode) if found.metadata.is_file() || found.metadata.is_dir() => {
                rustix::fs::fchmod(self.open(&found, OFlags::RDONLY)?, mode)?;
            }
            // A pipe or a socket, which must not be opened.
            Some(mode) => rustix::fs::chmod(format!("/proc/self/fd/{}", found.file.as_raw_fd()), mode)?,
        }
        if [changes.times.last_access, changes.times.last_modification] != [UNCHANGED; 2] {
            rustix::fs::utimensat(&found.file, "", &changes.times, AtFlags::EMPTY_PATH)?;
        }
        Ok(Found { metadata: found.file.metadata()?, ..found })
    }

    /// Gives `take` the entries from `offset` on, `.` and `..` too, until it returns false.
    pub(super) fn list(&self, dir: &Found, offset: u64, mut take: impl FnMut(Listed<'_>) -> bool) -> Result<()> {
        let dir = self.open(dir, OFlags::RDONLY)?;
        rustix::fs::seek(&dir, SeekFrom::Start(offset))?;
        let mut buffer = [MaybeUninit::uninit(); LIST_BUFFER_BYTES];
        let mut entries = RawDir::new(&dir, &mut buffer);
        while let Some(entry) = entries.next().transpose()? {
            let (name, kind) = (entry.file_name().to_bytes(), entry.file_type());
            if !take(Listed { name, kind, number: entry.ino(), next: entry.next_entry_cookie() }) {
                break;
            }
        }
        Ok(())
    }
}

impl Listed<'_> {
    pub fn is_dot(&self) -> bool {
        matches!(self.name, b"." | b"..")
    }

    /// As `d_type` of a directory entry.
    pub fn type_number(&self) -> u8 {
        if self.kind == FileType::Unknown { 0 } else { (self.kind.as_raw_mode() >> 12) as u8 }
    }
}
