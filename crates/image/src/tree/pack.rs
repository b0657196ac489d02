//! Writes a tree, or a part of it, as a tar archive. The same tree always gives the same bytes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};
use tar::{Builder, EntryType, Header};

use super::{Attributes, Content, Inode, InodeId, Tree};

const BUFFER_BYTES: u64 = 256 << 10;

/// An entry's directory, if it is not the top, and its name. Whole paths would take far more memory.
type Place<'a> = (Option<InodeId>, &'a [u8]);

impl Tree {
    /// `top` gets the path `name` in the archive. Without `keeps_owners`, all files become root's.
    pub fn pack(&self, top: InodeId, name: &str, keeps_owners: bool, output: impl Write) -> io::Result<()> {
        let (mut archive, mut first_places) = (Builder::new(output), HashMap::new());
        let mut pending = vec![((None, name.as_bytes()), top)];
        while let Some((place, id)) = pending.pop() {
            let same_as = first_places.get(&id).map(|&first| path_of(first, &first_places));
            let Inode { attributes, content } = self.inode(id);
            let attributes = if keeps_owners { *attributes } else { Attributes { uid: 0, gid: 0, ..*attributes } };
            append(&mut archive, &path_of(place, &first_places), attributes, content, same_as)?;
            first_places.entry(id).or_insert(place);
            let start = pending.len();
            pending.extend(self.children(id).map(|(name, child)| ((Some(id), name), child)));
            pending[start..].reverse();
        }
        archive.finish()
    }
}

fn path_of(place: Place, directories: &HashMap<InodeId, Place>) -> PathBuf {
    let upwards = std::iter::successors(Some(place), |(parent, _)| directories.get(&(*parent)?).copied());
    let names: Vec<_> = upwards.map(|(_, name)| OsStr::from_bytes(name)).collect();
    let path: PathBuf = names.into_iter().rev().collect();
    // The tar writer drops a leading `./` from an entry's name, but not from a hard link's target.
    path.strip_prefix(".").ok().filter(|rest| !rest.as_os_str().is_empty()).unwrap_or(&path).to_owned()
}

fn append(
    archive: &mut Builder<impl Write>,
    path: &Path,
    attributes: Attributes,
    content: &Content,
    same_as: Option<PathBuf>,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_mode(attributes.mode.into());
    header.set_uid(attributes.uid.into());
    header.set_gid(attributes.gid.into());
    header.set_mtime(attributes.seconds);
    header.set_size(0);
    if let Some(first) = same_as {
        header.set_entry_type(EntryType::Link);
        return archive.append_link(&mut header, path, first);
    }
    match content {
        Content::File(data) => {
            header.set_entry_type(EntryType::Regular);
            header.set_size(data.size);
            let buffer = BUFFER_BYTES.min(data.size) as usize;
            return archive.append_data(&mut header, path, BufReader::with_capacity(buffer, data.clone()));
        }
        Content::Symlink(target) => {
            header.set_entry_type(EntryType::Symlink);
            // `append_link` would tidy up a short target such as `a//b`. It writes a long one as it is.
            if header.set_link_name_literal(target).is_err() {
                return archive.append_link(&mut header, path, OsStr::from_bytes(target));
            }
        }
        Content::Directory(_) => header.set_entry_type(EntryType::Directory),
        Content::Special { kind, device } => {
            header.set_entry_type(match u32::from(*kind) {
                libc::S_IFCHR => EntryType::Char,
                libc::S_IFBLK => EntryType::Block,
                _ => EntryType::Fifo,
            });
            header.set_device_major(major((*device).into()))?;
            header.set_device_minor(minor((*device).into()))?;
        }
    }
    archive.append_data(&mut header, path, io::empty())
}
