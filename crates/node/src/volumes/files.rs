//! A volume's files by path, for callers of the API. These functions block, so call them off the async threads.
//!
//! Guests wrote the links that a path passes through, so the kernel resolves it, and refuses to leave the volume.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Timestamps};
use rustix::io::Errno;
use sandlot_core::input::{self, MAX_PATH_BYTES};
use sandlot_core::{Error, ErrorCode, Result};

use super::tree::{Changes, Found, NewFile, Rights, Tree, UNCHANGED, is_stale, unnamed_file};
use crate::guest::{Entry, EntryKind, Listing, MAX_ENTRIES};

/// What the API makes has no user of its own, so every user of a sandbox may change it.
const FILE_MODE: u32 = 0o666;
const DIRECTORY_RIGHTS: Rights = Rights { mode: 0o777, uid: 0, gid: 0 };
/// The kernel gives up on a `..` in a link if anything is renamed meanwhile.
const RESOLVE_ATTEMPTS: usize = 16;
/// How many names of a directory are held at once while it is removed.
const REMOVAL_BATCH: usize = 1024;

/// A file that has no name until it is whole.
pub struct Draft {
    pub file: File,
    dir: Found,
    path: String,
}

fn parts(path: &str) -> Result<Vec<&str>> {
    input::argument("path", path, MAX_PATH_BYTES)?;
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.contains(&"..") {
        return Err(Error::invalid(format!("path must not hold `..`, but {} does", input::quoted(path))));
    }
    Ok(parts)
}

/// The directories of a path, and its last name.
fn split(path: &str) -> Result<(Vec<&str>, &[u8])> {
    let mut parts = parts(path)?;
    let name = parts.pop().ok_or_else(|| Error::invalid("path must name something in the volume, not its top"))?;
    Ok((parts, name.as_bytes()))
}

fn kind_of(found: &Found) -> EntryKind {
    match FileType::from_raw_mode(found.metadata.mode()) {
        FileType::RegularFile => EntryKind::File,
        FileType::Directory => EntryKind::Dir,
        FileType::Symlink => EntryKind::Symlink,
        _ => EntryKind::Other,
    }
}

