//! Serves a volume to a VM. Its agent passes on the requests of Linux's FUSE, one at a time.
//!
//! A request names its file by an [`Inode`], so any daemon can answer it, after any restore. The agent sends its
//! request again when a connection dies. Most can be done twice; the others go through the [`Journal`].

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Result};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, FileType, OFlags, Timespec, Timestamps};
use rustix::io::Errno;
use sandlot_protocol::volumes::{MAX_DATA_BYTES, MAX_MESSAGE_BYTES};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::journal::Journal;
use super::tree::{Changes, Found, Inode, NewFile, ROOT, Rights, Tree, UNCHANGED};
use crate::guest::{self, Guest, Tunnel};
use crate::message::{FUSE_HEADER_BYTES as HEADER_BYTES, Reply, Request};

const LOOKUP: u32 = 1;
const GETATTR: u32 = 3;
const SETATTR: u32 = 4;
const READLINK: u32 = 5;
const SYMLINK: u32 = 6;
const MKNOD: u32 = 8;
const MKDIR: u32 = 9;
const UNLINK: u32 = 10;
const RMDIR: u32 = 11;
const RENAME: u32 = 12;
const LINK: u32 = 13;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const STATFS: u32 = 17;
const RELEASE: u32 = 18;
const FSYNC: u32 = 20;
const INIT: u32 = 26;
const OPENDIR: u32 = 27;
const READDIR: u32 = 28;
const FSYNCDIR: u32 = 30;
const CREATE: u32 = 35;
const FALLOCATE: u32 = 43;
const RENAME2: u32 = 45;
/// Done twice, these would fail the second time.
const ONCE_ONLY: [u32; 9] = [SYMLINK, MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK, CREATE, RENAME2];

const FUSE_ROOT: u64 = 1;
const VERSION: (u32, u32) = (7, 31);
/// `FUSE_BIG_WRITES` and `FUSE_MAX_PAGES`.
const FEATURES: u32 = 1 << 5 | 1 << 22;
/// How long the guest trusts attributes, and a directory's name. It looks a file's name up at each use, and gets the
/// attributes with it, so it sees a closed file at once.
const CACHE_SECONDS: u64 = 1;
/// The open files that stay usable after they are deleted. Each takes one of the daemon's descriptors.
const MAX_HELD: usize = 256;
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

pub struct Session {
    tree: Arc<Tree>,
    /// Each with how often the guest has it open.
    held: HashMap<Inode, (File, u64)>,
    journal: Journal,
}

impl Session {
    pub fn new(tree: Arc<Tree>, journal: &Path) -> Result<Self> {
        Ok(Self { tree, held: HashMap::new(), journal: Journal::open(journal)? })
    }

