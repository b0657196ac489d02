//! From inotify's events to the changes below one directory, as its user may see them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io, mem};

use bytes::Buf;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use sandlot_protocol::watches::{Change, ChangeKind, MAX_CHANGES};
use sandlot_protocol::{Cause, Failure, FailureKind, Ticket};

use crate::error::{About, Result};
use crate::file_io::STAGING_PREFIX;
use crate::users::User;

const MAX_DIRECTORIES: usize = 8192;
/// Events that are taken from the kernel at one time. It keeps the rest.
const MAX_RECEIVED_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 16 << 10;
const KINDS: [(ReadFlags, ChangeKind); 6] = [
    (ReadFlags::CREATE, ChangeKind::Create),
    (ReadFlags::MOVED_TO, ChangeKind::Create),
    (ReadFlags::MODIFY, ChangeKind::Write),
    (ReadFlags::ATTRIB, ChangeKind::Attributes),
    (ReadFlags::DELETE, ChangeKind::Remove),
    (ReadFlags::MOVED_FROM, ChangeKind::Rename),
];

pub struct WatchedTree {
    inotify: OwnedFd,
    user: User,
    root: PathBuf,
    recursive: bool,
    /// By watch descriptor, relative to the root.
    directories: HashMap<i32, PathBuf>,
    /// The kernel's events that have not been turned into changes yet.
    received: Vec<u8>,
    /// Pairs the two halves of the rename that ends an upload.
    upload_cookie: Option<u32>,
    unread: Vec<Change>,
    /// Kept in case the reply was lost.
    last_read: Option<(Ticket, Vec<Change>)>,
    is_root_gone: bool,
}

struct Event<'a> {
    descriptor: i32,
    flags: ReadFlags,
    cookie: u32,
    name: &'a Path,
}

impl<'a> Event<'a> {
    /// Takes one `struct inotify_event` off the front.
    fn parse(bytes: &mut &'a [u8]) -> Option<Self> {
        let (descriptor, flags) = (bytes.try_get_i32_ne().ok()?, bytes.try_get_u32_ne().ok()?);
        let (cookie, length) = (bytes.try_get_u32_ne().ok()?, bytes.try_get_u32_ne().ok()?);
        let name = bytes.split_off(..length as usize)?.split(|byte| *byte == 0).next()?;
        Some(Self {
            descriptor,
            flags: ReadFlags::from_bits_retain(flags),
            cookie,
            name: OsStr::from_bytes(name).as_ref(),
        })
    }
}

impl AsFd for WatchedTree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

