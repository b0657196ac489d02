//! Unpacks a tar or tar.gz over a directory, so that a bad archive changes nothing.
//!
//! The whole archive goes into a private staging directory first, where every parent is a directory made
//! here, so no entry can be led elsewhere by a symlink. Then it is renamed into place, entry by entry
//! where directories exist already. Everything belongs to the actor, and no setuid bit is kept.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use flate2::bufread::MultiGzDecoder;
use rustix::fs::fchmod;
use sandlot_protocol::{Failure, FailureKind};
use tar::{Archive, Entry, EntryType};

use super::{SPARE_DIRECTORY, nearest_existing};
use crate::error::{About, Result, failure};
use crate::file_io::STAGING_PREFIX;

const MAX_ENTRIES: usize = 1_000_000;
/// One entry's headers, with its long names and attributes, which are held in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const BUFFER_BYTES: usize = 128 << 10;
const GZIP: &[u8] = b"\x1f\x8b";
/// How the `._name` files begin in which macOS stores attributes.
const APPLE_DOUBLE: &[u8] = b"\x00\x05\x16\x07";
const OTHER_FORMATS: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "zip"),
    (b"PK\x05\x06", "zip"),
    (b"BZh9", "bzip2"),
    (b"\xfd7zXZ\x00", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
];

pub fn unpack(target: &Path, body: &mut impl BufRead) -> Result<()> {
    if fs::metadata(target).is_ok_and(|metadata| !metadata.is_dir()) {
        return Err(Failure::invalid(format!("{}: not a directory", target.display())));
    }
    let stage_in = |directory: &Path| tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(directory);
    let staging = stage_in(nearest_existing(target)).or_else(|_| stage_in(SPARE_DIRECTORY.as_ref()));
    let staging = staging.about(target.display())?;

    let mut start = Vec::new();
    body.take(8).read_to_end(&mut start).about("the archive")?;
    if let Some((_, format)) = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(Failure::invalid(format!("the archive is a {format} file; send a tar or tar.gz")));
    } else if start.is_empty() {
        return Err(Failure::invalid("the archive is empty; send a tar or tar.gz"));
    }
    let mut body = start.as_slice().chain(body);
    if start.starts_with(GZIP) {
        extract(staging.path(), &mut MultiGzDecoder::new(body))?;
    } else {
        extract(staging.path(), &mut body)?;
    }

    fs::create_dir_all(target).about(target.display())?;
    let target = fs::canonicalize(target).about(target.display())?;
    let mut moves = Vec::new();
    plan_moves(staging.path(), &target, &target, &mut moves)?;
    moves.into_iter().try_for_each(|(from, to)| fs::rename(from, &to).about(to.display()))
}

/// What is known of the stream beneath the tar reader.
#[derive(Default)]
struct Gauge {
    allowance: Cell<u64>,
    ran_out: Cell<bool>,
}

struct Gauged<'a>(&'a mut dyn Read, &'a Gauge);

impl Read for Gauged<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(stream, gauge) = self;
        let outcome = stream.read(buffer);
        let ended = |error: &io::Error| error.kind() == ErrorKind::UnexpectedEof;
        gauge.ran_out.set(outcome.as_ref().map_or_else(ended, |count| *count == 0 && !buffer.is_empty()));
        let count = outcome?;
        let left = gauge.allowance.get().checked_sub(count as u64);
        gauge.allowance.set(left.ok_or_else(|| io::Error::other("an entry's header is too large"))?);
        Ok(count)
    }
}

fn extract(root: &Path, stream: &mut dyn Read) -> Result<()> {
    let gauge = Gauge::default();
    let cut_off = || Failure::invalid("the archive is cut off");
    let mut stage = Stage { root, directories: HashSet::from([PathBuf::new()]), times: Vec::new() };
    let mut archive = Archive::new(Gauged(stream, &gauge));
    let mut entries = archive.entries().about("the archive")?;
    for count in 0.. {
        gauge.allowance.set(MAX_HEADER_BYTES);
        let mut entry = match entries.next() {
            Some(Err(_)) if count == 0 && gauge.allowance.get() > MAX_HEADER_BYTES - 512 => {
                return Err(Failure::invalid("the archive is cut off, or is not a tar or tar.gz"));
            }
            // A whole tar ends with blocks of zeros, so the reader never meets the stream's end.
            _ if gauge.ran_out.get() => return Err(cut_off()),
            None => break,
            Some(Err(_)) if count == 0 => return Err(Failure::invalid("the archive is not a tar or tar.gz")),
            Some(entry) => entry.about("the archive is damaged")?,
        };
        if count == MAX_ENTRIES {
            return Err(Failure::new(FailureKind::TooLarge, format!("the archive has over {MAX_ENTRIES} entries")));
        }
        gauge.allowance.set(u64::MAX);
        let added = stage.add(&mut entry).and_then(|()| io::copy(&mut entry, &mut io::sink()));
        if gauge.ran_out.get() {
            return Err(cut_off());
        }
        if let Err(error) = added {
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let mut failure = failure(format_args!("the archive's entry {name:?}"), &error);
            if failure.kind != FailureKind::DiskFull {
                failure.kind = FailureKind::Invalid;
            }
            return Err(failure);
        }
    }
    // Only the end of a gzip stream shows whether it is intact.
    match io::copy(archive.into_inner().0, &mut io::sink()) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(cut_off()),
        rest => rest.about("the archive is damaged")?,
    };
    for (directory, time) in stage.times {
        File::open(root.join(&directory))
            .and_then(|directory| directory.set_modified(time))
            .about(directory.display())?;
    }
    Ok(())
}

