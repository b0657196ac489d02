//! Finds the files that a `COPY` or `ADD` takes.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_build_context::ignore::{Ignore, glob};
use url::Url;

use super::copy::Item;
use super::request::{Request, is_pattern};
use crate::pull::UrlFile;
use crate::tree::{Attributes, Content, Extent, Inode, InodeId, ROOT, Tree, Usage, clean, decompressed, shown};
use crate::{Error, Result, Scope, Store};

const TAR_MAGIC_OFFSET: usize = 257;
/// The archives, downloads, here-documents and filtered copies of one build, each of which keeps a file open.
const MAX_HELD: usize = 256;
/// The name of a download whose URL has none, as in BuildKit.
const UNNAMED: &str = "__unnamed__";

/// Serves one build.
#[derive(Clone)]
pub(super) struct Selector {
    store: Store,
    scope: Scope,
    held: Arc<Mutex<Held>>,
}

/// The trees that were made for a build. All are held until it ends, so they share one image's limits.
#[derive(Default)]
struct Held {
    count: usize,
    usage: Usage,
}

/// The names that lead from the root to a file.
type Names = Vec<Vec<u8>>;

impl Selector {
    pub fn new(store: &Store, scope: &Scope) -> Self {
        Self { store: store.clone(), scope: scope.clone(), held: Arc::default() }
    }

    /// All but the request's URLs. Files from a stage or image keep their owners; those from a user's machine do not.
    pub fn select(&self, request: &Request, source: &Arc<Tree>, keeps_owners: bool) -> Result<Vec<Item>> {
        request.check_paths(source)?;
        let mut items = Vec::new();
        if request.keeps_parents {
            items.push(self.with_parents(request, source, keeps_owners)?);
        }
        for path in request.paths.iter().filter(|_| !request.keeps_parents) {
            for (mut names, inode) in matches(source, path, false)? {
                let item =
                    Item { tree: Arc::clone(source), name: names.pop().unwrap_or_default(), inode, keeps_owners };
                items.extend(self.prepare(item, request)?);
            }
        }
        for (name, text) in &request.documents {
            items.push(
                self.file(name, Attributes::of_root(0o644), |tree| tree.keep(text.as_bytes(), text.len() as u64))?,
            );
        }
        Ok(items)
    }

    pub fn downloaded(&self, url: &Url, file: UrlFile, unpacks: bool) -> Result<Item> {
        let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
        let name = path.rsplit('/').find(|name| !name.is_empty());
        let name = name.filter(|name| !matches!(*name, "." | "..") && !name.contains('\0')).unwrap_or(UNNAMED);
        if unpacks && is_archive(file.data.clone())? {
            return self.unpacked(name.as_bytes(), &file.data);
        }
        let attributes = Attributes { seconds: file.modified, ..Attributes::of_root(0o600) };
        self.file(name, attributes, |_| Ok(Content::File(file.data)))
    }

    /// Filters or unpacks a source. `None` if it is excluded itself.
    fn prepare(&self, item: Item, request: &Request) -> Result<Option<Item>> {
        match (&item.tree.inode(item.inode).content, request.excluded.as_ref()) {
            (Content::Directory(_), excluded @ Some(_)) => {
                let (tree, inode) = self.new_tree(|tree| {
                    let top =
                        if item.inode == ROOT { ROOT } else { tree.make_directories(b"top", Attributes::default())? };
                    tree.set_attributes(top, item.tree.inode(item.inode).attributes);
                    Filter::new(&item.tree, tree, excluded).copy_contents(item.inode, top, Path::new("")).map(|()| top)
                })?;
                Ok(Some(Item { tree, inode, ..item }))
            }
            (_, Some(excluded)) if excluded.excludes(as_path(&item.name)) => Ok(None),
            (Content::File(data), _) if request.unpacks_paths && is_archive(data.clone())? => {
                self.unpacked(&item.name, data).map(Some)
            }
            _ => Ok(Some(item)),
        }
    }

    /// One tree that has each match at its own path, or at the part of that after `/./`.
    fn with_parents(&self, request: &Request, source: &Tree, keeps_owners: bool) -> Result<Item> {
        let (tree, ()) = self.new_tree(|tree| {
            let mut filter = Filter::new(source, tree, request.excluded.as_ref());
            for path in &request.paths {
                let dropped = path.split_once("/./").map_or(0, |(before, _)| clean(before.as_bytes()).len());
                for (names, inode) in matches(source, path, true)? {
                    filter.copy_with_parents(&names, dropped.min(names.len()), inode)?;
                }
            }
            Ok(())
        })?;
        Ok(Item { tree, name: Vec::new(), inode: ROOT, keeps_owners })
    }

    fn file(
        &self,
        name: &str,
        attributes: Attributes,
        content: impl FnOnce(&mut Tree) -> Result<Content>,
    ) -> Result<Item> {
        let (tree, inode) = self.new_tree(|tree| {
            let content = content(tree)?;
            tree.add(ROOT, name.as_bytes(), Inode { attributes, content })
        })?;
        Ok(Item { tree, name: name.into(), inode, keeps_owners: false })
    }

    fn unpacked(&self, name: &[u8], archive: &Extent) -> Result<Item> {
        let unpacked = self.new_tree(|tree| tree.add_archive(archive.clone()));
        let (tree, ()) = unpacked.map_err(|error| error.about(shown(name)))?;
        Ok(Item { tree, name: Vec::new(), inode: ROOT, keeps_owners: true })
    }

