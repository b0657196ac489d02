//! The state of a tree of files, as far as it shows whether they have changed.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::lgetxattr;
use rustix::io::Errno;

use crate::error::{About, Result};
use crate::file_io::STAGING_PREFIX;

/// Marks a directory of the image that was renamed, and so shows the files of another path.
const REDIRECT: &str = "trusted.overlay.redirect";

pub type Directory = BTreeMap<OsString, Entry>;

pub struct Entry {
    access: (u32, u32, u32),
    modified: (i64, i64),
    changed: (i64, i64),
    /// The inode number, the size and the count of links. On gVisor, a new link leaves the change time as it was.
    identity: (u64, u64, u64),
    /// It is known to be just what the image has at its path, with all that it holds.
    pub is_from_image: bool,
    /// `None` unless it is a directory that was read. Two scans share those that were not read again.
    pub contents: Option<Arc<Directory>>,
}

impl Entry {
    fn is_directory(&self) -> bool {
        self.access.0 & libc::S_IFMT == libc::S_IFDIR
    }

    /// A directory of the image, whose contents the scan left out.
    pub fn is_unread(&self) -> bool {
        self.is_directory() && self.contents.is_none()
    }

    /// Says nothing about what a directory holds.
    pub fn is_same_as(&self, other: &Self) -> bool {
        // These catch a file rewritten with its old time put back. gVisor numbers directories afresh whenever they
        // leave its cache.
        let is_same_file = || (self.identity, self.changed) == (other.identity, other.changed);
        (self.access, self.modified) == (other.access, other.modified) && (self.is_directory() || is_same_file())
    }
}

#[derive(Default)]
pub struct Scanner {
    pub left_out: HashSet<PathBuf>,
    /// Before it changes a file, the overlay copies up all directories above it, which sets their change times. So a
    /// directory whose change time is before the boot holds just what the image has there.
    pub untouched_before: Option<SystemTime>,
    /// The overlay's upper directory, where the guest can see it. What that lacks is untouched too.
    pub upper: Option<PathBuf>,
    /// Untouched directories are not read at all.
    pub skips_image: bool,
}

impl Scanner {
    /// `earlier` is a scan of the same path. What cannot have changed since is taken from it.
    pub fn scan(&self, directory: &Path, earlier: Option<&Directory>) -> Result<Directory> {
        self.scan_below(directory, earlier, self.upper.as_deref())
    }

    /// `upper` is the directory's place in the upper one, unless it or one above it was renamed.
    fn scan_below(&self, directory: &Path, earlier: Option<&Directory>, upper: Option<&Path>) -> Result<Directory> {
        let mut found = Directory::new();
        for (name, metadata) in self.list(directory).about(directory.display())? {
            let (earlier, changed) = (earlier.and_then(|it| it.get(&name)), (metadata.ctime(), metadata.ctime_nsec()));
            let upper = upper.filter(|_| metadata.is_dir() || self.skips_image).map(|upper| upper.join(&name));
            let redirect = upper.as_ref().map(|upper| lgetxattr(upper, REDIRECT, &mut [0_u8; 0][..]));
            let is_from_image = redirect == Some(Err(Errno::NOENT)) || self.is_older_than_boot(&metadata);
            let upper = upper.filter(|_| matches!(redirect, Some(Err(Errno::NOENT | Errno::NODATA))));
            let is_untouched = is_from_image && earlier.is_some_and(|it| it.is_from_image && it.changed == changed);
            let contents = match earlier.and_then(|it| it.contents.as_ref()) {
                _ if !metadata.is_dir() || is_from_image && self.skips_image => None,
                Some(known) if is_untouched => Some(Arc::clone(known)),
                known => {
                    Some(Arc::new(self.scan_below(&directory.join(&name), known.map(Arc::as_ref), upper.as_deref())?))
                }
            };
            let entry = Entry {
                access: (metadata.mode(), metadata.uid(), metadata.gid()),
                modified: (metadata.mtime(), metadata.mtime_nsec()),
                changed,
                identity: (metadata.ino(), metadata.size(), metadata.nlink()),
                is_from_image,
                contents,
            };
            found.insert(name, entry);
        }
        Ok(found)
    }

    fn is_older_than_boot(&self, metadata: &Metadata) -> bool {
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
