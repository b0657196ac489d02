//! Writes a file so that an upload which breaks off changes nothing.
//!
//! The bytes go to a staged file. A small file is then overwritten from it, as an editor would, since
//! programs that watch a file lose sight of one that is replaced. A large one is replaced by a
//! rename, unless it has another owner or a second name, or its directory is not the user's.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufRead, ErrorKind, Read, Seek, Take, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, fchmod};
use rustix::io::Errno;
use sandlot_protocol::Failure;
use tempfile::NamedTempFile;

use super::{SPARE_DIRECTORY, nearest_existing};
use crate::error::{About, Result};
use crate::file_io::{open_regular, staged_in};

const DEFAULT_MODE: u32 = 0o644;
const MODE_BITS: u32 = 0o7777;
/// As many as the kernel follows.
const MAX_SYMLINKS: usize = 40;
const SMALL_BYTES: u64 = 1 << 20;

/// Held while a small file is overwritten, so that no other file call meets a mixture of two versions.
static OVERWRITING: Mutex<()> = Mutex::new(());

/// Reads a small file at once, between writes. Of any other it reads nothing.
pub fn read_unless_overwritten(file: &mut Take<File>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // The kernel's own files have no size, and may block.
    if (1..=SMALL_BYTES).contains(&file.get_ref().metadata()?.len()) {
        let _guard = OVERWRITING.lock();
        file.take(SMALL_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

pub fn write(path: &Path, mode: Option<u32>, body: &mut impl BufRead) -> Result<()> {
    if mode.is_some_and(|mode| mode > MODE_BITS) {
        return Err(Failure::invalid("mode: must be at most 7777 in octal"));
    }
    follow(path).and_then(|target| write_to(&target, mode, body)).about(path.display())
}

/// Where a write to `path` lands, even if the last symlink dangles.
fn follow(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_SYMLINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(Errno::LOOP.into())
}

fn write_to(path: &Path, mode: Option<u32>, body: &mut impl BufRead) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    // Opening the file is what checks the right to change it; a rename alone would not.
    let old = match open_regular(path, OpenOptions::new().write(true)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let staged = receive(staged_in(nearest_existing(directory))?, body)?;
            fs::create_dir_all(directory)?;
            return publish(staged, path, mode.unwrap_or(DEFAULT_MODE));
        }
        other => other?,
    };
    let metadata = old.metadata()?;
    let Ok(staged) = staged_in(directory) else {
        return overwrite(&old, &receive(staged_in(SPARE_DIRECTORY.as_ref())?, body)?, mode);
    };
    let staged = receive(staged, body)?;
    let is_small = staged.as_file().metadata()?.len().max(metadata.len()) <= SMALL_BYTES;
    if is_small {
        match overwrite(&old, &staged, mode) {
            // A rename needs no more room.
            Err(error) if error.kind() == ErrorKind::StorageFull => {}
            outcome => return outcome,
        }
    }
    if can_stand_in(&staged, &metadata) {
        publish(staged, path, mode.unwrap_or(metadata.mode() & MODE_BITS))
    } else {
        overwrite(&old, &staged, mode)
    }
}

fn receive(mut staged: NamedTempFile, body: &mut impl BufRead) -> io::Result<NamedTempFile> {
    loop {
        let bytes = body.fill_buf()?;
        if bytes.is_empty() {
            return Ok(staged);
        }
        let count = bytes.len();
        staged.as_file_mut().write_all(bytes)?;
        body.consume(count);
    }
}

/// Gives the staged file the old one's owner, if that is allowed and all that sets them apart.
fn can_stand_in(staged: &NamedTempFile, old: &Metadata) -> bool {
    old.nlink() <= 1 && fchown(staged, Some(old.uid()), Some(old.gid())).is_ok()
}

fn publish(staged: NamedTempFile, path: &Path, mode: u32) -> io::Result<()> {
    fchmod(&staged, mode.into())?;
    // Closed first: a program that is open for writing cannot be run.
    Ok(staged.into_temp_path().persist(path)?)
}

/// So that a full disk is met before the old contents are touched.
fn make_room(file: &File, length: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::empty(), 0, length) {
        Err(error @ (Errno::NOSPC | Errno::DQUOT)) => Err(error.into()),
        // Not every file can reserve room, and an empty one needs none.
        _ => Ok(()),
    }
}

fn overwrite(mut old: &File, staged: &NamedTempFile, mode: Option<u32>) -> io::Result<()> {
    let mut staged = staged.as_file();
    staged.rewind()?;
    if let Some(mode) = mode {
        fchmod(old, mode.into())?;
    }
    let length = staged.metadata()?.len();
    let _guard = (length <= SMALL_BYTES).then(|| OVERWRITING.lock());
    make_room(old, length)?;
    old.rewind()?;
    io::copy(&mut staged, &mut old)?;
    old.set_len(length)
}
