//! Copies that cost what a file holds, not its size, and writes that survive a power cut.
//! These functions block, so call them off the async threads.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::io::Errno;

/// Makes `to`, which must not exist, with mode 0600: a reflink where the file system has them,
/// and otherwise a copy that skips holes.
pub fn copy_sparse(from: &Path, to: &Path) -> io::Result<()> {
    copy_open_file(OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW).open(from)?, to)
}

/// [`copy_sparse`] from a file that may have been deleted since it was opened.
pub fn copy_open_file(source: File, to: &Path) -> io::Result<()> {
    let mut target = OpenOptions::new().write(true).create_new(true).mode(0o600).open(to)?;
    if rustix::fs::ioctl_ficlone(&target, &source).is_ok() {
        return Ok(());
    }
    target.set_len(source.metadata()?.len())?;
    let mut position = 0;
    loop {
        let start = match rustix::fs::seek(&source, rustix::fs::SeekFrom::Data(position)) {
            Err(Errno::NXIO) => return Ok(()),
            found => found?,
        };
        position = rustix::fs::seek(&source, rustix::fs::SeekFrom::Hole(start))?;
        (&source).seek(SeekFrom::Start(start))?;
        target.seek(SeekFrom::Start(start))?;
        io::copy(&mut (&source).take(position - start), &mut target)?;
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