struct Stage<'a> {
    root: &'a Path,
    /// The directories made so far, relative to the root.
    directories: HashSet<PathBuf>,
    /// Their times, which are set last because each new entry changes them.
    times: Vec<(PathBuf, SystemTime)>,
}

impl Stage<'_> {
    fn add(&mut self, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        let name = confined(&entry.path()?)?;
        let (Some(parent), false) = (name.parent(), kind.is_pax_global_extensions()) else { return Ok(()) };
        let path = self.root.join(&name);
        let mode = entry.header().mode().unwrap_or(0o644) & 0o777;
        let seconds = Duration::from_secs(entry.header().mtime().unwrap_or(0));
        let time = SystemTime::UNIX_EPOCH.checked_add(seconds).unwrap_or(SystemTime::UNIX_EPOCH);
        let link = || entry.link_name()?.ok_or_else(|| io::Error::other("a link without a target"));
        if kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/")) {
            self.make_directory(&name)?;
            self.times.push((name, time));
            // Its owner must be able to fill it, and later to remove it.
            return Ok(rustix::fs::chmod(&path, (mode | 0o700).into())?);
        }
        self.make_directory(parent)?;
        match kind {
            EntryType::Symlink => replacing(&path, || symlink(link()?, &path)),
            EntryType::Link => {
                let original = confined(&link()?)?;
                if !original.parent().is_some_and(|directory| self.directories.contains(directory)) {
                    return Err(io::Error::other("a hard link to a file that is not in the archive"));
                }
                // GNU tar stores a file that it is given twice as a link to itself.
                if original == name {
                    return Ok(());
                }
                replacing(&path, || fs::hard_link(self.root.join(&original), &path))
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => write_file(&path, entry, mode, time),
            _ => Ok(()),
        }
    }

    fn make_directory(&mut self, name: &Path) -> io::Result<()> {
        let missing: Vec<_> = name.ancestors().take_while(|directory| !self.directories.contains(*directory)).collect();
        for directory in missing.into_iter().rev() {
            fs::create_dir(self.root.join(directory)).map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => {
                    io::Error::other(format!("{directory:?} is a symlink or file, not a directory"))
                }
                _ => error,
            })?;
            self.directories.insert(directory.to_owned());
        }
        Ok(())
    }
}

/// An entry's name without a leading `/` or `./`.
fn confined(name: &Path) -> io::Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("a path with .. could lead outside the target"));
    }
    Ok(name.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// Of two entries with one name, the later wins.
fn replacing<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match make() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| make()),
        made => made,
    }
}

fn write_file(path: &Path, entry: &mut Entry<'_, impl Read>, mode: u32, time: SystemTime) -> io::Result<()> {
    let mut start = Vec::new();
    if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"._")) {
        entry.take(APPLE_DOUBLE.len() as u64).read_to_end(&mut start)?;
        if start == APPLE_DOUBLE {
            return Ok(());
        }
    }
    let file = replacing(path, || File::create_new(path))?;
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES.min(entry.size() as usize), &file);
    io::copy(&mut start.as_slice().chain(entry), &mut writer)?;
    writer.flush()?;
    fchmod(&file, mode.into())?;
    file.set_modified(time)
}

/// Finds the renames that lay `from` over `to`, or the conflict that forbids it, before any is made.
fn plan_moves(from: &Path, to: &Path, target: &Path, moves: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
    for entry in fs::read_dir(from).about(to.display())? {
        let entry = entry.about(to.display())?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        let conflict = |why| Err(Failure::new(FailureKind::Conflict, format!("{}: {why}", to.display())));
        let old = match fs::symlink_metadata(&to) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            old => Some(old.about(to.display())?),
        };
        match (entry.file_type().about(to.display())?.is_dir(), old) {
            (true, Some(old)) if old.is_dir() => plan_moves(&from, &to, target, moves)?,
            (true, Some(_)) => match fs::canonicalize(&to) {
                Ok(real) if real.is_dir() && real.starts_with(target) => plan_moves(&from, &real, target, moves)?,
                Ok(real) if real.is_dir() => return conflict("a symlink that leads outside the target"),
                _ => return conflict("a file, where the archive has a directory"),
            },
            (false, Some(old)) if old.is_dir() => return conflict("a directory, where the archive has a file"),
            _ => moves.push((from, to)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        let long = "long/".repeat(30) + "name";
        for (kind, path, target) in [
            (EntryType::Directory, "directory", ""),
            (EntryType::Regular, "directory/file", ""),
            (EntryType::Symlink, "up", "../.."),
            (EntryType::Link, "twin", "directory/file"),
            (EntryType::Regular, "uq/file", ""),
            (EntryType::Regular, &long, ""),
        ] {
            let mut header = tar::Header::new_gnu();
            let data = if kind.is_file() { path.as_bytes() } else { b"" };
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(data.len() as u64);
            header.set_link_name_literal(target).unwrap();
            archive.append_data(&mut header, path, data).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn fuzz_nothing_lands_outside_the_target_and_a_bad_archive_changes_nothing() {
        let count = |directory: &Path| fs::read_dir(directory).unwrap().count();
        sandlot_fuzz::fuzz(&[sample()], |bytes| {
            let top = tempfile::tempdir().unwrap();
            let target = top.path().join("a/b");
            fs::create_dir_all(&target).unwrap();
            let unpacked = unpack(&target, &mut &sandlot_fuzz::with_tar_checksums(bytes)[..]).is_ok();
            assert_eq!([count(top.path()), count(&top.path().join("a"))], [1, 1]);
            assert!(unpacked || count(&target) == 0);
            unpacked
        });
    }
}
