//! `COPY` and `ADD`: copies from one tree into another. No guest is involved.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use sandlot_build_context::ignore::glob;

use crate::digest::{Key, sha256};
use crate::error::Context;
use crate::tree::{Attributes, Content, Extent, Inode, InodeId, ROOT, Tree, Usage, clean, decompressed, shown, split};
use crate::{Error, Result, Scope, Store};

const MAX_ACCOUNT_FILE_BYTES: u64 = 4 << 20;
const TAR_MAGIC_OFFSET: usize = 257;
/// The archives and here-documents of one build, each of which keeps a file open.
const MAX_HELD: usize = 256;

/// A build's unpacked archives and here-documents. All are held until it ends, so they share one image's limits.
#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    count: usize,
    usage: Usage,
}

/// A `COPY` or `ADD` with its variables expanded.
pub(super) struct Request {
    pub source: Arc<Tree>,
    /// Files from a stage or image keep their owners; those from a user's machine become root's.
    pub keeps_owners: bool,
    pub paths: Vec<String>,
    /// Names and texts of here-documents.
    pub documents: Vec<(String, String)>,
    pub placement: Placement,
    pub unpacks: bool,
    /// Where unpacked archives and here-documents are kept meanwhile.
    pub store: Store,
    pub scope: Scope,
}

#[derive(serde::Serialize)]
pub(super) struct Placement {
    /// An absolute path.
    pub destination: String,
    /// It was written as a directory. The serialized name is part of stored cache keys and image ids.
    #[serde(rename = "is_folder")]
    pub is_directory: bool,
    pub chown: Option<String>,
    pub chmod: Option<u16>,
}

/// A file, or a directory whose contents are copied.
struct Item {
    tree: Arc<Tree>,
    name: Vec<u8>,
    inode: InodeId,
    keeps_owners: bool,
}

pub(super) struct FileCopy {
    items: Vec<Item>,
    placement: Placement,
}

impl Request {
    /// Finds the sources, and hashes all that they would put in the image except times.
    pub fn select(self, held: &mut Held) -> Result<(FileCopy, String)> {
        let mut items = Vec::new();
        for path in &self.paths {
            let found = matches(&self.source, path)?;
            if found.is_empty() && !is_pattern(path.as_bytes()) {
                return Err(Error::Invalid(format!("{path:?} does not exist, or .dockerignore excludes it")));
            }
            for (name, inode) in found {
                items.push(match &self.source.inode(inode).content {
                    Content::File(data) if self.unpacks && is_archive(data.clone())? => {
                        self.unpacked(&name, data, held)?
                    }
                    _ => Item { tree: Arc::clone(&self.source), name, inode, keeps_owners: self.keeps_owners },
                });
            }
        }
        for (name, text) in &self.documents {
            let mut tree = self.new_tree(held)?;
            let content = tree.keep(text.as_bytes(), text.len() as u64)?;
            let inode = tree.add(ROOT, name.as_bytes(), Inode { attributes: Attributes::of_root(0o644), content })?;
            held.usage = tree.usage();
            items.push(Item { tree: Arc::new(tree), name: name.clone().into(), inode, keeps_owners: false });
        }
        let key = Key::default().with_json(&self.placement);
        let key = items.iter().try_fold(key, |key, item| item.hash(key, &item.name, item.inode))?;
        Ok((FileCopy { items, placement: self.placement }, key.finish()))
    }

    fn new_tree(&self, held: &mut Held) -> Result<Tree> {
        if held.count == MAX_HELD {
            return Err(Error::TooLarge(format!("more than the limit of {MAX_HELD} archives and here-documents")));
        }
        held.count += 1;
        Ok(self.store.loose_tree(&self.scope)?.after(held.usage))
    }

    fn unpacked(&self, name: &[u8], archive: &Extent, held: &mut Held) -> Result<Item> {
        let mut tree = self.new_tree(held)?;
        tree.add_archive(archive.clone()).map_err(|error| error.about(shown(name)))?;
        held.usage = tree.usage();
        Ok(Item { tree: Arc::new(tree), name: Vec::new(), inode: ROOT, keeps_owners: true })
    }
}

fn is_pattern(text: &[u8]) -> bool {
    text.iter().any(|byte| b"*?[".contains(byte))
}

/// What a path with wildcards names, with the last name of each.
fn matches(tree: &Tree, pattern: &str) -> Result<Vec<(Vec<u8>, InodeId)>> {
    let mut paths = vec![Vec::new()];
    for part in clean(pattern.as_bytes()) {
        let matcher = is_pattern(part).then(|| glob(&String::from_utf8_lossy(part))).transpose()?;
        let mut longer = Vec::new();
        for (path, directory) in paths.iter().filter_map(|path: &Vec<u8>| Some((path, tree.find(path)?))) {
            let fits = |name: &&[u8]| matcher.as_ref().map_or(*name == part, |it| it.is_match(OsStr::from_bytes(name)));
            let names = tree.children(directory).map(|(name, _)| name).filter(fits);
            longer.extend(names.map(|name| [path, &b"/"[..], name].concat()));
            // Links that lead back up would multiply the matches at each wildcard.
            if longer.len() > tree.len() {
                return Err(Error::TooLarge(format!("{pattern:?} matches the same files over and over")));
            }
        }
        paths = longer;
    }
    let named = |path: &Vec<u8>| Some((split(path).map_or(Vec::new(), |(_, name)| name.to_vec()), tree.find(path)?));
    Ok(paths.iter().filter_map(named).collect())
}

fn is_archive(data: Extent) -> Result<bool> {
    let mut header = [0; TAR_MAGIC_OFFSET + 5];
    Ok(decompressed(data)?.read_exact(&mut header).is_ok() && header.ends_with(b"ustar"))
}

impl Item {
    fn hash(&self, key: Key, name: &[u8], id: InodeId) -> Result<Key> {
        let Inode { attributes, content } = self.tree.inode(id);
        let owner = self.keeps_owners.then_some((attributes.uid, attributes.gid));
        let key = key.with(name).with_json(&(attributes.mode, owner));
        Ok(match content {
            Content::File(data) => key.with("file").with(sha256(data.clone()).context("reading a file to copy")?),
            Content::Symlink(target) => key.with("link").with(target),
            Content::Special { kind, device } => key.with_json(&(kind, device)),
            Content::Directory(entries) => {
                let key = key.with_json(&entries.len());
                self.tree.children(id).try_fold(key, |key, (name, child)| self.hash(key, name, child))?
            }
        })
    }
}

impl FileCopy {
    pub fn apply(&self, target: &mut Tree) -> Result<()> {
        let Placement { destination, is_directory, chown, chmod } = &self.placement;
        let destination = destination.as_bytes();
        let owner = chown.as_deref().map(|chown| find_owner(target, chown)).transpose()?;
        let (uid, gid) = owner.unwrap_or_default();
        let new_directory = Attributes { uid, gid, ..Attributes::of_root(0o755) };
        for item in &self.items {
            let owner = owner.or((!item.keeps_owners).then_some((0, 0)));
            let mut copier = Copier { source: &item.tree, target, owner, mode: *chmod, copies: HashMap::new() };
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
    mode: Option<u16>,
    /// Keeps hard links.
    copies: HashMap<InodeId, InodeId>,
}

impl Copier<'_> {
    fn attributes(&self, id: InodeId) -> Attributes {
        let original = self.source.inode(id).attributes;
        let (uid, gid) = self.owner.unwrap_or((original.uid, original.gid));
        Attributes { uid, gid, mode: self.mode.unwrap_or(original.mode), ..original }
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
