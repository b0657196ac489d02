//! A bounded listing, breadth first, so that what is cut is the deepest part.

use std::collections::VecDeque;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandlot_protocol::files::{Entry, EntryKind, Listing, MAX_ENTRIES};

use crate::error::{About, Result};

/// Names and targets together.
const MAX_TEXT_BYTES: usize = 1 << 20;

pub fn list(root: &Path, recursive: bool, limit: u32) -> Result<Listing> {
    let mut listing = Listing::default();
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
            let Some(entry) = describe(&child, &name) else { continue };
            text_bytes += entry.name.len() + entry.target.as_ref().map_or(0, String::len);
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

fn describe(child: &DirEntry, name: &Path) -> Option<Entry> {
    let metadata = child.metadata().ok()?;
    let kind = match metadata.file_type() {
        kind if kind.is_file() => EntryKind::File,
        kind if kind.is_dir() => EntryKind::Dir,
        kind if kind.is_symlink() => EntryKind::Symlink,
        _ => EntryKind::Other,
    };
    let target = metadata.is_symlink().then(|| fs::read_link(child.path()).ok()).flatten();
    Some(Entry {
        name: name.to_string_lossy().into_owned(),
        kind,
        size_bytes: if kind == EntryKind::File { metadata.len() } else { 0 },
        mode: metadata.mode() & 0o7777,
        modified_unix_seconds: metadata.mtime(),
        target: target.map(|target| target.to_string_lossy().into_owned()),
    })
}
