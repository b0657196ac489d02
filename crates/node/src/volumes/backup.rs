//! Copies volumes that are in use. These functions block, so call them off the async threads.
//!
//! Each is frozen while it is copied, so that the copy is of one moment. A freeze outlives the process that asked for
//! it. So that process holds a lock on a mark, which is not empty during the freeze, and the daemon thaws a volume
//! whose mark is neither empty nor locked.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::image::{self, Mounted};
use crate::host::files;
use crate::transfer::unless_gone;
use crate::{Context, Result};

pub const MARK_EXTENSION: &str = "frozen";
const FREEZE: libc::Ioctl = 0xC004_5877_u32 as libc::Ioctl;
const THAW: libc::Ioctl = 0xC004_5878_u32 as libc::Ioctl;

pub struct VolumeBackup(Vec<(PathBuf, File, Mounted)>);

impl VolumeBackup {
    /// Opens every volume in `dir`. They may be deleted once this has returned.
    pub fn open(dir: &Path) -> io::Result<Self> {
        let mut volumes = Vec::new();
        for path in with_extension(dir, image::EXTENSION)? {
            match File::open(&path).and_then(|file| Ok((file, image::mount(&path).map_err(io::Error::other)?))) {
                Ok((file, mounted)) => volumes.push((path, file, mounted)),
                Err(error) => return Err(io::Error::other(format!("{}: {error}", path.display()))),
            }
        }
        Ok(Self(volumes))
    }

    /// Makes the directory `to`. Returns the bytes written.
    pub fn copy(self, to: &Path) -> io::Result<u64> {
        DirBuilder::new().mode(0o700).create(to)?;
        let mut bytes = 0;
        for (path, file, mounted) in self.0 {
            let copy = to.join(path.file_name().unwrap_or_default());
            let mark = OpenOptions::new().append(true).create(true).open(path.with_extension(MARK_EXTENSION))?;
            mark.lock()?;
            // An earlier backup may have been killed.
            thaw(&mounted, &mark)?;
            mark.set_len(1)?;
            let copied = control(&mounted, FREEZE).and_then(|()| files::copy_open_file(file, &copy));
            thaw(&mounted, &mark).and(copied)?;
            bytes += copy.metadata()?.blocks() * 512;
        }
        Ok(bytes)
    }
}

pub fn thaw_abandoned(dir: &Path) -> Result<()> {
    for path in with_extension(dir, MARK_EXTENSION).context("listing volumes")? {
        let (mark, volume) = (OpenOptions::new().append(true).open(&path), path.with_extension(image::EXTENSION));
        if let Ok(mark) = mark
            && mark.metadata().is_ok_and(|mark| mark.len() > 0)
            && mark.try_lock().is_ok()
            && volume.exists()
        {
            thaw(&image::mount(&volume)?, &mark).context("thawing a volume")?;
        }
    }
    Ok(())
}

fn thaw(mounted: &Mounted, mark: &File) -> io::Result<()> {
    match control(mounted, THAW) {
        // `EINVAL` says that it is not frozen.
        Err(error) if error.kind() != io::ErrorKind::InvalidInput => Err(error),
        _ => mark.set_len(0),
    }
}

fn control(mounted: &Mounted, request: libc::Ioctl) -> io::Result<()> {
    // SAFETY: both requests ignore their argument.
    match unsafe { libc::ioctl(mounted.writable.root().as_raw_fd(), request, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn with_extension(dir: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let entries = unless_gone(fs::read_dir(dir))?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    Ok(paths)
}