    /// Returns when the guest is gone.
    pub async fn serve(self, guest: Guest, volume: String) {
        let session = Arc::new(Mutex::new(self));
        loop {
            match guest.volume_requests(&volume).await {
                Ok(connection) => drop(answer_all(&session, connection).await),
                Err(guest::Error::Node(crate::Error::NotRunning | crate::Error::Ended(_))) => return,
                Err(error) => tracing::debug!(%error, volume, "no connection for a volume"),
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    fn answer(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        let mut request = Request(message);
        let (operation, unique) = (request.u32()?, request.u64()?);
        if !ONCE_ONLY.contains(&operation) {
            return Ok(self.reply_to(operation, unique, request));
        }
        if let Some(reply) = self.journal.begin(message)? {
            return Ok(reply);
        }
        let reply = self.reply_to(operation, unique, request);
        self.journal.end(&reply).map(|()| reply)
    }

    fn reply_to(&mut self, operation: u32, unique: u64, request: Request<'_>) -> Vec<u8> {
        let mut reply = Reply(vec![0; HEADER_BYTES]);
        let outcome = self.perform(operation, request, &mut reply);
        reply.finish_fuse(unique, outcome);
        reply.0
    }

    fn find(&self, node: u64) -> Result<Found> {
        self.tree.find(if node <= FUSE_ROOT { ROOT } else { node })
    }

    fn perform(&mut self, operation: u32, mut request: Request<'_>, reply: &mut Reply) -> Result<()> {
        let (node, uid, gid, _pid_and_padding) = (request.u64()?, request.u32()?, request.u32()?, request.u64()?);
        if operation == RELEASE {
            self.release(node);
            return Ok(());
        }
        let (tree, journal, found) = (&self.tree, &self.journal, self.find(node)?);
        let make = |name, new, mode| {
            tree.give_rights_in(&found, journal.make_private(tree, &found, name, new)?, Rights { mode, uid, gid })
        };
        match operation {
            INIT => {
                reply.u32(VERSION.0).u32(VERSION.1).u32(MAX_DATA_BYTES as u32).u32(FEATURES).zeros(4);
                reply.u32(MAX_DATA_BYTES as u32).u32(1).u16((MAX_DATA_BYTES >> 12) as u16).zeros(34);
            }
            LOOKUP => entry(reply, &found.child(request.terminated()?)?),
            GETATTR => attributes(reply.u64(CACHE_SECONDS).zeros(8), &found),
            SETATTR => attributes(reply.u64(CACHE_SECONDS).zeros(8), &tree.change(found, &changes(request)?)?),
            READLINK => reply.0.extend(found.read_link()?),
            SYMLINK => {
                let (name, target) = (request.terminated()?, request.terminated()?);
                entry(reply, &make(name, NewFile::Symlink(target), 0)?);
            }
            MKNOD => {
                let (mode, _, name) = (request.u32()?, request.bytes(12)?, request.terminated()?);
                entry(reply, &make(name, NewFile::Node(FileType::from_raw_mode(mode)), mode)?);
            }
            MKDIR => {
                let (mode, _, name) = (request.u32()?, request.u32()?, request.terminated()?);
                entry(reply, &make(name, NewFile::Directory, mode)?);
            }
            CREATE => {
                let (flags, mode, _, name) = (request.u32()?, request.u32()?, request.u64()?, request.terminated()?);
                let is_exclusive = OFlags::from_bits_retain(flags).contains(OFlags::EXCL);
                let made = match make(name, NewFile::Node(FileType::RegularFile), mode) {
                    // Another sandbox was first. This makes the guest look again, and open that file.
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !is_exclusive => Err(Errno::STALE)?,
                    made => made?,
                };
                entry(reply, &made);
                self.hold(made, reply);
            }
            UNLINK | RMDIR => journal.unlink(&found, request.terminated()?, operation == RMDIR)?,
            RENAME | RENAME2 => {
                let to = self.find(request.u64()?)?;
                let flags = if operation == RENAME2 { request.u64()? as u32 } else { 0 };
                journal.rename(&found, request.terminated()?, &to, request.terminated()?, flags)?;
            }
            LINK => {
                let target = self.find(request.u64()?)?;
                entry(reply, &journal.link(&found, request.terminated()?, &target)?);
            }
            OPEN => {
                // A read-only volume refuses here, and not at the first write.
                tree.open(&found, OFlags::from_bits_retain(request.u32()?) & OFlags::RWMODE)?;
                self.hold(found, reply);
            }
            READ => {
                let (offset, size) = extent(&mut request)?;
                let read =
                    tree.open(&found, OFlags::RDONLY)?.read_at(&mut reply.zeros(size).0[HEADER_BYTES..], offset)?;
                reply.0.truncate(HEADER_BYTES + read);
            }
            WRITE => {
                let ((offset, size), _) = (extent(&mut request)?, request.bytes(20)?);
                let written = tree.open(&found, OFlags::WRONLY)?.write_at(request.bytes(size)?, offset)?;
                reply.u32(written as u32).zeros(4);
            }
            // Left unanswered, this would let the guest keep its listings.
            OPENDIR => reply.0.extend([0; 16]),
            READDIR => {
                let (offset, size) = extent(&mut request)?;
                tree.list(&found, offset, |listed| {
                    let (length, padded) = (listed.name.len(), listed.name.len().next_multiple_of(8));
                    let fits = reply.0.len() + 24 + padded <= HEADER_BYTES + size;
                    if fits {
                        reply.u64(listed.number).u64(listed.next).u32(length as u32).u32(listed.type_number().into());
                        reply.bytes(listed.name).zeros(padded - length);
                    }
                    fits
                })?;
            }
            FSYNC | FSYNCDIR => tree.open(&found, OFlags::RDONLY)?.sync_all()?,
            FALLOCATE => {
                let (_, offset, length, mode) = (request.u64()?, request.u64()?, request.u64()?, request.u32()?);
                let file = tree.open(&found, OFlags::WRONLY)?;
                rustix::fs::fallocate(file, FallocateFlags::from_bits_retain(mode), offset, length)?;
            }
            STATFS => {
                let space = rustix::fs::fstatvfs(tree.root())?;
                reply.u64(space.f_blocks).u64(space.f_bfree).u64(space.f_bavail).u64(space.f_files).u64(space.f_ffree);
                reply.u32(space.f_bsize as u32).u32(space.f_namemax as u32).u32(space.f_frsize as u32).zeros(28);
            }
            // The guest then does without, and does not ask again: it keeps locks by itself, for one.
            _ => return Err(Errno::NOSYS.into()),
        }
        Ok(())
    }

    /// Also writes the reply to an open, which asks the guest to drop what it has cached of the file.
    fn hold(&mut self, found: Found, reply: &mut Reply) {
        if self.held.len() < MAX_HELD || self.held.contains_key(&found.inode) {
            self.held.entry(found.inode).or_insert((found.file, 0)).1 += 1;
        }
        reply.zeros(16);
    }

    fn release(&mut self, inode: Inode) {
        match self.held.get_mut(&inode) {
            Some((_, count @ 2..)) => *count -= 1,
            _ => drop(self.held.remove(&inode)),
        }
    }
}

async fn answer_all(session: &Arc<Mutex<Session>>, mut connection: Tunnel) -> Result<()> {
    loop {
        // The length counts itself.
        let length = (connection.read_u32_le().await? as usize).checked_sub(4);
        let mut message = vec![0; length.filter(|length| *length <= MAX_MESSAGE_BYTES).ok_or(Errno::MSGSIZE)?];
        connection.read_exact(&mut message).await?;
        let session = session.clone();
        let reply = tokio::task::spawn_blocking(move || session.lock().answer(&message)).await??;
        connection.write_all(&reply).await?;
    }
}

/// The offset and size of a read or a write.
fn extent(request: &mut Request<'_>) -> Result<(u64, usize)> {
    let (_handle, offset, size) = (request.u64()?, request.u64()?, request.u32()?);
    Ok((offset, MAX_DATA_BYTES.min(size as usize)))
}

fn changes(mut request: Request<'_>) -> Result<Changes> {
    let (valid, _, size, _) = (request.u32()?, request.bytes(12)?, request.u64()?, request.u64()?);
    let (accessed, modified, _) = (request.u64()?, request.u64()?, request.u64()?);
    let (accessed_nanos, modified_nanos, _) = (request.u32()?, request.u32()?, request.u32()?);
    let (mode, _, uid, gid) = (request.u32()?, request.u32()?, request.u32()?, request.u32()?);
    // The bits are Linux's `FATTR_` constants.
    let has = |bit: u32| valid & 1 << bit != 0;
    let time = |is_set, is_now, seconds: u64, nanos: u32| match (is_set, is_now) {
        (false, _) => UNCHANGED,
        (true, true) => Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW },
        (true, false) => Timespec { tv_sec: seconds.cast_signed(), tv_nsec: nanos.into() },
    };
    Ok(Changes {
        mode: has(0).then_some(mode),
        uid: has(1).then_some(uid),
        gid: has(2).then_some(gid),
        size: has(3).then_some(size),
        times: Timestamps {
            last_access: time(has(4), has(7), accessed, accessed_nanos),
            last_modification: time(has(5), has(8), modified, modified_nanos),
        },
    })
}

fn entry(reply: &mut Reply, found: &Found) {
    let name_seconds = if found.metadata.is_dir() { CACHE_SECONDS } else { 0 };
    attributes(reply.u64(found.inode).u64(0).u64(name_seconds).u64(CACHE_SECONDS).zeros(8), found);
}

fn attributes(reply: &mut Reply, Found { metadata: file, .. }: &Found) {
    reply.u64(file.ino()).u64(file.len()).u64(file.blocks());
    reply.u64(file.atime() as u64).u64(file.mtime() as u64).u64(file.ctime() as u64);
    reply.u32(file.atime_nsec() as u32).u32(file.mtime_nsec() as u32).u32(file.ctime_nsec() as u32);
    reply.u32(file.mode()).u32(file.nlink() as u32).u32(file.uid()).u32(file.gid()).zeros(12);
}
