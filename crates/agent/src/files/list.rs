//! A bounded listing, breadth first, so that what is cut is the deepest part.

use std::collections::VecDeque;
use std::fs::{self, FileType, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandlot_protocol::files::{Entry, EntryKind, Listing, MAX_ENTRIES};

use crate::error::{About, Result};
use crate::users::Names;

/// Names, targets and metadata together.
const MAX_TEXT_BYTES: usize = 1 << 20;

pub fn list(root: &Path, recursive: bool, limit: u32) -> Result<Listing> {
    let mut listing = Listing::default();
    let owners = Owners::read();
    let mut text_bytes = 0;
    let mut directories = VecDeque::from([PathBuf::new()]);
    'walk: while let Some(directory) = directories.pop_front() {
        let children = match fs::read_dir(root.join(&directory)) {
            // A directory further down that the user may not read is listed, without its contents.
            Err(_) if !directory.as_os_str().is_empty() => continue,
            children => children.about(root.display())?,
        };
        for child in children.map_while(std::result::Result::ok) {
            let name = directory.join(child.file_name());
            // It may have been removed meanwhile.
            let Ok(metadata) = child.metadata() else { continue };
            let entry = describe(&child.path(), &name, &metadata, &owners);
            text_bytes += entry.name.len() + entry.target.as_ref().map_or(0, String::len);
            text_bytes += entry.metadata.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
            if listing.entries.len() >= limit.min(MAX_ENTRIES) as usize || text_bytes > MAX_TEXT_BYTES {
                listing.truncated = true;
                break 'walk;
            }
            if recursive && entry.kind == EntryKind::Dir {
                directories.push_back(name);
            }
            listing.entries.push(entry);
        }
    }
    listing.entries.sort_unstable_by(|a, b| a.name.split('/').cmp(b.name.split('/')));
    Ok(listing)
}

pub fn stat(path: &Path) -> Result<Entry> {
    let metadata = fs::symlink_metadata(path).about(path.display())?;
    Ok(describe(path, path.file_name().map_or(path, Path::new), &metadata, &Owners::read()))
}

struct Owners {
    users: Names,
    groups: Names,
}

impl Owners {
    fn read() -> Self {
        Self { users: Names::read("/etc/passwd"), groups: Names::read("/etc/group") }
    }
}

fn kind_of(kind: FileType) -> EntryKind {
    match kind {
        kind if kind.is_file() => EntryKind::File,
        kind if kind.is_dir() => EntryKind::Dir,
        kind if kind.is_symlink() => EntryKind::Symlink,
        _ => EntryKind::Other,
    }
}

fn describe(path: &Path, name: &Path, metadata: &Metadata, owners: &Owners) -> Entry {
    let target = metadata.is_symlink().then(|| fs::read_link(path).ok()).flatten();
    Entry {
        name: name.to_string_lossy().into_owned(),
        kind: kind_of(metadata.file_type()),
        size_bytes: if metadata.is_file() { metadata.len() } else { 0 },
        mode: metadata.mode() & 0o7777,
        modified_unix_seconds: metadata.mtime(),
        target_kind: target.as_ref().and_then(|_| fs::metadata(path).ok()).map(|target| kind_of(target.file_type())),
        target: target.map(|target| target.to_string_lossy().into_owned()),
        owner: Some(owners.users.of(metadata.uid())),
        group: Some(owners.groups.of(metadata.gid())),
        metadata: if metadata.is_file() { super::metadata::read(path) } else { Default::default() },
    }
}