impl WatchedTree {
    pub fn open(user: User, root: PathBuf, recursive: bool) -> Result<Self> {
        let mut tree = Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).about("starting a watch")?,
            user: user.clone(),
            root,
            recursive,
            directories: HashMap::new(),
            received: Vec::new(),
            upload_cookie: None,
            unread: Vec::new(),
            last_read: None,
            is_root_gone: false,
        };
        user.act(|| tree.add(PathBuf::new(), false))?;
        Ok(tree)
    }

    /// Watches a directory and, if recursive, those below it. What a new one holds was made before it could be
    /// watched, and so is reported here.
    fn add(&mut self, top: PathBuf, is_new: bool) -> Result<()> {
        let wanted = KINDS.iter().fold(0, |all, (flag, _)| all | flag.bits());
        let flags = WatchFlags::from_bits_retain(wanted) | WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK;
        let mut pending = vec![top];
        while let Some(directory) = pending.pop() {
            let (path, is_root) = (self.root.join(&directory), directory.as_os_str().is_empty());
            if self.directories.len() >= MAX_DIRECTORIES {
                let message = format!("{}: a watch covers at most {MAX_DIRECTORIES} directories", self.root.display());
                return Err(Failure::new(FailureKind::TooLarge, message));
            }
            let own = if is_root { WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF } else { WatchFlags::DONT_FOLLOW };
            let descriptor = match inotify::add_watch(&self.inotify, &path, flags | own) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) if !is_root => continue,
                Err(Errno::NOSPC) => {
                    return Err(Failure::new(FailureKind::Busy, "the sandbox is at fs.inotify.max_user_watches"));
                }
                added => added.about(path.display())?,
            };
            self.directories.insert(descriptor, directory.clone());
            for child in self.recursive.then(|| fs::read_dir(&path)).into_iter().flatten().flatten().flatten() {
                let name = directory.join(child.file_name());
                if is_staged(child.file_name().as_ref()) {
                    continue;
                }
                if is_new {
                    self.note(ChangeKind::Create, &name);
                    if child.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
                        self.note(ChangeKind::Write, &name);
                    }
                }
                if child.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(name);
                }
            }
        }
        Ok(())
    }

    /// Never blocks.
    pub fn receive(&mut self, read: impl Fn(&mut [u8]) -> io::Result<usize>) {
        receive_into(&mut self.received, read);
    }

    /// Takes in all that has happened until now.
    pub fn catch_up(&mut self) -> Result<()> {
        let mut received = mem::take(&mut self.received);
        receive_into(&mut received, |buffer| Ok(rustix::io::read(&self.inotify, buffer)?));
        let mut rest = &received[..];
        self.user.clone().act(|| {
            while let Some(event) = Event::parse(&mut rest) {
                self.apply(&event);
            }
            Ok(())
        })
    }

    fn apply(&mut self, event: &Event<'_>) {
        if event.flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            return self.note(ChangeKind::Overflow, "".as_ref());
        }
        let Some(directory) = self.directories.get(&event.descriptor) else { return };
        let name = directory.join(event.name);
        if event.flags.intersects(ReadFlags::IGNORED | ReadFlags::DELETE_SELF | ReadFlags::MOVE_SELF) {
            self.is_root_gone |= directory.as_os_str().is_empty();
            self.directories.remove(&event.descriptor);
            return;
        }
        let Some(&(_, kind)) = KINDS.iter().find(|(flag, _)| event.flags.contains(*flag)) else { return };
        if is_staged(event.name) {
            self.upload_cookie = (kind == ChangeKind::Rename).then_some(event.cookie).or(self.upload_cookie);
            return;
        }
        // A directory's own events also come from its parent, with its name.
        if event.name.as_os_str().is_empty() {
            return;
        }
        self.note(kind, &name);
        if event.flags.contains(ReadFlags::MOVED_TO) && self.upload_cookie == Some(event.cookie) {
            // These happened while the file had a name that is not reported.
            self.note(ChangeKind::Attributes, &name);
            self.note(ChangeKind::Write, &name);
        }
        let is_covered = self.recursive && event.flags.contains(ReadFlags::ISDIR);
        if is_covered && kind == ChangeKind::Rename {
            for (descriptor, _) in self.directories.extract_if(|_, directory| directory.starts_with(&name)) {
                let _ = inotify::remove_watch(&self.inotify, descriptor);
            }
        } else if is_covered && kind == ChangeKind::Create && self.add(name, true).is_err() {
            self.note(ChangeKind::Overflow, "".as_ref());
        }
    }

    fn note(&mut self, kind: ChangeKind, name: &Path) {
        let (kind, name) =
            if self.unread.len() < MAX_CHANGES { (kind, name) } else { (ChangeKind::Overflow, "".as_ref()) };
        let change = Change { kind, name: name.to_string_lossy().into_owned() };
        if self.unread.last() != Some(&change) {
            self.unread.push(change);
        }
    }

    /// The changes since the read before. Once they are all read, a directory that is gone is an error.
    pub fn take(&mut self, ticket: Ticket) -> Result<Vec<Change>> {
        if let Some((_, changes)) = self.last_read.as_ref().filter(|(last, _)| *last == ticket) {
            return Ok(changes.clone());
        }
        self.catch_up()?;
        let changes = mem::take(&mut self.unread);
        if !changes.is_empty() {
            self.last_read = Some((ticket, changes.clone()));
        } else if self.is_root_gone {
            let message = format!("{}: the watched directory was removed or moved", self.root.display());
            return Err(Failure::new(FailureKind::NotFound, message).because(Cause::FileNotFound));
        }
        Ok(changes)
    }
}

fn receive_into(received: &mut Vec<u8>, read: impl Fn(&mut [u8]) -> io::Result<usize>) {
    let mut buffer = [0; READ_BYTES];
    while received.len() < MAX_RECEIVED_BYTES
        && let Ok(count @ 1..) = read(&mut buffer)
    {
        received.extend_from_slice(&buffer[..count]);
    }
}

fn is_staged(name: &Path) -> bool {
    name.as_os_str().as_bytes().starts_with(STAGING_PREFIX.as_bytes())
}
