//! Reads and writes of files that the guest's users may have replaced with anything, such as a FIFO or a symlink.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// How the names of files and directories that are not complete yet begin.
pub const STAGING_PREFIX: &str = ".sandlot-upload-";
/// The largest configuration file of the image that the agent reads.
const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Opening a device can have effects and opening a FIFO blocks, so the kind is checked first, and
/// again afterwards in case it changed.
pub fn open_regular(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let check = |metadata: fs::Metadata| match (metadata.is_file(), metadata.is_dir()) {
        (true, _) => Ok(()),
        (_, true) => Err(io::Error::new(ErrorKind::IsADirectory, "a directory, not a regular file")),
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file")),
    };
    check(fs::metadata(path)?)?;
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    check(file.metadata()?)?;
    Ok(file)
}

/// A configuration file, which the guest's root may have replaced with anything.
pub fn read_text(path: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    open_regular(path.as_ref(), OpenOptions::new().read(true))?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// As much of a program as the kernel reads to find its interpreter.
pub fn read_head(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    open_regular(path, OpenOptions::new().read(true))?.take(256).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A private file that is removed unless it is renamed into place.
pub fn staged_in(directory: &Path) -> io::Result<NamedTempFile> {
    // Opening it here keeps the system's error, which `tempfile` would wrap in its own text.
    let open = |path: &Path| OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path);
    tempfile::Builder::new().prefix(STAGING_PREFIX).make_in(directory, open)
}

/// Replaces a file of the system in one step. A symlink in its place is replaced too.
pub fn replace(path: &str, content: &str) -> io::Result<()> {
    let directory = Path::new(path).parent().unwrap_or("/".as_ref());
    fs::create_dir_all(directory)?;
    let mut file = staged_in(directory)?;
    file.write_all(content.as_bytes())?;
    rustix::fs::fchmod(&file, 0o644.into())?;
    file.persist(path)?;
    Ok(())
}
