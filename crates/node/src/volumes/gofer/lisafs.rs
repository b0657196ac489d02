//! Answers the requests of LISAFS, gVisor's file protocol. Its source describes them in `pkg/lisafs/message.go`.
//!
//! The guest's kernel gets the host's descriptor of each regular file that it opens, and reads, writes and maps
//! that by itself. It never gets one of a directory.

use std::fs::{File, Metadata};
use std::io::{ErrorKind, Result};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};
use rustix::fs::{FallocateFlags, FileType, OFlags, StatxFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::descriptors::{Descriptor, Descriptors, Named, Names, Place, TOP};
use crate::message::{Reply, Request, errno_of};
use crate::volumes::tree::{Changes, Found, NewFile, ROOT, Rights, Tree, UNCHANGED, inode_at, is_stale, unnamed_file};

const ERROR: u16 = 0;
const MOUNT: u16 = 1;
pub const CHANNEL: u16 = 2;
const STAT: u16 = 3;
const SET_STAT: u16 = 4;
const WALK: u16 = 5;
const WALK_STAT: u16 = 6;
const OPEN: u16 = 7;
const CREATE: u16 = 8;
const CLOSE: u16 = 9;
const SYNC: u16 = 10;
const WRITE: u16 = 11;
const READ: u16 = 12;
const MKDIR: u16 = 13;
const MKNOD: u16 = 14;
const SYMLINK: u16 = 15;
const LINK: u16 = 16;
const STATFS: u16 = 17;
const ALLOCATE: u16 = 18;
const READ_LINK: u16 = 19;
const UNLINK: u16 = 22;
const RENAME: u16 = 23;
const LIST: u16 = 24;
const BIND: u16 = 29;
const RENAME_WITH_FLAGS: u16 = 33;
/// All from [`MOUNT`] to [`READ_LINK`] are served too.
const ALSO_SERVED: [u16; 5] = [UNLINK, RENAME, LIST, BIND, RENAME_WITH_FLAGS];

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// As many as the longest path has.
const MAX_WALK_NAMES: u16 = 2048;
const MAX_LIST_BYTES: usize = 64 << 10;
const WALKED: u8 = 0;
const MISSING: u8 = 1;

pub struct Answer {
    pub kind: u16,
    pub reply: Reply,
    pub descriptors: Vec<OwnedFd>,
}

impl Answer {
    pub fn of(kind: u16, fill: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        let mut answer = Self { kind, reply: Reply::default(), descriptors: Vec::new() };
        match fill(&mut answer) {
            Ok(()) => answer,
            Err(error) => {
                Self { kind: ERROR, reply: Reply(errno_of(&error).to_le_bytes().into()), descriptors: Vec::new() }
            }
        }
    }
}

#[derive(Default)]
pub struct Server {
    /// Each with its id.
    volumes: RwLock<Vec<(String, Arc<Tree>)>>,
    descriptors: Mutex<Descriptors>,
    /// Until the first [`WALK_STAT`], which begins each use of a path and is no part of a restore.
    is_restoring: AtomicBool,
    /// Keeps what [`Self::remake`] made until the guest has opened it again.
    remade: Mutex<Vec<File>>,
}

/// Where a walk has got to. Nothing is found at [`TOP`], nor where the file is gone.
struct Position {
    place: Place,
    found: Option<Found>,
}

impl Server {
    pub fn attach(&self, id: String, tree: Tree) {
        self.volumes.write().push((id, Arc::new(tree)));
    }

    pub fn begin_restore(&self, names: Names) {
        self.descriptors.lock().names.extend(names);
        self.is_restoring.store(true, Ordering::SeqCst);
    }

    pub fn names(&self) -> Names {
        let mut descriptors = self.descriptors.lock();
        descriptors.forget_unheld_names();
        descriptors.names.clone().into_iter().collect()
    }

    /// The size of the files that the guest has deleted and still has open.
    pub fn deleted_bytes(&self) -> u64 {
        let files = self.descriptors.lock().open_unlinked().into_values();
        files.filter_map(|file| file.metadata().ok()).filter(|file| file.nlink() == 0).map(|file| file.len()).sum()
    }

    pub fn answer(&self, kind: u16, request: Request<'_>) -> Answer {
        Answer::of(kind, |answer| self.perform(kind, request, answer))
    }

    fn tree(&self, place: Place) -> Result<Arc<Tree>> {
        let index = (place.volume as usize).checked_sub(1).ok_or(Errno::PERM)?;
        Ok(self.volumes.read().get(index).ok_or(Errno::BADF)?.1.clone())
    }

    fn descriptor(&self, request: &mut Request<'_>) -> Result<Descriptor> {
        Ok(self.descriptors.lock().get(request.u64()?)?.clone())
    }

    /// The file of the request's next descriptor.
    fn file(&self, request: &mut Request<'_>) -> Result<(Place, Arc<Tree>, Found)> {
        let place = self.descriptor(request)?.place;
        let tree = self.tree(place)?;
        let found = tree.find(place.inode)?;
        Ok((place, tree, found))
    }

    fn position(&self, place: Place) -> Result<Position> {
        match (place != TOP).then(|| self.tree(place)?.find(place.inode)).transpose() {
            Err(error) if is_stale(&error) => Ok(Position { place, found: None }),
            found => Ok(Position { place, found: found? }),
        }
    }

    /// `None` if there is no such entry.
    fn step(&self, from: &Position, name: &[u8]) -> Result<Option<Position>> {
        if from.place == TOP {
            let index = self.volumes.read().iter().position(|(id, _)| id.as_bytes() == name);
            return index.map(|index| self.position(Place { volume: index as u32 + 1, inode: ROOT })).transpose();
        }
        match from.found.as_ref().filter(|dir| dir.metadata.is_dir()).map(|dir| dir.child(name)).transpose() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => Ok(found?.map(|found| from.place.beside(found))),
        }
    }

    /// A step of a restore, which must not fail. It finds the file that the guest had, under whatever name that has
    /// now. In place of a deleted directory it takes the new one of that name. Any other file that is gone stays gone,
    /// and each use of it fails with `ESTALE`.
    fn step_again(&self, from: &Position, name: &[u8]) -> Result<Position> {
        let Some(named) = self.descriptors.lock().names.get(&(from.place, name.to_vec())).copied() else {
            return Ok(self.step(from, name)?.unwrap_or(from.place.gone()));
        };
        let old = self.position(Place { inode: named.inode, ..from.place })?;
        if named.is_directory && old.found.as_ref().is_none_or(|dir| dir.metadata.nlink() == 0) {
            return Ok(self.step(from, name)?.filter(Position::is_directory).unwrap_or(old));
        }
        Ok(old)
    }

    /// A restore makes again each file and directory that the guest had deleted while it was open, opens it, and
    /// deletes it. These get no name in the volume, where other sandboxes would see it or the directory may be gone.
    fn remake(&self, dir: Place, name: &[u8], is_directory: bool, rights: Rights) -> Result<Position> {
        let name = (dir, name.to_vec());
        // The guest then makes up another.
        if self.descriptors.lock().names.contains_key(&name) {
            return Err(Errno::EXIST.into());
        }
        if is_directory {
            self.descriptors.lock().names.insert(name, Named { inode: dir.gone().place.inode, is_directory: false });
            return Ok(dir.gone());
        }
        let tree = self.tree(dir)?;
        let made = tree.give_rights(Found::new(unnamed_file(tree.root())?)?, rights)?;
        self.remade.lock().push(made.file.try_clone()?);
        Ok(dir.beside(made))
    }

    /// Gives the guest a descriptor of an entry of `dir`.
    fn hand_out(&self, reply: &mut Reply, dir: Place, name: &[u8], entry: &Position) -> Result<()> {
        let mut descriptors = self.descriptors.lock();
        reply.u64(descriptors.add(entry.place, None)?);
        if dir != TOP && entry.found.is_some() {
            let named = Named { inode: entry.place.inode, is_directory: entry.is_directory() };
            descriptors.names.insert((dir, name.to_vec()), named);
        }
        entry.write_stat(reply);
        Ok(())
    }

    fn perform(&self, kind: u16, mut request: Request<'_>, answer: &mut Answer) -> Result<()> {
        let (request, reply) = (&mut request, &mut answer.reply);
        match kind {
            MOUNT => {
                self.hand_out(reply, TOP, b"", &self.position(TOP)?)?;
                let served: Vec<_> = (ERROR..=READ_LINK).chain(ALSO_SERVED).collect();
                reply.u32(MAX_MESSAGE_BYTES as u32).u16(served.len() as u16);
                served.into_iter().fold(reply, Reply::u16);
            }
            STAT => match self.descriptor(request)? {
                Descriptor { place, file: Some(file), .. } => write_stat(reply, place, Some(&file.metadata()?)),
                Descriptor { place, .. } => self.position(place)?.write_stat(reply),
            },
            SET_STAT => {
                let (_, tree, found) = self.file(request)?;
                tree.change(found, &changes(request)?)?;
                reply.zeros(8);
            }
            WALK => self.walk(request, reply)?,
            WALK_STAT => self.walk_stat(request, reply)?,
            OPEN => {
                let at = self.position(self.descriptor(request)?.place)?;
                self.open(&at, request.u32()?, answer)?;
            }
            CREATE | MKDIR | MKNOD | SYMLINK => self.make(kind, request, answer)?,
            CLOSE => {
                for _ in 0..request.u16()? {
                    // Dropped outside the lock, since the last close of a deleted file frees its blocks.
                    let _closed = self.descriptors.lock().remove(request.u64()?);
                }
            }
            SYNC => {
                for _ in 0..request.u16()? {
                    self.descriptor(request)?.file.map_or(Ok(()), |file| file.sync_all())?;
                }
            }
            // The guest asks only if it has no descriptor of the host's, and so only for a file that is gone.
            READ | WRITE => return Err(Errno::STALE.into()),
            LINK => {
                let ((place, _, dir), (.., target)) = (self.file(request)?, self.file(request)?);
                let name = request.counted()?;
                self.hand_out(reply, place, name, &place.beside(dir.link(name, &target)?))?;
            }
            STATFS => {
                let space = rustix::fs::fstatvfs(self.tree(self.descriptor(request)?.place)?.root())?;
                reply.u64(libc::EXT4_SUPER_MAGIC as u64).u64(space.f_bsize).u64(space.f_blocks).u64(space.f_bfree);
                reply.u64(space.f_bavail).u64(space.f_files).u64(space.f_ffree).u64(space.f_namemax);
            }
            ALLOCATE => {
                let file = self.descriptor(request)?.file.ok_or(Errno::BADF)?;
                let mode = FallocateFlags::from_bits_retain(request.u64()? as u32);
                rustix::fs::fallocate(&file, mode, request.u64()?, request.u64()?)?;
            }
            READ_LINK => {
                reply.counted(&self.file(request)?.2.read_link()?);
            }
            UNLINK => {
                let (place, flags, name) = (self.descriptor(request)?.place, request.u32()?, request.counted()?);
                if !self.is_restoring.load(Ordering::SeqCst) {
                    self.tree(place)?.find(place.inode)?.unlink(name, flags != 0)?;
                }
                self.descriptors.lock().unlink(&(place, name.to_vec()));
            }
            RENAME | RENAME_WITH_FLAGS => self.rename(kind, request)?,
            LIST => self.list(request, reply)?,
            // After this answer, the guest keeps the socket by itself.
            BIND => return Err(Errno::PERM.into()),
            _ => return Err(Errno::OPNOTSUPP.into()),
        }
        Ok(())
    }

    fn begin_walk<'a>(&self, request: &mut Request<'a>) -> Result<(Position, Vec<&'a [u8]>)> {
        let start = self.position(self.descriptor(request)?.place)?;
        let count = Some(request.u16()?).filter(|count| *count <= MAX_WALK_NAMES).ok_or(Errno::NAMETOOLONG)?;
        Ok((start, (0..count).map(|_| request.counted()).collect::<Result<_>>()?))
    }

    fn walk(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        let ((mut at, names), mut entries, mut count) = (self.begin_walk(request)?, Reply::default(), 0);
        let is_restoring = self.is_restoring.load(Ordering::SeqCst);
        if !is_restoring {
            self.descriptors.lock().limit_names();
        }
        for name in &names {
            let next = if is_restoring { self.step_again(&at, name).map(Some) } else { self.step(&at, name) };
            // The guest asks again from where this stops, and so learns of an error there.
            let Some(next) = next.or_else(|error| if count == 0 { Err(error) } else { Ok(None) })? else { break };
            self.hand_out(&mut entries, at.place, name, &next)?;
            (at, count) = (next, count + 1);
        }
        reply.bytes(&[if count == names.len() { WALKED } else { MISSING }]).u16(count as u16).bytes(&entries.0);
        Ok(())
    }

    fn walk_stat(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        if self.is_restoring.swap(false, Ordering::SeqCst) {
            self.remade.lock().clear();
        }
        let ((mut at, names), mut stats, mut count) = (self.begin_walk(request)?, Reply::default(), 0);
        for name in names {
            // An empty name stands for the start itself.
            if !name.is_empty() {
                let Some(next) = self.step(&at, name)? else { break };
                at = next;
            }
            at.write_stat(&mut stats);
            count += 1;
        }
        reply.u16(count).bytes(&stats.0);
        Ok(())
    }

    fn open(&self, at: &Position, flags: u32, answer: &mut Answer) -> Result<()> {
        let file = match &at.found {
            Some(found) => Some(self.tree(at.place)?.open(found, OFlags::from_bits_retain(flags))?),
            None if at.place == TOP || self.is_restoring.load(Ordering::SeqCst) => None,
            None => return Err(Errno::STALE.into()),
        };
        if let Some(file) = file.as_ref().filter(|_| !at.is_directory()) {
            answer.descriptors.push(file.try_clone()?.into());
        }
        answer.reply.u64(self.descriptors.lock().add(at.place, file)?);
        Ok(())
    }

    fn make(&self, kind: u16, request: &mut Request<'_>, answer: &mut Answer) -> Result<()> {
        let (place, uid, gid) = (self.descriptor(request)?.place, request.u32()?, request.u32()?);
        let mode = if kind == SYMLINK { 0 } else { u32::from(request.u64()? as u16) };
        let flags = if kind == CREATE { request.u32()? } else { 0 };
        if kind == MKNOD {
            let _device = request.u64()?;
            // After this answer, the guest keeps a pipe by itself.
            if FileType::from_raw_mode(mode) != FileType::RegularFile {
                return Err(Errno::PERM.into());
            }
        }
        let name = request.counted()?;
        let new = match kind {
            SYMLINK => NewFile::Symlink(request.counted()?),
            MKDIR => NewFile::Directory,
            _ => NewFile::Node(FileType::RegularFile),
        };
        let (tree, rights) = (self.tree(place)?, Rights { mode, uid, gid });
        let made = if self.is_restoring.load(Ordering::SeqCst) {
            self.remake(place, name, kind == MKDIR, rights)?
        } else {
            self.descriptors.lock().limit_names();
            place.beside(tree.make(&tree.find(place.inode)?, name, new, rights)?)
        };
        self.hand_out(&mut answer.reply, place, name, &made)?;
        if kind == CREATE { self.open(&made, flags, answer) } else { Ok(()) }
    }

    fn rename(&self, kind: u16, request: &mut Request<'_>) -> Result<()> {
        let ((from, _, from_dir), (to, _, to_dir)) = (self.file(request)?, self.file(request)?);
        let (name, new_name) = (request.counted()?, request.counted()?);
        let flags = if kind == RENAME_WITH_FLAGS { request.u32()? } else { 0 };
        from_dir.rename(name, &to_dir, new_name, flags)?;
        let (old, new, mut descriptors) = ((from, name.to_vec()), (to, new_name.to_vec()), self.descriptors.lock());
        if flags != libc::RENAME_EXCHANGE {
            descriptors.unlink(&new);
        }
        let names = &mut descriptors.names;
        let (moved, exchanged) = (names.remove(&old), names.remove(&new));
        names.extend(moved.map(|moved| (new, moved)));
        names.extend(exchanged.map(|exchanged| (old, exchanged)));
        Ok(())
    }

    fn list(&self, request: &mut Request<'_>, reply: &mut Reply) -> Result<()> {
        // A negative count asks to begin again.
        let (number, rewinds) = (request.u64()?, request.u32()?.cast_signed() < 0);
        let Descriptor { place, offset, .. } = self.descriptors.lock().get(number)?.clone();
        let (mut offset, mut entries, mut count) = (if rewinds { 0 } else { offset }, Reply::default(), 0);
        // The guest needs no listing of the top, and a directory that is gone is empty.
        if let Some(dir) = self.position(place)?.found.filter(|dir| dir.metadata.nlink() > 0) {
            self.tree(place)?.list(&dir, offset, |listed| {
                offset = listed.next;
                if !listed.is_dot()
                    && let Ok(inode) = inode_at(&dir.file, listed.name)
                {
                    entries.u64(inode).u32(place.volume).u32(0).u64(offset);
                    entries.bytes(&[listed.type_number()]).counted(listed.name);
                    count += 1;
                }
                entries.0.len() < MAX_LIST_BYTES
            })?;
        }
        self.descriptors.lock().get(number)?.offset = offset;
        reply.u16(count).bytes(&entries.0);
        Ok(())
    }
}

