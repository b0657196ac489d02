//! Turns a tree's spool into an image.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, fallocate};

use super::directory::{self, Entry};
use super::*;
use crate::error::Context;
use crate::tree::{BLOCK, Content, Inode, InodeId, ROOT, Spool};
use crate::{Error, Result};

/// What the image says of an inode, beyond the tree. One that nothing links to is left out.
#[derive(Clone, Copy, Default)]
struct Placement {
    number: u64,
    links: u32,
    block: u32,
    size: u64,
}

struct Writer<'a> {
    inodes: &'a [Inode],
    placements: Vec<Placement>,
    /// Each inode of the image with its directory, the root first.
    order: Vec<(InodeId, InodeId)>,
    spool: &'a mut Spool,
}

/// The first of `inodes` is the root.
pub(crate) fn write(inodes: &[Inode], spool: &mut Spool) -> Result<()> {
    let mut writer = Writer { placements: vec![Placement::default(); inodes.len()], inodes, order: Vec::new(), spool };
    writer.count_links();
    let inode_bytes = writer.number_inodes();
    writer.place_data()?;
    writer.free_hidden_data();
    writer.write_metadata(inode_bytes)
}

impl Writer<'_> {
    fn count_links(&mut self) {
        self.order.push((ROOT, ROOT));
        self.placements[ROOT.index()].links = 2;
        let mut next = 0;
        while let Some(&(id, _)) = self.order.get(next) {
            next += 1;
            let Content::Directory(entries) = &self.inodes[id.index()].content else { continue };
            for child in entries.values().map(|link| link.inode) {
                if self.placements[child.index()].links == 0 {
                    self.order.push((child, id));
                }
                // A directory is also linked from its own `.`, and links its parent through `..`.
                let is_directory = u32::from(self.inodes[child.index()].is_directory());
                self.placements[child.index()].links += 1 + is_directory;
                self.placements[id.index()].links += is_directory;
            }
        }
    }

    /// Returns the size of the inode area. No inode straddles two blocks.
    fn number_inodes(&mut self) -> u64 {
        let mut offset = ROOT_NUMBER * INODE_UNIT_BYTES;
        for &(id, _) in &self.order {
            let length = (INODE_BYTES + inline_data(&self.inodes[id.index()]).len()) as u64;
            if offset % BLOCK + length > BLOCK {
                offset = offset.next_multiple_of(BLOCK);
            }
            self.placements[id.index()].number = offset / INODE_UNIT_BYTES;
            offset += length.next_multiple_of(INODE_UNIT_BYTES);
        }
        offset
    }

    fn place_data(&mut self) -> Result<()> {
        for &(id, parent) in &self.order {
            let inode = &self.inodes[id.index()];
            let (offset, size) = match &inode.content {
                Content::File(extent) if extent.size > 0 => (self.spool.take_in(extent)?, extent.size),
                Content::File(_) | Content::Special { .. } => (0, 0),
                Content::Symlink(target) if !inline_data(inode).is_empty() => (0, target.len() as u64),
                Content::Symlink(target) => {
                    (self.spool.append(&target[..], target.len() as u64)?.offset, target.len() as u64)
                }
                Content::Directory(entries) => {
                    let entry = |name, id: InodeId| Entry {
                        name,
                        number: self.placements[id.index()].number,
                        kind: entry_type(&self.inodes[id.index()]),
                    };
                    let children = entries.iter().map(|(name, link)| entry(name, link.inode));
                    let data = directory::encode(children.chain([entry(b".", id), entry(b"..", parent)]).collect());
                    (self.spool.append(&data[..], data.len() as u64)?.offset, data.len() as u64)
                }
            };
            self.placements[id.index()].block = block_at(offset)?;
            self.placements[id.index()].size = size;
        }
        Ok(())
    }

    /// Gives back the space of files that were replaced or removed before the layer was written.
    fn free_hidden_data(&self) {
        for (inode, placement) in self.inodes.iter().zip(&self.placements) {
            if let Content::File(extent) = &inode.content
                && placement.links == 0
                && Arc::ptr_eq(&extent.file, &self.spool.file)
            {
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                // Where the file system has no holes, the image is merely larger.
                let _ = fallocate(&extent.file, flags, extent.offset, extent.size.next_multiple_of(BLOCK));
            }
        }
    }

    fn write_metadata(self, inode_bytes: u64) -> Result<()> {
        let area = self.spool.reserve(inode_bytes);
        let (mut block, mut block_offset) = (vec![0; BLOCK as usize], 0);
        for (serial, &(id, _)) in self.order.iter().enumerate() {
            let placement = self.placements[id.index()];
            let offset = placement.number * INODE_UNIT_BYTES;
            if offset >= block_offset + BLOCK {
                area.file.write_all_at(&block, area.offset + block_offset).context("writing an image")?;
                block.fill(0);
                block_offset += BLOCK;
            }
            encode(&mut block[(offset % BLOCK) as usize..], &self.inodes[id.index()], placement, serial as u32 + 1);
        }
        area.file.write_all_at(&block, area.offset + block_offset).context("writing an image")?;

        let mut head = [0; SUPERBLOCK_BYTES];
        put(&mut head, superblock::MAGIC, &MAGIC.to_le_bytes());
        put(&mut head, superblock::BLOCK_BITS, &[BLOCK.ilog2() as u8]);
        put(&mut head, superblock::ROOT, &(ROOT_NUMBER as u16).to_le_bytes());
        put(&mut head, superblock::INODES, &(self.order.len() as u64).to_le_bytes());
        put(&mut head, superblock::BLOCKS, &block_at(self.spool.end)?.to_le_bytes());
        put(&mut head, superblock::INODE_AREA, &block_at(area.offset)?.to_le_bytes());
        area.file.write_all_at(&head, SUPERBLOCK_OFFSET).context("writing an image")
    }
}

