//! Moves a file or a directory, by copying where the kernel cannot rename it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, accessat};
use sandlot_protocol::Failure;

use crate::error::{About, Result};
use crate::file_io::{STAGING_PREFIX, open_regular};

/// Bounds the stack, which a copy uses for each level.
const MAX_DEPTH: usize = 256;

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    let (Some(from_directory), Some(to_directory)) = (from.parent(), to.parent()) else {
        return Err(Failure::invalid("will not move the root, or move anything over it"));
    };
    let is_directory = fs::symlink_metadata(from).about(from.display())?.is_dir();
    if is_directory && to_directory.starts_with(from) {
        return Err(Failure::invalid(format!("{}: cannot move a directory into itself", from.display())));
    }
    fs::create_dir_all(to_directory).about(to_directory.display())?;
    let doing = format!("moving {} to {}", from.display(), to.display());
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
        renamed => return renamed.about(doing),
    }
    accessat(CWD, from_directory, Access::WRITE_OK, AtFlags::EACCESS).about(&doing)?;
    // The copy gets its name only when it is whole, and the original goes last.
    let staging = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(to_directory).about(&doing)?;
    let staged = staging.path().join("copy");
    copy(from, &staged, MAX_DEPTH).and_then(|()| fs::rename(&staged, to)).about(&doing)?;
    let removed = if is_directory { fs::remove_dir_all(from) } else { fs::remove_file(from) };
    removed.about(format!("{} was copied, but not removed", from.display()))
}

fn copy(from: &Path, to: &Path, levels: usize) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    let copied = if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
        None
    } else if metadata.is_dir() {
        let levels = levels.checked_sub(1).ok_or_else(|| io::Error::other("its directories nest too deeply"))?;
        fs::create_dir(to)?;
        for child in fs::read_dir(from)? {
            let name = child?.file_name();
            copy(&from.join(&name), &to.join(&name), levels)?;
        }
        Some(File::open(to)?)
    } else {
        let mut file = File::create_new(to)?;
        io::copy(&mut open_regular(from, OpenOptions::new().read(true))?, &mut file)?;
        Some(file)
    };
    // Only root can give a file away. A copy that has changed hands must not run with its new owner's rights.
    let keeps_owner = lchown(to, Some(metadata.uid()), Some(metadata.gid())).is_ok();
    let Some(copied) = copied else { return Ok(()) };
    rustix::fs::fchmod(&copied, (metadata.mode() & if keeps_owner { 0o7777 } else { 0o1777 }).into())?;
    copied.set_modified(metadata.modified()?)
}
