//! Copies an image's small top layers into a guest that was started from the layers below them.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use tar::{Archive, Entry, EntryType};

use crate::error::{About, Result};

pub fn apply(archives: impl Read) -> Result<()> {
    let (mut archives, mut directories) = (Archive::new(archives), Vec::new());
    archives.set_ignore_zeros(true);
    for entry in archives.entries().about("a layer")? {
        let mut entry = entry.about("a layer")?;
        let path = Path::new("/").join(entry.path().about("a layer")?);
        // Each layer begins with the root.
        if path.parent().is_none() {
            set_times(&mut directories)?;
        }
        write(&path, &mut entry, &mut directories).about(path.display())?;
    }
    set_times(&mut directories)
}

/// A directory's time is only noted, since writing what it holds would change it.
fn write(path: &Path, entry: &mut Entry<impl Read>, directories: &mut Vec<(PathBuf, u64)>) -> io::Result<()> {
    let header = entry.header().clone();
    let (kind, mode) = (header.entry_type(), header.mode()?);
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    let kept = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
        Ok(old) if old.is_dir() && kind.is_dir() => Some(old),
        Ok(old) if old.is_dir() => fs::remove_dir_all(path).map(|()| None)?,
        Ok(_) => fs::remove_file(path).map(|()| None)?,
    };
    match kind {
        EntryType::Char => return Ok(()),
        EntryType::Link => return fs::hard_link(Path::new("/").join(target), path),
        EntryType::Symlink => std::os::unix::fs::symlink(target, path)?,
        EntryType::Directory if kept.is_some() => {}
        EntryType::Directory => fs::create_dir(path)?,
        _ => drop(io::copy(entry, &mut File::create_new(path)?)?),
    }
    let (uid, gid) = (header.uid()? as u32, header.gid()? as u32);
    if kept.is_none_or(|old| (old.uid(), old.gid(), old.mode() & 0o7777) != (uid, gid, mode)) {
        // The owner comes first, because changing it clears the setuid bit.
        lchown(path, Some(uid), Some(gid))?;
        if !kind.is_symlink() {
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
    }
    if kind.is_dir() {
        directories.push((path.to_owned(), header.mtime()?));
        return Ok(());
    }
    set_time(path, header.mtime()?)
}

fn set_times(directories: &mut Vec<(PathBuf, u64)>) -> Result<()> {
    directories.drain(..).try_for_each(|(path, seconds)| set_time(&path, seconds).about(path.display()))
}

fn set_time(path: &Path, seconds: u64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds.cast_signed(), tv_nsec: 0 };
    Ok(utimensat(CWD, path, &Timestamps { last_access: time, last_modification: time }, AtFlags::SYMLINK_NOFOLLOW)?)
}
