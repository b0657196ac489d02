//! A file's metadata, which is kept in its extended attributes.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, listxattr, removexattr, setxattr};
use sandlot_protocol::files::Metadata;

/// Programs that were written for E2B look for these names.
const PREFIX: &str = "user.e2b.";
/// All that ext4 keeps for one file.
const MAX_BYTES: usize = 4096;

/// None on a file system that has no extended attributes.
fn keys(path: &Path) -> Vec<String> {
    let mut names = [0; MAX_BYTES];
    let length = listxattr(path, &mut names[..]).unwrap_or(0);
    let names = names[..length].split(|byte| *byte == 0).filter_map(|name| OsStr::from_bytes(name).to_str());
    names.filter_map(|name| name.strip_prefix(PREFIX)).map(str::to_owned).collect()
}

pub fn read(path: &Path) -> Metadata {
    let entry = |key: String| {
        let mut value = [0; MAX_BYTES];
        let length = getxattr(path, format!("{PREFIX}{key}"), &mut value[..]).ok()?;
        Some((key, String::from_utf8_lossy(&value[..length]).into_owned()))
    };
    keys(path).into_iter().filter_map(entry).collect()
}

pub fn replace(path: &Path, metadata: &Metadata) -> io::Result<()> {
    for key in keys(path) {
        removexattr(path, format!("{PREFIX}{key}"))?;
    }
    for (key, value) in metadata {
        setxattr(path, format!("{PREFIX}{key}"), value.as_bytes(), XattrFlags::empty())?;
    }
    Ok(())
}
