//! The state of a tree of files, as far as it shows whether they have changed.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::error::{About, Result};
use crate::file_io::STAGING_PREFIX;

pub type Directory = BTreeMap<OsString, Entry>;

pub struct Entry {
    access: (u32, u32, u32),
    modified: (i64, i64),
    changed: (i64, i64),
    /// The inode number and the size.
    identity: (u64, u64),
    /// `None` unless it is a directory. Two scans share those that were not read again.
    pub contents: Option<Arc<Directory>>,
}

impl Entry {
    /// Says nothing about what a directory holds.
    pub fn is_same_as(&self, other: &Self) -> bool {
        // These catch a file rewritten with its old time put back. gVisor numbers directories afresh whenever they
        // leave its cache.
        let is_same_file = || (self.identity, self.changed) == (other.identity, other.changed);
        (self.access, self.modified) == (other.access, other.modified) && (self.contents.is_some() || is_same_file())
    }
}

#[derive(Default)]
pub struct Scanner {
    pub left_out: HashSet<PathBuf>,
    /// Before it changes a file, the overlay copies up all directories above it, which sets their change times. So a
    /// directory whose change time is before the boot holds just what the image has there.
    pub untouched_before: Option<SystemTime>,
}

impl Scanner {
    /// `earlier` is a scan of the same path. What cannot have changed since is taken from it.
    pub fn scan(&self, directory: &Path, earlier: Option<&Directory>) -> Result<Directory> {
        let mut found = Directory::new();
        for (name, metadata) in self.list(directory).about(directory.display())? {
            let (earlier, changed) = (earlier.and_then(|it| it.get(&name)), (metadata.ctime(), metadata.ctime_nsec()));
            let is_untouched = earlier.is_some_and(|it| it.changed == changed) && self.is_from_image(&metadata);
            let contents = match earlier.and_then(|it| it.contents.as_ref()) {
                _ if !metadata.is_dir() => None,
                Some(known) if is_untouched => Some(Arc::clone(known)),
                known => Some(Arc::new(self.scan(&directory.join(&name), known.map(Arc::as_ref))?)),
            };
            let entry = Entry {
                access: (metadata.mode(), metadata.uid(), metadata.gid()),
                modified: (metadata.mtime(), metadata.mtime_nsec()),
                changed,
                identity: (metadata.ino(), metadata.size()),
                contents,
            };
            found.insert(name, entry);
        }
        Ok(found)
    }

    fn is_from_image(&self, metadata: &Metadata) -> bool {
        let boot = self.untouched_before.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        boot.is_some_and(|boot| metadata.ctime() < boot.as_secs().cast_signed())
    }

    /// All at once, so that a deep tree keeps no directories open.
    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, Metadata)>> {
        let mut listed = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let name = entry.file_name();
            if self.left_out.contains(&entry.path()) || name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes()) {
                continue;
            }
            let metadata = entry.metadata()?;
            listed.extend((!metadata.file_type().is_socket()).then_some((name, metadata)));
        }
        Ok(listed)
    }
}
