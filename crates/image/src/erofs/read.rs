//! Reads an image back into a tree, to build on it. Only for what [`write`](super::write) wrote.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::directory::{self, Entry};
use super::*;
use crate::Result;
use crate::error::Context;
use crate::tree::{Attributes, BLOCK, Content, Extent, Inode, ROOT, Tree};

/// Lays a layer over `tree`, whose files then point into it. It stays open.
pub(crate) fn read(layer: &Path, tree: &mut Tree) -> Result<()> {
    read_into(layer, tree, false)
}

/// The same, but a whiteout is added like any other file.
pub(crate) fn read_with_whiteouts(layer: &Path, tree: &mut Tree) -> Result<()> {
    read_into(layer, tree, true)
}

fn read_into(image: &Path, tree: &mut Tree, keeps_whiteouts: bool) -> Result<()> {
    let file = Arc::new(File::open(image).context(format!("opening {}", image.display()))?);
    let mut head = [0; SUPERBLOCK_BYTES];
    file.read_exact_at(&mut head, SUPERBLOCK_OFFSET).context("reading an image")?;
    let area = u64::from(u32::from_le_bytes(field(&head, superblock::INODE_AREA))) * BLOCK;

    let root = Stored::read(&file, area, ROOT_NUMBER)?;
    tree.set_attributes(ROOT, root.inode.attributes);
    let mut linked = HashMap::new();
    let mut pending = vec![(ROOT, root.data)];
    while let Some((parent, data)) = pending.pop() {
        let data = data.read_whole(u64::MAX)?;
        for Entry { name, number, .. } in directory::decode(&data) {
            if name == b"." || name == b".." {
                continue;
            }
            if let Some(&known) = linked.get(&number) {
                tree.link(parent, name, known)?;
                continue;
            }
            let Stored { inode, data, links } = Stored::read(&file, area, number)?;
            if inode.is_whiteout() && !keeps_whiteouts {
                tree.remove(parent, name);
                continue;
            }
            let is_directory = inode.is_directory();
            let id = tree.add(parent, name, inode)?;
            if is_directory {
                pending.push((id, data));
            } else if links > 1 {
                linked.insert(number, id);
            }
        }
    }
    Ok(())
}

struct Stored {
    inode: Inode,
    data: Extent,
    links: u32,
}

impl Stored {
    fn read(file: &Arc<File>, area: u64, number: u64) -> Result<Self> {
        let (mut raw, position) = ([0; INODE_BYTES], area + number * INODE_UNIT_BYTES);
        file.read_exact_at(&mut raw, position).context("reading an image")?;
        let word = |offset| u32::from_le_bytes(field(&raw, offset));
        let mode = u16::from_le_bytes(field(&raw, inode::MODE));
        let attributes = Attributes {
            mode: mode & 0o7777,
            uid: word(inode::UID),
            gid: word(inode::GID),
            seconds: u64::from_le_bytes(field(&raw, inode::SECONDS)),
            nanoseconds: word(inode::NANOSECONDS),
        };
        let offset = match u16::from_le_bytes(field(&raw, inode::FORMAT)) {
            FORMAT_INLINE => position + INODE_BYTES as u64,
            _ => u64::from(word(inode::BLOCK_OR_DEVICE)) * BLOCK,
        };
        let data = Extent { file: Arc::clone(file), offset, size: u64::from_le_bytes(field(&raw, inode::SIZE)) };
        let content = match mode & !0o7777 {
            DIRECTORY => Inode::directory(attributes).content,
            FILE => Content::File(data.clone()),
            SYMLINK => Content::Symlink(data.clone().read_whole(BLOCK)?.into()),
            kind => Content::Special { kind, device: word(inode::BLOCK_OR_DEVICE) },
        };
        Ok(Self { inode: Inode { attributes, content }, data, links: word(inode::LINKS) })
    }
}