fn encode(buffer: &mut [u8], source: &Inode, placement: Placement, serial: u32) {
    let (attributes, inline) = (source.attributes, inline_data(source));
    let (format, block_or_device) = match source.content {
        Content::Special { device, .. } => (FORMAT_PLAIN, device),
        _ if inline.is_empty() => (FORMAT_PLAIN, placement.block),
        _ => (FORMAT_INLINE, 0),
    };
    let mode = if kind(source) == SYMLINK { 0o777 } else { attributes.mode };
    put(buffer, inode::FORMAT, &format.to_le_bytes());
    put(buffer, inode::MODE, &(kind(source) | mode).to_le_bytes());
    put(buffer, inode::SIZE, &placement.size.to_le_bytes());
    put(buffer, inode::BLOCK_OR_DEVICE, &block_or_device.to_le_bytes());
    put(buffer, inode::SERIAL, &serial.to_le_bytes());
    put(buffer, inode::UID, &attributes.uid.to_le_bytes());
    put(buffer, inode::GID, &attributes.gid.to_le_bytes());
    put(buffer, inode::SECONDS, &attributes.seconds.to_le_bytes());
    put(buffer, inode::NANOSECONDS, &attributes.nanoseconds.to_le_bytes());
    put(buffer, inode::LINKS, &placement.links.to_le_bytes());
    put(buffer, INODE_BYTES, inline);
}

fn put(raw: &mut [u8], offset: usize, bytes: &[u8]) {
    raw[offset..offset + bytes.len()].copy_from_slice(bytes);
}

fn block_at(offset: u64) -> Result<u32> {
    u32::try_from(offset / BLOCK).map_err(|_| Error::TooLarge("larger than 16 TiB, the limit of the format".into()))
}

fn inline_data(inode: &Inode) -> &[u8] {
    match &inode.content {
        Content::Symlink(target) if INODE_BYTES + target.len() <= BLOCK as usize => target,
        _ => &[],
    }
}

fn kind(inode: &Inode) -> u16 {
    match inode.content {
        Content::Directory(_) => DIRECTORY,
        Content::File(_) => FILE,
        Content::Symlink(_) => SYMLINK,
        Content::Special { kind, .. } => kind,
    }
}

fn entry_type(inode: &Inode) -> u8 {
    match u32::from(kind(inode)) {
        libc::S_IFREG => 1,
        libc::S_IFDIR => 2,
        libc::S_IFCHR => 3,
        libc::S_IFBLK => 4,
        libc::S_IFIFO => 5,
        _ => 7,
    }
}