    fn new_tree<T>(&self, fill: impl FnOnce(&mut Tree) -> Result<T>) -> Result<(Arc<Tree>, T)> {
        let mut held = self.held.lock();
        if held.count == MAX_HELD {
            let what = "archives, downloads, here-documents and filtered sources";
            return Err(Error::TooLarge(format!("more than the limit of {MAX_HELD} {what}")));
        }
        let mut tree = self.store.loose_tree(&self.scope)?.after(held.usage);
        let filled = fill(&mut tree)?;
        *held = Held { count: held.count + 1, usage: tree.usage() };
        Ok((Arc::new(tree), filled))
    }
}

/// Copies from one tree to another what `--exclude` leaves. Paths are those that the patterns are matched with.
struct Filter<'a> {
    source: &'a Tree,
    target: &'a mut Tree,
    excluded: Option<&'a Ignore>,
    /// Keeps hard links.
    copies: HashMap<InodeId, InodeId>,
}

impl<'a> Filter<'a> {
    fn new(source: &'a Tree, target: &'a mut Tree, excluded: Option<&'a Ignore>) -> Self {
        Self { source, target, excluded, copies: HashMap::new() }
    }

    fn excludes(&self, path: &Path) -> bool {
        self.excluded.is_some_and(|excluded| excluded.excludes(path))
    }

    fn copy_with_parents(&mut self, names: &Names, dropped: usize, id: InodeId) -> Result<()> {
        let path = names[dropped..].join(&b'/');
        let Some(name) = names[dropped..].last() else { return self.copy_contents(id, ROOT, Path::new("")) };
        if self.excludes(as_path(&path)) && !self.source.inode(id).is_directory() {
            return Ok(());
        }
        let mut directory = ROOT;
        for count in dropped + 1..names.len() {
            let original = self.source.find(&names[..count].join(&b'/')).unwrap_or(ROOT);
            let attributes = self.source.inode(original).attributes;
            directory = self.target.make_directories(&names[dropped..count].join(&b'/'), attributes)?;
        }
        self.copy(id, directory, name, as_path(&path))
    }

    fn copy_contents(&mut self, from: InodeId, to: InodeId, path: &Path) -> Result<()> {
        let source = self.source;
        source.children(from).try_for_each(|(name, child)| self.copy(child, to, name, &path.join(as_path(name))))
    }

    fn copy(&mut self, id: InodeId, directory: InodeId, name: &[u8], path: &Path) -> Result<()> {
        let (inode, is_excluded) = (self.source.inode(id), self.excludes(path));
        if is_excluded && !(inode.is_directory() && self.excluded.is_some_and(Ignore::has_exceptions)) {
            return Ok(());
        }
        if inode.is_directory() {
            let copy = self.target.add(directory, name, Inode::directory(inode.attributes))?;
            self.copy_contents(id, copy, path)?;
            if is_excluded && self.target.children(copy).next().is_none() {
                self.target.remove(directory, name);
            }
        } else if let Some(&copy) = self.copies.get(&id) {
            self.target.link(directory, name, copy)?;
        } else {
            self.copies.insert(id, self.target.add(directory, name, inode.clone())?);
        }
        Ok(())
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// What a path with wildcards names. With `recursive`, `**` stands for any number of directories.
fn matches(tree: &Tree, pattern: &str, recursive: bool) -> Result<Vec<(Names, InodeId)>> {
    let found = |names: Names| tree.find(&names.join(&b'/')).map(|id| (names, id));
    let longer = |names: &Names, name: &[u8]| [names.clone(), vec![name.to_vec()]].concat();
    let mut paths = BTreeSet::from([Names::new()]);
    let mut parts = clean(pattern.as_bytes());
    // A directory is copied with all that is below it anyway.
    parts.pop_if(|last| recursive && *last == b"**");
    for part in parts {
        let matcher = is_pattern(part).then(|| glob(&String::from_utf8_lossy(part))).transpose()?;
        let fits = |name: &[u8]| matcher.as_ref().map_or(name == part, |it| it.is_match(as_path(name)));
        let mut pending: Vec<_> = std::mem::take(&mut paths).into_iter().filter_map(found).collect();
        while let Some((names, directory)) = pending.pop() {
            let children = tree.children(directory);
            if !(recursive && part == b"**") {
                paths.extend(children.filter(|(name, _)| fits(name)).map(|(name, _)| longer(&names, name)));
            } else if paths.insert(names.clone()) {
                let directories = children.filter(|(_, child)| tree.inode(*child).is_directory());
                pending.extend(directories.map(|(name, child)| (longer(&names, name), child)));
            }
            // Links that lead back up would multiply the matches at each wildcard.
            if paths.len() > tree.len() + 1 {
                return Err(Error::TooLarge(format!("{pattern:?} matches the same files over and over")));
            }
        }
    }
    Ok(paths.into_iter().filter_map(found).collect())
}

fn is_archive(data: Extent) -> Result<bool> {
    let mut header = [0; TAR_MAGIC_OFFSET + 5];
    Ok(decompressed(data)?.read_exact(&mut header).is_ok() && header.ends_with(b"ustar"))
}
