//! Copies that cost what a file holds, not its size, and writes that survive a power cut.
//! These functions block, so call them off the async threads.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;

const F_SETSIG: libc::c_int = 10;
const WRITERS_DEADLINE: Duration = Duration::from_secs(2);

/// Makes `to`, which must not exist, with mode 0600: a reflink where the file system has them,
/// and otherwise a copy that skips holes.
pub fn copy_sparse(from: &Path, to: &Path) -> io::Result<()> {
    copy_open_file(OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW).open(from)?, to)
}

/// [`copy_sparse`] from a file that may have been deleted since it was opened.
pub fn copy_open_file(source: File, to: &Path) -> io::Result<()> {
    let target = OpenOptions::new().write(true).create_new(true).mode(0o600).open(to)?;
    if rustix::fs::ioctl_ficlone(&target, &source).is_ok() {
        return Ok(());
    }
    target.set_len(source.metadata()?.len())?;
    data_ranges(&source).try_for_each(|range| copy_range(&source, &target, range?))
}

/// The parts of a file that are not holes, in order. It moves the file's position.
pub fn data_ranges(file: &File) -> impl Iterator<Item = io::Result<Range<u64>>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let start = match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(position)) {
            Err(Errno::NXIO) => return None,
            found => found,
        };
        let range = start.and_then(|start| Ok(start..rustix::fs::seek(file, rustix::fs::SeekFrom::Hole(start))?));
        Some(range.inspect(|range| position = range.end).map_err(Into::into))
    })
}

/// To the same place in `target`.
pub fn copy_range(mut source: &File, mut target: &File, range: Range<u64>) -> io::Result<()> {
    source.seek(SeekFrom::Start(range.start))?;
    target.seek(SeekFrom::Start(range.start))?;
    io::copy(&mut source.take(range.end - range.start), &mut target).map(drop)
}

pub fn has_reflinks(dir: &Path) -> io::Result<bool> {
    Ok(rustix::fs::ioctl_ficlone(tempfile::tempfile_in(dir)?, tempfile::tempfile_in(dir)?).is_ok())
}

/// Fails unless a moment comes soon at which no process has the file open for writing. It may have to wait for a
/// process that the daemon is starting, which has copies of the daemon's descriptors until it runs its program.
pub fn wait_for_writers(path: &Path) -> io::Result<()> {
    let (file, deadline) = (File::open(path)?, Instant::now() + WRITERS_DEADLINE);
    // SAFETY: the commands below take only an integer.
    let set = |command, argument: libc::c_int| match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    // A lease is refused while there is a writer. One who comes later causes a signal, so pick a harmless one.
    set(F_SETSIG, libc::SIGURG)?;
    loop {
        match set(libc::F_SETLEASE, libc::F_RDLCK) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(1));
            }
            leased => return leased.and_then(|()| set(libc::F_SETLEASE, libc::F_UNLCK)),
        }
    }
}

/// For files that never change. A copy keeps the mode.
pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    match fs::hard_link(from, to) {
        Err(error) if matches!(error.kind(), io::ErrorKind::CrossesDevices | io::ErrorKind::TooManyLinks) => {
            copy_sparse(from, to)?;
            fs::set_permissions(to, fs::metadata(from)?.permissions())
        }
        linked => linked,
    }
}

/// Readers see the old contents or the new, also after the daemon is killed.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    fs::write(&draft, contents)?;
    fs::rename(draft, path)
}

/// Flushes a directory and the files in it.
pub fn sync_directory(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            File::open(entry.path())?.sync_all()?;
        }
    }
    File::open(dir)?.sync_all()
}

/// Disk space of the files in a directory that no other directory links to.
pub fn own_bytes(dir: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(dir)? {
        let metadata = entry?.metadata()?;
        if metadata.nlink() == 1 {
            bytes += metadata.blocks() * 512;
        }
    }
    Ok(bytes)
}

/// Follows no link. An absent directory is no error.
pub fn remove_directory(dir: &Path) -> io::Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

pub fn available_bytes(dir: &Path) -> u64 {
    rustix::fs::statvfs(dir).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_sparse_copy_has_the_same_bytes_and_keeps_its_holes() {
        let dir = tempfile::tempdir().unwrap();
        let (from, to) = (dir.path().join("from"), dir.path().join("to"));
        let source = File::create(&from).unwrap();
        source.set_len(16 << 20).unwrap();
        source.write_all_at(b"first", 5).unwrap();
        source.write_all_at(b"second", 9 << 20).unwrap();

        copy_sparse(&from, &to).unwrap();

        assert!(fs::read(&from).unwrap() == fs::read(&to).unwrap());
        assert!(fs::metadata(&to).unwrap().blocks() * 512 < 5 << 20);
    }
}
