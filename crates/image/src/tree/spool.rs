//! Where the data of a tree's files lies.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::SeekFrom;

use crate::error::Context;
use crate::{Error, Result};

/// The block size of images. Data is aligned to it, so a spool can become an image in place.
pub(crate) const BLOCK: u64 = 4096;
const CHUNK_BYTES: usize = 256 << 10;
static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];

/// A run of bytes in an open file. Reading it consumes it.
#[derive(Clone)]
pub(crate) struct Extent {
    pub file: Arc<File>,
    pub offset: u64,
    pub size: u64,
}

impl Extent {
    pub fn read_whole(mut self, limit: u64) -> Result<Vec<u8>> {
        if self.size > limit {
            return Err(Error::TooLarge(format!("larger than the limit of {} KiB", limit >> 10)));
        }
        let mut bytes = vec![0; self.size as usize];
        self.read_exact(&mut bytes).context("reading an image")?;
        Ok(bytes)
    }

    /// Only [`Spool::append`] makes holes, and none in a file of one chunk.
    fn has_hole(&self) -> bool {
        let first_hole = || rustix::fs::seek(&self.file, SeekFrom::Hole(self.offset));
        self.size > CHUNK_BYTES as u64 && first_hole().is_ok_and(|hole| hole < self.offset + self.size)
    }

    pub fn has_same_bytes(&self, other: &Self) -> Result<bool> {
        if self.size != other.size {
            return Ok(false);
        }
        for start in (0..self.size).step_by(CHUNK_BYTES) {
            let size = (self.size - start).min(CHUNK_BYTES as u64);
            let chunk = |of: &Self| Self { offset: of.offset + start, size, ..of.clone() }.read_whole(size);
            if chunk(self)? != chunk(other)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Read for Extent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += count as u64;
        self.size -= count as u64;
        Ok(count)
    }
}

/// A file that grows at its end. Its first block is left for a superblock.
pub(crate) struct Spool {
    pub file: Arc<File>,
    pub end: u64,
    buffer: Vec<u8>,
}

impl Spool {
    pub fn new(file: File) -> Self {
        Self { file: Arc::new(file), end: BLOCK, buffer: vec![0; CHUNK_BYTES] }
    }

    /// Runs of zeros become holes.
    pub fn append(&mut self, mut reader: impl Read, size: u64) -> Result<Extent> {
        let extent = self.reserve(size);
        let mut done = 0;
        while done < size {
            let chunk = &mut self.buffer[..(size - done).min(CHUNK_BYTES as u64) as usize];
            reader.read_exact(chunk).map_err(|cause| Error::Invalid(format!("corrupt or cut off ({cause})")))?;
            let (length, offset) = (chunk.len(), extent.offset + done);
            done += length as u64;
            // The last chunk is always written, so that the file is long enough to be read.
            if done == size || *chunk != ZEROS[..length] {
                self.file.write_all_at(chunk, offset).context("writing an image")?;
            }
        }
        Ok(extent)
    }

    /// The offset of `extent`'s bytes in this file, copying them if they lie in another.
    pub fn take_in(&mut self, extent: &Extent) -> Result<u64> {
        if Arc::ptr_eq(&extent.file, &self.file) {
            return Ok(extent.offset);
        }
        // The kernel's copy would fill it with zeros, for which the quota has not counted.
        if extent.has_hole() {
            return self.append(extent.clone(), extent.size).map(|copy| copy.offset);
        }
        let start = self.end;
        // Whole blocks, which the kernel can share between the files where it has reflinks.
        let end = start + extent.size.next_multiple_of(BLOCK);
        let (mut from, mut to) = (extent.offset, start);
        while to < start + extent.size {
            let wanted = (end - to) as usize;
            match rustix::fs::copy_file_range(&extent.file, Some(&mut from), &self.file, Some(&mut to), wanted) {
                Ok(1..) => {}
                // The kernel cannot always copy, for example across file systems.
                _ => return self.append(extent.clone(), extent.size).map(|copy| copy.offset),
            }
        }
        self.end = end;
        Ok(start)
    }

    /// Takes back what was appended last.
    pub fn undo(&mut self, last: &Extent) -> Result<()> {
        self.end = last.offset;
        self.file.set_len(self.end).context("writing an image")
    }

    pub fn reserve(&mut self, size: u64) -> Extent {
        let offset = self.end;
        self.end += size.next_multiple_of(BLOCK);
        Extent { file: Arc::clone(&self.file), offset, size }
    }
}
