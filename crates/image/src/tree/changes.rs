//! How a tree differs from what it was, in the form that an overlay file system stacks.
//!
//! A removed name becomes a whiteout. No directory is marked opaque, since that takes an extended attribute, which
//! gVisor cannot read: one that was emptied gets a whiteout for each name. A file that gains or loses a name is repeated
//! with all its names, because no hard link can span two layers.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Attributes, Content, Inode, InodeId, Link, ROOT, Tree};

/// What a tree was at [`Tree::set_baseline`].
#[derive(Default)]
pub(super) struct Baseline {
    /// How many inodes it had. Only directories change in place.
    inodes: usize,
    /// Those that may have changed since, as they were.
    directories: HashMap<InodeId, Inode>,
}

pub(crate) struct Changes {
    /// A tree of their own, the root first. Inodes that nothing links to are files that were added and removed again.
    pub inodes: Vec<Inode>,
    /// How many names are written or removed, those inside a removed directory too.
    pub names: usize,
    /// The size of the files that a layer below holds too.
    pub repeated_bytes: u64,
}

impl Inode {
    fn whiteout() -> Self {
        Self { attributes: Attributes::default(), content: Content::Special { kind: libc::S_IFCHR as u16, device: 0 } }
    }

    pub fn is_whiteout(&self) -> bool {
        matches!(self.content, Content::Special { kind, device: 0 } if kind == libc::S_IFCHR as u16)
    }

    fn entries(&self) -> impl Iterator<Item = (&[u8], InodeId)> {
        let entries = if let Content::Directory(entries) = &self.content { Some(entries) } else { None };
        entries.into_iter().flatten().map(|(name, link)| (&name[..], link.inode))
    }

    fn entry(&self, name: &[u8]) -> Option<InodeId> {
        if let Content::Directory(entries) = &self.content { entries.get(name).map(|link| link.inode) } else { None }
    }
}

impl Changes {
    pub fn find(&self, names: &[&[u8]]) -> Option<&Inode> {
        names.iter().try_fold(&self.inodes[ROOT.index()], |inode, name| Some(&self.inodes[inode.entry(name)?.index()]))
    }
}

impl Tree {
    pub fn set_baseline(&mut self) {
        self.baseline = Baseline { inodes: self.inodes.len(), directories: HashMap::new() };
    }

    /// To be called before a directory changes.
    pub(super) fn keep_original(&mut self, id: InodeId) {
        if id.index() < self.baseline.inodes {
            self.baseline.directories.entry(id).or_insert_with(|| self.inodes[id.index()].clone());
        }
    }

    fn original(&self, id: InodeId) -> &Inode {
        self.baseline.directories.get(&id).unwrap_or(self.inode(id))
    }

    /// Since the baseline, which must have been set. With no change, they are the root alone and count no names.
    pub fn changes(&self) -> Changes {
        let mut comparison = Comparison::new(self, HashSet::new());
        if self.baseline.directories.is_empty() {
            return comparison.changes;
        }
        comparison.compare_roots();
        // A file's other names may have been passed before the one that changed.
        if comparison.relinked.iter().any(|id| id.index() < self.baseline.inodes) {
            comparison = Comparison::new(self, comparison.relinked);
            comparison.compare_roots();
        }
        let Comparison { mut changes, copies, .. } = comparison;
        for id in copies.keys().filter(|id| id.index() < self.baseline.inodes) {
            if let Content::File(data) = &self.inode(*id).content {
                changes.repeated_bytes += data.size;
            }
        }
        let added = (self.baseline.inodes..self.inodes.len()).map(|index| InodeId(index as u32));
        let hidden = added.filter(|id| !copies.contains_key(id)).map(|id| self.inode(id));
        changes.inodes.extend(hidden.filter(|inode| !inode.is_directory()).cloned());
        changes
    }
}

struct Comparison<'a> {
    tree: &'a Tree,
    /// Files that have gained or lost a name.
    relinked: HashSet<InodeId>,
    /// The place of each of the tree's files in the changes.
    copies: HashMap<InodeId, InodeId>,
    changes: Changes,
}

impl<'a> Comparison<'a> {
    fn new(tree: &'a Tree, relinked: HashSet<InodeId>) -> Self {
        let changes =
            Changes { inodes: vec![Inode::directory(tree.inode(ROOT).attributes)], names: 0, repeated_bytes: 0 };
        Self { tree, relinked, copies: HashMap::new(), changes }
    }

    fn compare_roots(&mut self) {
        if let Some(root) = self.compare(Some(ROOT), ROOT) {
            self.changes.inodes[ROOT.index()] = root;
            self.changes.names += 1;
        }
    }

    /// The directory as the layer needs it, or `None` if nothing in or below it has changed.
    fn compare(&mut self, old: Option<InodeId>, new: InodeId) -> Option<Inode> {
        let tree = self.tree;
        let (before, after) = (old.map(|id| tree.original(id)), tree.inode(new));
        let is_untouched = before.is_some_and(|before| std::ptr::eq(before, after));
        let mut entries = BTreeMap::new();
        for (name, id) in before.filter(|_| !is_untouched).into_iter().flat_map(Inode::entries) {
            if after.entry(name).is_none() {
                self.note_removal(Some(id));
                entries.insert(name.into(), Link { inode: self.push(Inode::whiteout()), layer: 0 });
            }
        }
        for (name, id) in after.entries() {
            let was = if is_untouched { Some(id) } else { before.and_then(|before| before.entry(name)) };
            if let Some(inode) = self.compare_entry(was, id) {
                self.changes.names += 1;
                entries.insert(name.into(), Link { inode, layer: 0 });
            }
        }
        let has_changed = !entries.is_empty() || before.is_none_or(|before| before.attributes != after.attributes);
        has_changed.then_some(Inode { attributes: after.attributes, content: Content::Directory(entries) })
    }

    fn compare_entry(&mut self, was: Option<InodeId>, id: InodeId) -> Option<InodeId> {
        let inode = self.tree.inode(id);
        if inode.is_directory() {
            let old = was.filter(|&was| self.tree.inode(was).is_directory());
            self.note_removal(was.filter(|_| old.is_none()));
            return self.compare(old, id).map(|directory| self.push(directory));
        }
        if was != Some(id) {
            self.note_removal(was);
            self.relinked.insert(id);
        } else if !self.relinked.contains(&id) {
            return None;
        }
        let copy = self.copies.get(&id).copied().unwrap_or_else(|| self.push(inode.clone()));
        self.copies.insert(id, copy);
        Some(copy)
    }

    fn note_removal(&mut self, top: Option<InodeId>) {
        let mut pending = Vec::from_iter(top);
        while let Some(id) = pending.pop() {
            self.changes.names += 1;
            match self.tree.original(id) {
                directory if directory.is_directory() => pending.extend(directory.entries().map(|(_, id)| id)),
                _ => drop(self.relinked.insert(id)),
            }
        }
    }

    fn push(&mut self, inode: Inode) -> InodeId {
        self.changes.inodes.push(inode);
        InodeId(self.changes.inodes.len() as u32 - 1)
    }
}
