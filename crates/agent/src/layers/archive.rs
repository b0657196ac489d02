//! Writes scanned files as a tar archive, with their owners, hard links and devices.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};
use sandlot_protocol::Failure;
use sandlot_protocol::layers::KEEP_LIST;
use tar::{Builder, EntryType, Header, HeaderMode};

use super::scan::{Directory, Entry};
use crate::error::{About, Result};
use crate::trust;

const WHITEOUT: &str = ".wh.";
const BUFFER_BYTES: u64 = 128 << 10;

/// With `before`, an OCI layer of the difference. Without it, a plain archive of everything.
pub fn write(root: &Path, before: Option<&Directory>, after: &Directory, output: impl Write) -> Result<()> {
    let mut writer = Writer { archive: Builder::new(output), root, is_layer: before.is_some(), links: HashMap::new() };
    writer.directory(Path::new(""), Some(before.unwrap_or(&Directory::new())), after)?;
    writer.archive.finish().about("the archive")
}

struct Writer<'a, W: Write> {
    archive: Builder<W>,
    root: &'a Path,
    is_layer: bool,
    /// The first name of each file that has several, by device and inode.
    links: HashMap<(u64, u64), PathBuf>,
}

impl<W: Write> Writer<'_, W> {
    /// `before` is `None` for a directory that the earlier scan did not read, and for all below it.
    fn directory(&mut self, directory: &Path, before: Option<&Directory>, after: &Directory) -> Result<()> {
        match before {
            Some(before) if std::ptr::eq(before, after) => return Ok(()),
            Some(before) => {
                let mut removed = before.keys().filter(|name| !after.contains_key(*name));
                removed.try_for_each(|name| self.white_out(directory, name))
            }
            None => self.keep_only(directory, after),
        }
        .about("the archive")?;
        for (name, entry) in after {
            let (path, old) = (directory.join(name), before.and_then(|before| before.get(name)));
            let is_same =
                if before.is_some() { old.is_some_and(|old| old.is_same_as(entry)) } else { entry.is_from_image };
            if !is_same {
                let whole = self.root.join(&path);
                if self.is_layer && name.as_encoded_bytes().starts_with(WHITEOUT.as_bytes()) {
                    let text = format!("{}: no name in an image may start with {WHITEOUT}", whole.display());
                    return Err(Failure::invalid(text));
                }
                self.append(&whole, &path).about(whole.display())?;
            }
            if let Some(contents) = &entry.contents {
                let (empty, was_read) = (Directory::new(), before.is_some() && !old.is_some_and(Entry::is_unread));
                let old = old.and_then(|old| old.contents.as_deref()).unwrap_or(&empty);
                self.directory(&path, was_read.then_some(old), contents)?;
            }
        }
        Ok(())
    }

    fn keep_only(&mut self, directory: &Path, entries: &Directory) -> io::Result<()> {
        let names: Vec<u8> =
            entries.keys().flat_map(|name| name.as_encoded_bytes().iter().copied().chain([0])).collect();
        let mut header = Header::new_gnu();
        header.set_size(names.len() as u64);
        self.archive.append_data(&mut header, directory.join(KEEP_LIST), &names[..])
    }

    fn white_out(&mut self, directory: &Path, name: &OsStr) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_size(0);
        let path = directory.join(OsString::from_iter([WHITEOUT.as_ref(), name]));
        self.archive.append_data(&mut header, path, io::empty())
    }

    fn append(&mut self, whole: &Path, path: &Path) -> io::Result<()> {
        let (metadata, mut header) = (fs::symlink_metadata(whole)?, Header::new_gnu());
        header.set_metadata_in_mode(&metadata, HeaderMode::Complete);
        if metadata.is_symlink() {
            return self.archive.append_link(&mut header, path, fs::read_link(whole)?);
        }
        if !metadata.is_file() {
            header.set_device_major(major(metadata.rdev()))?;
            header.set_device_minor(minor(metadata.rdev()))?;
            return self.archive.append_data(&mut header, path, io::empty());
        }
        match trust::without_additions(whole) {
            // The agent made the file, in an image that had none.
            Some(own) if own.is_empty() => return Ok(()),
            Some(own) => {
                header.set_size(own.len() as u64);
                return self.archive.append_data(&mut header, path, own.as_bytes());
            }
            None => {}
        }
        if metadata.nlink() > 1 {
            let first = self.links.entry((metadata.dev(), metadata.ino())).or_insert_with(|| path.to_owned());
            if first != path {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                return self.archive.append_link(&mut header, path, first);
            }
        }
        let content = File::open(whole)?.chain(io::repeat(0)).take(metadata.len());
        let buffer = BUFFER_BYTES.min(metadata.len()) as usize;
        self.archive.append_data(&mut header, path, BufReader::with_capacity(buffer, content))
    }
}
