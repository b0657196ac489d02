//! Copies a directory tree that the server is deleting from meanwhile.
//!
//! It opens every file first, which is quick, and copies from the open files afterwards. Holes and hard links are
//! kept. Its methods block, so call them off the async threads.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::host::files;

/// Turns the error for a file that has been deleted into `None`.
pub fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

pub struct TreeCopy {
    from: PathBuf,
    into: PathBuf,
    /// Takes a path relative to `from`.
    is_left_out: fn(&Path) -> bool,
    /// By device and inode, each with all its names: snapshots share an image through hard links.
    files: HashMap<(u64, u64), (File, Vec<PathBuf>)>,
}

impl TreeCopy {
    /// Makes the directories and symbolic links in `into`, and opens the files.
    pub fn open(from: &Path, into: &Path, is_left_out: fn(&Path) -> bool) -> io::Result<Self> {
        let mut copy = Self { from: from.to_owned(), into: into.to_owned(), is_left_out, files: HashMap::new() };
        copy.open_directory(Path::new(""))?;
        Ok(copy)
    }

    fn open_directory(&mut self, directory: &Path) -> io::Result<()> {
        for entry in unless_gone(fs::read_dir(self.from.join(directory)))?.into_iter().flatten() {
            let path = directory.join(entry?.file_name());
            if !(self.is_left_out)(&path) {
                unless_gone(self.open_entry(&path))?;
            }
        }
        Ok(())
    }

    fn open_entry(&mut self, path: &Path) -> io::Result<()> {
        let (from, to) = (self.from.join(path), self.into.join(path));
        // An operator may have moved a part of the data directory elsewhere, and left a link.
        let is_top = path.parent() == Some(Path::new(""));
        let found = if is_top { from.metadata() } else { from.symlink_metadata() }?;
        if found.is_dir() {
            DirBuilder::new().mode(found.mode()).create(to)?;
            self.open_directory(path)?;
        } else if found.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
        } else if found.is_file() {
            let file = File::open(from)?;
            let opened = file.metadata()?;
            self.files.entry((opened.dev(), opened.ino())).or_insert((file, Vec::new())).1.push(to);
        }
        Ok(())
    }

    /// Copies a directory that was left out because it has too many files to hold open. Returns the bytes written.
    pub fn copy_unopened(&self, directory: &str) -> io::Result<u64> {
        let (mut bytes, into) = (0, self.into.join(directory));
        DirBuilder::new().mode(0o700).create(&into)?;
        for entry in unless_gone(fs::read_dir(self.from.join(directory)))?.into_iter().flatten() {
            let entry = entry?;
            bytes += unless_gone(fs::copy(entry.path(), into.join(entry.file_name())))?.unwrap_or(0);
        }
        Ok(bytes)
    }

    /// Copies the open files. Returns the bytes written, once they are on disk.
    pub fn finish(self) -> io::Result<u64> {
        let mut bytes = 0;
        for (file, names) in self.files.into_values() {
            let Some((first, others)) = names.split_first() else { continue };
            let original = file.metadata()?;
            files::copy_open_file(file, first)?;
            copy_rights(&original, first)?;
            others.iter().try_for_each(|name| files::link_or_copy(first, name))?;
            bytes += original.blocks() * 512;
        }
        rustix::fs::syncfs(File::open(self.into)?)?;
        Ok(bytes)
    }
}

/// Runtimes read a snapshot's files under user ids of their own.
fn copy_rights(original: &Metadata, to: &Path) -> io::Result<()> {
    std::os::unix::fs::chown(to, Some(original.uid()), Some(original.gid()))?;
    fs::set_permissions(to, original.permissions())
}