impl Tree {
    /// What the caller is told of an error at `path`.
    pub fn explain(path: &str, error: io::Error) -> Error {
        let text = error.to_string();
        let message = format!("{path}: {}", text.split(" (os error ").next().unwrap_or(&text));
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle => {
                Error::not_found(message).with_code(ErrorCode::FileNotFound)
            }
            ErrorKind::CrossesDevices => Error::invalid(format!("{path}: a link in it leads out of the volume")),
            ErrorKind::StorageFull => {
                Error::conflict(format!("{path}: the volume is full")).with_code(ErrorCode::DiskFull)
            }
            ErrorKind::AlreadyExists => Error::conflict(message).with_code(ErrorCode::FileExists),
            ErrorKind::DirectoryNotEmpty => Error::conflict(message).with_code(ErrorCode::DirectoryNotEmpty),
            ErrorKind::IsADirectory => Error::invalid(message).with_code(ErrorCode::IsADirectory),
            ErrorKind::NotADirectory => Error::invalid(message).with_code(ErrorCode::NotADirectory),
            ErrorKind::WouldBlock => Error::conflict(message),
            ErrorKind::ReadOnlyFilesystem => Error::unavailable(message),
            _ if error.raw_os_error() == Some(libc::EIO) => Error::unavailable(message),
            _ => Error::invalid(message),
        }
    }

    /// `name` is the file's path from `dir`.
    fn entry(&self, dir: &[&str], name: String, found: &Found) -> Entry {
        let target = found.metadata.is_symlink().then(|| found.read_link().ok()).flatten();
        let followed = target.as_ref().and_then(|_| self.resolve(&[dir, &[name.as_str()]].concat()).ok());
        Entry {
            name,
            kind: kind_of(found),
            size_bytes: found.metadata.len(),
            mode: found.metadata.mode() & 0o7777,
            modified_unix_seconds: found.metadata.mtime(),
            target: target.map(|target| String::from_utf8_lossy(&target).into_owned()),
            target_kind: followed.as_ref().map(kind_of),
            owner: Some(found.metadata.uid().to_string()),
            group: Some(found.metadata.gid().to_string()),
            metadata: Default::default(),
        }
    }

    fn resolve(&self, parts: &[&str]) -> io::Result<Found> {
        let path = if parts.is_empty() { ".".to_owned() } else { parts.join("/") };
        let (flags, beneath) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_XDEV);
        let attempts =
            (0..RESOLVE_ATTEMPTS).map(|_| rustix::fs::openat2(self.root(), &path, flags, Mode::empty(), beneath));
        let opened = attempts.into_iter().find(|opened| !matches!(opened, Err(Errno::AGAIN)));
        Found::new(opened.unwrap_or(Err(Errno::AGAIN))?.into())
    }

    fn resolve_or_make(&self, parts: &[&str]) -> io::Result<Found> {
        let mut dir = self.resolve(&[])?;
        for (depth, name) in parts.iter().enumerate() {
            match self.make(&dir, name.as_bytes(), NewFile::Directory, DIRECTORY_RIGHTS) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => dir = self.resolve(&parts[..=depth])?,
            }
        }
        if dir.metadata.is_dir() { Ok(dir) } else { Err(Errno::NOTDIR.into()) }
    }

    fn sync(&self, dir: &Found) -> io::Result<()> {
        self.open(dir, OFlags::RDONLY)?.sync_all()
    }

    pub fn open_file(&self, path: &str) -> Result<File> {
        let found = self.resolve(&parts(path)?).map_err(|error| Self::explain(path, error))?;
        if found.metadata.is_dir() {
            return Err(Self::explain(path, Errno::ISDIR.into()));
        } else if !found.metadata.is_file() {
            return Err(Error::invalid(format!("{path} is not a regular file")));
        }
        self.open(&found, OFlags::RDONLY).map_err(|error| Self::explain(path, error))
    }

    /// A link at the end of the path is described, not followed.
    pub fn stat(&self, path: &str) -> Result<Entry> {
        let mut parts = parts(path)?;
        let name = parts.pop();
        let dir = self.resolve(&parts);
        let found = if let Some(name) = name { dir.and_then(|dir| dir.child(name.as_bytes())) } else { dir };
        Ok(self.entry(&parts, name.unwrap_or("/").to_owned(), &found.map_err(|error| Self::explain(path, error))?))
    }

    /// At most [`MAX_ENTRIES`], sorted by name.
    pub fn list_directory(&self, path: &str, recursive: bool) -> Result<Listing> {
        let failed = |error| Self::explain(path, error);
        let parts = parts(path)?;
        let top = self.resolve(&parts).map_err(failed)?;
        if !top.metadata.is_dir() {
            return Err(failed(Errno::NOTDIR.into()));
        }
        let (mut entries, mut truncated) = (Vec::new(), false);
        let mut waiting = VecDeque::from([(String::new(), top.inode)]);
        while let Some((prefix, inode)) = waiting.pop_front() {
            let listed = self.find(inode).and_then(|dir| {
                self.list(&dir, 0, |listed| {
                    // `.` and `..` are refused here, and a guest may have removed any other entry.
                    let Ok(found) = dir.child(listed.name) else { return true };
                    let name = format!("{prefix}{}", String::from_utf8_lossy(listed.name));
                    if entries.len() >= MAX_ENTRIES as usize || name.len() > MAX_PATH_BYTES {
                        truncated = true;
                        return false;
                    }
                    if recursive && found.metadata.is_dir() {
                        waiting.push_back((format!("{name}/"), found.inode));
                    }
                    entries.push(self.entry(&parts, name, &found));
                    true
                })
            });
            unless_removed(listed).map_err(failed)?;
        }
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Listing { entries, truncated })
    }

    /// With its parents. Also returns whether it is new.
    pub fn make_directory(&self, path: &str) -> Result<(Entry, bool)> {
        let parts = parts(path)?;
        let is_new = match self.resolve(&parts) {
            Ok(old) if !old.metadata.is_dir() => return Err(Self::explain(path, Errno::EXIST.into())),
            old => old.is_err(),
        };
        self.resolve_or_make(&parts).and_then(|dir| self.sync(&dir)).map_err(|error| Self::explain(path, error))?;
        Ok((self.stat(path)?, is_new))
    }

    /// Changes those that are given. A link is followed.
    pub fn set_rights(&self, path: &str, uid: Option<u32>, gid: Option<u32>, mode: Option<u32>) -> Result<Entry> {
        let times = Timestamps { last_access: UNCHANGED, last_modification: UNCHANGED };
        let changes = Changes { size: None, uid, gid, mode, times };
        let changed = self.resolve(&parts(path)?).and_then(|found| self.change(found, &changes));
        // The whole volume is flushed, since a pipe or a socket cannot be opened for that.
        changed
            .and_then(|_| Ok(rustix::fs::syncfs(self.open(&self.resolve(&[])?, OFlags::RDONLY)?)?))
            .map_err(|error| Self::explain(path, error))?;
        self.stat(path)
    }

    /// Makes the parents of `to`, and replaces a file or an empty directory there.
    pub fn move_file(&self, from: &str, to: &str) -> Result<Entry> {
        let ((from_parts, name), (to_parts, new_name)) = (split(from)?, split(to)?);
        let source = self.resolve(&from_parts).and_then(|dir| dir.child(name).map(|_| dir));
        let source = source.map_err(|error| Self::explain(from, error))?;
        let moved = self.resolve_or_make(&to_parts).and_then(|dir| {
            source.rename(name, &dir, new_name, 0)?;
            self.sync(&dir)
        });
        moved.map_err(|error| Self::explain(to, error))?;
        self.stat(to)
    }

    /// A link is removed, never followed. A directory must be empty unless `recursive`.
    pub fn remove_file(&self, path: &str, recursive: bool) -> Result<()> {
        let (parts, name) = split(path)?;
        let removed = self.resolve(&parts).and_then(|dir| {
            let found = dir.child(name)?;
            if recursive && found.metadata.is_dir() {
                self.empty(&found)?;
            }
            dir.unlink(name, found.metadata.is_dir())?;
            self.sync(&dir)
        });
        removed.map_err(|error| Self::explain(path, error))
    }

    /// Without recursion and with few descriptors, since a guest can make a tree of any depth.
    fn empty(&self, top: &Found) -> io::Result<()> {
        let mut stack = vec![top.inode];
        while let Some(&inode) = stack.last() {
            let (dir, mut names) = (self.find(inode)?, Vec::new());
            self.list(&dir, 0, |listed| {
                names.extend((!listed.is_dot()).then(|| (listed.name.to_vec(), listed.kind == FileType::Directory)));
                names.len() < REMOVAL_BATCH
            })?;
            if names.is_empty() {
                stack.pop();
            }
            for (name, is_directory) in names {
                match dir.unlink(&name, is_directory) {
                    Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => stack.push(dir.child(&name)?.inode),
                    removed => unless_removed(removed)?,
                }
            }
        }
        Ok(())
    }

    /// Makes the parents. Nothing is at `path` until [`Self::publish`].
    pub fn draft(&self, path: &str) -> Result<Draft> {
        let (parts, name) = split(path)?;
        let draft = self.resolve_or_make(&parts).and_then(|dir| {
            if dir.child(name).is_ok_and(|old| old.metadata.is_dir()) {
                return Err(Errno::ISDIR.into());
            }
            Ok(Draft { file: unnamed_file(&dir.file)?, dir, path: path.to_owned() })
        });
        draft.map_err(|error| Self::explain(path, error))
    }

    /// Returns once the file is on disk. It has the owner of the file that it replaces, and by default its mode.
    pub fn publish(&self, Draft { file, dir, path }: Draft, mode: Option<u32>) -> Result<()> {
        let (_, name) = split(&path)?;
        let publish = || {
            let old = dir.child(name).ok().map(|old| old.metadata).filter(|old| old.is_file());
            std::os::unix::fs::fchown(&file, old.as_ref().map(|old| old.uid()), old.as_ref().map(|old| old.gid()))?;
            let mode = mode.or(old.map(|old| old.mode() & 0o777)).unwrap_or(FILE_MODE);
            rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
            file.sync_all()?;
            // A link cannot replace a file, so it gets another name first.
            let temporary = format!(".sandlot-{:016x}", rand::random::<u64>()).into_bytes();
            dir.link(&temporary, &Found::new(file)?)?;
            dir.rename(&temporary, &dir, name, 0).inspect_err(|_| drop(dir.unlink(&temporary, false)))?;
            self.sync(&dir)
        };
        publish().map_err(|error| Self::explain(&path, error))
    }
}

fn unless_removed(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound || is_stale(&error) { Ok(()) } else { Err(error) })
}