impl Place {
    /// Another file of the same volume.
    fn beside(self, found: Found) -> Position {
        Position { place: Self { inode: found.inode, ..self }, found: Some(found) }
    }

    /// A file of the same volume that no longer exists.
    fn gone(self) -> Position {
        Position { place: Self { inode: 0, ..self }, found: None }
    }
}

impl Position {
    fn is_directory(&self) -> bool {
        self.found.as_ref().is_some_and(|found| found.metadata.is_dir())
    }

    fn write_stat(&self, reply: &mut Reply) {
        write_stat(reply, self.place, self.found.as_ref().map(|found| &found.metadata));
    }
}

/// As Linux's `struct statx`, up to the device. The inode's number includes its generation, or the guest would take a
/// new file for a deleted one that had the same number.
fn write_stat(reply: &mut Reply, place: Place, metadata: Option<&Metadata>) {
    match metadata {
        Some(file) => {
            reply.u32(StatxFlags::BASIC_STATS.bits()).u32(file.blksize() as u32).zeros(8).u32(file.nlink() as u32);
            reply.u32(file.uid()).u32(file.gid()).u32(file.mode()).u64(place.inode).u64(file.len()).u64(file.blocks());
            reply.zeros(8).u64(file.atime() as u64).u64(file.atime_nsec() as u64).zeros(16);
            reply.u64(file.ctime() as u64).u64(file.ctime_nsec() as u64);
            reply.u64(file.mtime() as u64).u64(file.mtime_nsec() as u64);
        }
        None => {
            // Of a file that is gone, the guest keeps what it knew.
            let known = if place == TOP { StatxFlags::BASIC_STATS } else { StatxFlags::INO };
            reply.u32(known.bits()).zeros(12).u32(2).zeros(8).u32(libc::S_IFDIR | 0o700).u64(place.inode).zeros(88);
        }
    }
    reply.zeros(12).u32(place.volume);
}

fn changes(request: &mut Request<'_>) -> Result<Changes> {
    let (mask, mode) = (StatxFlags::from_bits_retain(request.u32()?), request.u32()?);
    let (uid, gid, size) = (request.u32()?, request.u32()?, request.u64()?);
    let mut time = |field| -> Result<Timespec> {
        let time = Timespec { tv_sec: request.u64()?.cast_signed(), tv_nsec: request.u64()?.cast_signed() };
        Ok(if mask.contains(field) { time } else { UNCHANGED })
    };
    Ok(Changes {
        times: Timestamps { last_access: time(StatxFlags::ATIME)?, last_modification: time(StatxFlags::MTIME)? },
        mode: mask.contains(StatxFlags::MODE).then_some(mode),
        uid: mask.contains(StatxFlags::UID).then_some(uid),
        gid: mask.contains(StatxFlags::GID).then_some(gid),
        size: mask.contains(StatxFlags::SIZE).then_some(size),
    })
}
