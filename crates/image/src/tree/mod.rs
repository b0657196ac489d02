//! A file system in memory, whose file data stays on disk.
//!
//! Paths are resolved as in a chroot: `..` and symbolic links stop at the root. Nothing is ever
//! freed, so [`Limits`] count all that was added, replaced entries too, and so bound the memory.

mod changes;
mod pack;
mod spool;
#[cfg(test)]
mod tests;
mod unpack;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

pub(crate) use changes::Changes;
pub(crate) use spool::{BLOCK, Extent, Spool};
pub(crate) use unpack::decompressed;

use self::changes::Baseline;
use crate::{Error, Result};

const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4095;
const MAX_DEPTH: usize = 256;
const MAX_SYMLINKS_FOLLOWED: usize = 40;
/// All names and link targets of one image together.
const MAX_TEXT_BYTES: usize = 64 << 20;

/// The most that the layers of one image may hold, all together.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of all files once they are unpacked.
    pub bytes: u64,
    pub files: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 20 << 30, files: 1_000_000 }
    }
}

impl Limits {
    /// For reading what is stored, which may have been allowed more than new images are.
    pub(crate) const NONE: Self = Self { bytes: u64::MAX, files: usize::MAX };

    pub(crate) fn check_bytes(&self, bytes: u64) -> Result<()> {
        if bytes > self.bytes {
            return Err(Error::TooLarge(format!("larger than the size limit of {} MiB", self.bytes >> 20)));
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct InodeId(u32);

impl InodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) const ROOT: InodeId = InodeId(0);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attributes {
    /// Permission bits, without the file type.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub seconds: u64,
    pub nanoseconds: u32,
}

impl Attributes {
    pub fn of_root(mode: u16) -> Self {
        Self { mode, ..Self::default() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub inode: InodeId,
    /// The last layer that wrote at or below this name: a whiteout spares its own layer.
    layer: u32,
}

#[derive(Clone)]
pub(crate) enum Content {
    Directory(BTreeMap<Box<[u8]>, Link>),
    File(Extent),
    Symlink(Box<[u8]>),
    /// A device or FIFO. `kind` holds the type bits of `st_mode`; `device` is as Linux encodes it.
    Special {
        kind: u16,
        device: u32,
    },
}

#[derive(Clone)]
pub(crate) struct Inode {
    pub attributes: Attributes,
    pub content: Content,
}

impl Inode {
    pub fn directory(attributes: Attributes) -> Self {
        Self { attributes, content: Content::Directory(BTreeMap::new()) }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.content, Content::Directory(_))
    }
}

/// How much of its [`Limits`] a tree has used.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    files: usize,
    bytes: u64,
    text_bytes: usize,
}

pub(crate) struct Tree {
    inodes: Vec<Inode>,
    baseline: Baseline,
    spool: Spool,
    limits: Limits,
    layer: u32,
    files: usize,
    bytes: u64,
    text_bytes: usize,
}

impl Tree {
    /// An empty tree that keeps new data in `file`.
    pub fn new(file: File, limits: Limits) -> Self {
        let inodes = vec![Inode::directory(Attributes::of_root(0o755))];
        Self {
            inodes,
            baseline: Baseline::default(),
            spool: Spool::new(file),
            limits,
            layer: 0,
            files: 0,
            bytes: 0,
            text_bytes: 0,
        }
    }

    pub fn usage(&self) -> Usage {
        Usage { files: self.files, bytes: self.bytes, text_bytes: self.text_bytes }
    }

    /// Makes a new tree share its limits with those that came before it.
    pub fn after(self, Usage { files, bytes, text_bytes }: Usage) -> Self {
        Self { files, bytes, text_bytes, ..self }
    }

    pub fn inode(&self, id: InodeId) -> &Inode {
        &self.inodes[id.index()]
    }

    pub fn set_attributes(&mut self, id: InodeId, attributes: Attributes) {
        self.keep_original(id);
        self.inodes[id.index()].attributes = attributes;
    }

    pub fn parts(&mut self) -> (&[Inode], &mut Spool) {
        (&self.inodes, &mut self.spool)
    }

    pub fn child(&self, directory: InodeId, name: &[u8]) -> Option<InodeId> {
        match &self.inode(directory).content {
            Content::Directory(entries) => entries.get(name).map(|link| link.inode),
            _ => None,
        }
    }

    /// In the order of their names. None, for what is not a directory.
    pub fn children(&self, directory: InodeId) -> impl Iterator<Item = (&[u8], InodeId)> {
        let entries = match &self.inode(directory).content {
            Content::Directory(entries) => Some(entries),
            _ => None,
        };
        entries.into_iter().flatten().map(|(name, link)| (&name[..], link.inode))
    }

    /// How many entries were ever added.
    pub fn len(&self) -> usize {
        self.files
    }

    pub fn is_directory(&self, path: &[u8]) -> bool {
        self.find(path).is_some_and(|id| self.inode(id).is_directory())
    }

    /// The data of the regular file at `path`.
    pub fn file(&self, path: &[u8]) -> Option<Extent> {
        match &self.inode(self.find(path)?).content {
            Content::File(extent) => Some(extent.clone()),
            _ => None,
        }
    }

    fn entries_mut(&mut self, directory: InodeId) -> Option<&mut BTreeMap<Box<[u8]>, Link>> {
        self.keep_original(directory);
        match &mut self.inodes[directory.index()].content {
            Content::Directory(entries) => Some(entries),
            _ => None,
        }
    }

    /// What `path` names, following a symbolic link at its end too.
    pub fn find(&self, path: &[u8]) -> Option<InodeId> {
        self.resolve(path).ok()?.iter().try_fold(ROOT, |directory, name| self.child(directory, name))
    }

    /// The names that lead from the root to `path`, with no link among them. They need not exist.
    fn resolve(&self, path: &[u8]) -> Result<Vec<Box<[u8]>>> {
        let mut pending: Vec<&[u8]> = components(path).rev().collect();
        let mut walked: Vec<(&[u8], Option<InodeId>)> = Vec::new();
        let mut followed = 0;
        while let Some(name) = pending.pop() {
            if name == b".." {
                walked.pop();
                continue;
            }
            let found = walked.last().map_or(Some(ROOT), |last| last.1).and_then(|parent| self.child(parent, name));
            match found.map(|id| &self.inode(id).content) {
                Some(Content::Symlink(_)) if followed == MAX_SYMLINKS_FOLLOWED => {
                    return Err(Error::Invalid("too many levels of symbolic links".into()));
                }
                Some(Content::Symlink(target)) => {
                    followed += 1;
                    if target.starts_with(b"/") {
                        walked.clear();
                    }
                    pending.extend(components(target).rev());
                }
                _ if walked.len() == MAX_DEPTH => {
                    return Err(Error::TooLarge(format!("deeper than the limit of {MAX_DEPTH} directories")));
                }
                _ => walked.push((name, found)),
            }
        }
        Ok(walked.into_iter().map(|(name, _)| name.into()).collect())
    }

    /// As `mkdir -p`, giving `attributes` to the directories that it makes.
    pub fn make_directories(&mut self, path: &[u8], attributes: Attributes) -> Result<InodeId> {
        let mut directory = ROOT;
        for name in self.resolve(path)? {
            directory = match self.child(directory, &name) {
                Some(found) if self.inode(found).is_directory() => self.touch(directory, &name, found),
                Some(_) => return Err(Error::Invalid(format!("{} is not a directory", shown(&name)))),
                None => self.add(directory, &name, Inode::directory(attributes))?,
            };
        }
        Ok(directory)
    }

    fn touch(&mut self, directory: InodeId, name: &[u8], inode: InodeId) -> InodeId {
        let layer = self.layer;
        if let Some(link) = self.entries_mut(directory).and_then(|entries| entries.get_mut(name)) {
            link.layer = layer;
        }
        inode
    }

    /// Replaces what has that name, except that a directory over a directory keeps its entries.
    pub fn add(&mut self, directory: InodeId, name: &[u8], inode: Inode) -> Result<InodeId> {
        if let Some(existing) = self.child(directory, name)
            && inode.is_directory()
            && self.inode(existing).is_directory()
        {
            self.count(0)?;
            self.set_attributes(existing, inode.attributes);
            return Ok(self.touch(directory, name, existing));
        }
        match &inode.content {
            Content::File(extent) => self.count_bytes(extent.size)?,
            Content::Symlink(target) if target.is_empty() || target.len() > MAX_PATH_BYTES || target.contains(&0) => {
                return Err(Error::Invalid("a symbolic link has no valid target".into()));
            }
            Content::Symlink(target) => self.text_bytes += target.len(),
            _ => {}
        }
        let id = InodeId(self.inodes.len() as u32);
        self.link(directory, name, id)?;
        self.inodes.push(inode);
        Ok(id)
    }

    /// Gives a file one more name.
    pub fn link(&mut self, directory: InodeId, name: &[u8], inode: InodeId) -> Result<()> {
        if name.len() > MAX_NAME_BYTES || name.contains(&0) {
            return Err(Error::Invalid(format!("a name is longer than {MAX_NAME_BYTES} bytes or holds a NUL")));
        }
        self.count(name.len())?;
        let layer = self.layer;
        if let Some(entries) = self.entries_mut(directory) {
            entries.insert(name.into(), Link { inode, layer });
        }
        Ok(())
    }

    pub fn remove(&mut self, directory: InodeId, name: &[u8]) {
        if let Some(entries) = self.entries_mut(directory) {
            entries.remove(name);
        }
    }

    /// Keeps `size` bytes of `reader`, for a file that is about to be added.
    pub fn keep(&mut self, reader: impl Read, size: u64) -> Result<Content> {
        self.bytes_with(size)?;
        self.spool.append(reader, size).map(Content::File)
    }

    /// Counts data against the limit that is no new file's.
    pub fn count_bytes(&mut self, size: u64) -> Result<()> {
        self.bytes = self.bytes_with(size)?;
        Ok(())
    }

    fn bytes_with(&self, size: u64) -> Result<u64> {
        let total = self.bytes.saturating_add(size.div_ceil(BLOCK).saturating_mul(BLOCK));
        self.limits.check_bytes(total).map(|()| total)
    }

    fn count(&mut self, text_bytes: usize) -> Result<()> {
        self.files += 1;
        self.text_bytes += text_bytes;
        if self.files > self.limits.files {
            return Err(Error::TooLarge(format!("more than the limit of {} files", self.limits.files)));
        }
        if self.text_bytes > MAX_TEXT_BYTES {
            return Err(Error::TooLarge(format!("more than the limit of {} MiB of names", MAX_TEXT_BYTES >> 20)));
        }
        Ok(())
    }
}

fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty() && *name != b".")
}

/// The names of `path` from the root, with `..` taken by its spelling alone.
pub(crate) fn clean(path: &[u8]) -> Vec<&[u8]> {
    let mut names = Vec::new();
    for name in components(path) {
        if name == b".." {
            names.pop();
        } else {
            names.push(name);
        }
    }
    names
}

/// The directory and last name of a cleaned `path`; `None` for the root.
pub(crate) fn split(path: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut names = clean(path);
    let name = names.pop()?;
    Some((names.join(&b'/'), name))
}

/// A path from outside, cut and quoted for a message.
pub(crate) fn shown(path: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&path[..path.len().min(MAX_NAME_BYTES)]))
}
