//! The subset of EROFS that both Linux and gVisor read: no compression, no extended attributes,
//! 64-byte inodes (Python checks its bytecode against exact modification times), and every file
//! in whole blocks, so that gVisor can map it.
//!
//! An image is a superblock, the data of its files, its directories, and then its inodes. That
//! order lets data be written while layers stream in, before the final tree is known.

mod directory;
mod read;
mod write;

pub(crate) use read::{read, read_with_whiteouts};
pub(crate) use write::write;

const MAGIC: u32 = 0xe0f5_e1e2;
const SUPERBLOCK_OFFSET: u64 = 1024;
const SUPERBLOCK_BYTES: usize = 128;
/// An inode's number is its offset in the inode area, in these units.
const INODE_UNIT_BYTES: u64 = 32;
const INODE_BYTES: usize = 64;
/// Not 0, which `readdir` takes for a deleted entry.
const ROOT_NUMBER: u64 = 2;

const FORMAT_PLAIN: u16 = 1;
/// The data follows the inode. Used for symbolic links that fit.
const FORMAT_INLINE: u16 = 1 | (2 << 1);

const DIRECTORY: u16 = libc::S_IFDIR as u16;
const FILE: u16 = libc::S_IFREG as u16;
const SYMLINK: u16 = libc::S_IFLNK as u16;

/// Offsets of the superblock's fields.
mod superblock {
    pub const MAGIC: usize = 0;
    pub const BLOCK_BITS: usize = 12;
    pub const ROOT: usize = 14;
    pub const INODES: usize = 16;
    pub const BLOCKS: usize = 36;
    pub const INODE_AREA: usize = 40;
}

/// Offsets of an inode's fields.
mod inode {
    pub const FORMAT: usize = 0;
    pub const MODE: usize = 4;
    pub const SIZE: usize = 8;
    pub const BLOCK_OR_DEVICE: usize = 16;
    pub const SERIAL: usize = 20;
    pub const UID: usize = 24;
    pub const GID: usize = 28;
    pub const SECONDS: usize = 32;
    pub const NANOSECONDS: usize = 40;
    pub const LINKS: usize = 44;
}

fn field<const N: usize>(raw: &[u8], offset: usize) -> [u8; N] {
    raw[offset..offset + N].try_into().expect("the slice has that length")
}
