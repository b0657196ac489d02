//! `COPY` and `ADD`: copies from one tree into another. No guest is involved.

use std::collections::HashMap;
use std::sync::Arc;

use super::mode::Mode;
use super::request::Placement;
use crate::digest::{Key, sha256};
use crate::error::Context;
use crate::tree::{Attributes, Content, Inode, InodeId, ROOT, Tree, split};
use crate::{Error, Result};

const MAX_ACCOUNT_FILE_BYTES: u64 = 4 << 20;

/// A file, or a directory whose contents are copied.
pub(super) struct Item {
    pub tree: Arc<Tree>,
    pub name: Vec<u8>,
    pub inode: InodeId,
    /// Otherwise its files become root's.
    pub keeps_owners: bool,
}

pub(super) struct FileCopy {
    pub items: Vec<Item>,
    pub placement: Placement,
}

impl Item {
    /// Adds all about its files to `key`, except their times.
    pub fn hash(&self, key: Key) -> Result<Key> {
        self.hash_entry(key, &self.name, self.inode)
    }

    fn hash_entry(&self, key: Key, name: &[u8], id: InodeId) -> Result<Key> {
        let Inode { attributes, content } = self.tree.inode(id);
        let owner = self.keeps_owners.then_some((attributes.uid, attributes.gid));
        let key = key.with(name).with_json(&(attributes.mode, owner));
        Ok(match content {
            Content::File(data) => key.with("file").with(sha256(data.clone()).context("reading a file to copy")?),
            Content::Symlink(target) => key.with("link").with(target),
            Content::Special { kind, device } => key.with_json(&(kind, device)),
            Content::Directory(entries) => {
                let key = key.with_json(&entries.len());
                self.tree.children(id).try_fold(key, |key, (name, child)| self.hash_entry(key, name, child))?
            }
        })
    }
}

impl FileCopy {
    pub fn hash(&self) -> Result<String> {
        let key = Key::default().with_json(&self.placement);
        self.items.iter().try_fold(key, |key, item| item.hash(key)).map(Key::finish)
    }

    pub fn apply(&self, target: &mut Tree) -> Result<()> {
        let Placement { destination, is_directory, chown, chmod } = &self.placement;
        let destination = destination.as_bytes();
        let owner = chown.as_deref().map(|chown| find_owner(target, chown)).transpose()?;
        let (uid, gid) = owner.unwrap_or_default();
        let new_directory = Attributes { uid, gid, ..Attributes::of_root(0o755) };
        for item in &self.items {
            let owner = owner.or((!item.keeps_owners).then_some((0, 0)));
            let mut copier = Copier { source: &item.tree, target, owner, mode: chmod.as_ref(), copies: HashMap::new() };
            let into_directory = *is_directory || self.items.len() > 1 || copier.target.is_directory(destination);
            if item.tree.inode(item.inode).is_directory() {
                let is_new = copier.target.find(destination).is_none();
                let directory = copier.target.make_directories(destination, new_directory)?;
                if is_new && item.inode != ROOT {
                    copier.target.set_attributes(directory, copier.attributes(item.inode));
                }
                copier.copy_contents(item.inode, destination)?;
            } else {
                let (parent, name) =
                    split(destination).filter(|_| !into_directory).unwrap_or((destination.to_vec(), &item.name));
                let directory = copier.target.make_directories(&parent, new_directory)?;
                copier.copy_file(item.inode, directory, name)?;
            }
        }
        Ok(())
    }
}

struct Copier<'a> {
    source: &'a Tree,
    target: &'a mut Tree,
    owner: Option<(u32, u32)>,
    mode: Option<&'a Mode>,
    /// Keeps hard links.
    copies: HashMap<InodeId, InodeId>,
}

impl Copier<'_> {
    fn attributes(&self, id: InodeId) -> Attributes {
        let inode = self.source.inode(id);
        let original = inode.attributes;
        let (uid, gid) = self.owner.unwrap_or((original.uid, original.gid));
        let mode = self.mode.map_or(original.mode, |mode| mode.apply(original.mode, inode.is_directory()));
        Attributes { uid, gid, mode, ..original }
    }

    /// Goes by path, so that a directory merges through a link such as `/bin` instead of replacing it.
    fn copy_contents(&mut self, from: InodeId, path: &[u8]) -> Result<()> {
        let (source, attributes) = (self.source, self.attributes(from));
        let directory = self.target.make_directories(path, attributes)?;
        for (name, child) in source.children(from) {
            if source.inode(child).is_directory() {
                self.copy_contents(child, &[path, b"/", name].concat())?;
            } else {
                self.copy_file(child, directory, name)?;
            }
        }
        Ok(())
    }

    fn copy_file(&mut self, id: InodeId, directory: InodeId, name: &[u8]) -> Result<()> {
        if let Some(&copy) = self.copies.get(&id) {
            return self.target.link(directory, name, copy);
        }
        let inode = Inode { attributes: self.attributes(id), content: self.source.inode(id).content.clone() };
        self.copies.insert(id, self.target.add(directory, name, inode)?);
        Ok(())
    }
}

/// Resolves `USER[:GROUP]` against the image's own account files.
pub(super) fn find_owner(tree: &Tree, owner: &str) -> Result<(u32, u32)> {
    let numbers = |file: &str, name: &str| {
        let bytes = tree.file(file.as_bytes()).map(|data| data.read_whole(MAX_ACCOUNT_FILE_BYTES)).transpose()?;
        let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
        let entry = text.lines().find(|line| line.split(':').next() == Some(name)).unwrap_or_default();
        let mut fields = entry.split(':').skip(2).map(|field| field.parse::<u32>().ok());
        match (name.parse().ok().or(fields.next().flatten()), fields.next().flatten()) {
            (Some(id), group) => Ok((id, group.unwrap_or(id))),
            (None, _) if name == "root" => Ok((0, 0)),
            (None, _) => Err(Error::Invalid(format!("{name:?} is not in the image's {file}"))),
        }
    };
    match owner.split_once(':') {
        Some((user, group)) => Ok((numbers("/etc/passwd", user)?.0, numbers("/etc/group", group)?.0)),
        None => numbers("/etc/passwd", owner),
    }
}
