//! The fields of gVisor's and Linux's file protocols: packed, and with the little end first.

use std::io::{self, Result};

use rustix::io::Errno;

pub const FUSE_HEADER_BYTES: usize = 16;

/// What is left of a request. One that is too short is an error.
pub struct Request<'a>(pub &'a [u8]);

impl<'a> Request<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        Ok(self.0.split_off(..count).ok_or(Errno::INVAL)?)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(io::Error::other)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Text behind its length.
    pub fn counted(&mut self) -> Result<&'a [u8]> {
        let count = self.u16()?;
        self.bytes(count.into())
    }

    /// Text that ends with a NUL.
    pub fn terminated(&mut self) -> Result<&'a [u8]> {
        let count = self.0.iter().position(|byte| *byte == 0).ok_or(Errno::INVAL)?;
        Ok(&self.bytes(count + 1)?[..count])
    }
}

#[derive(Default)]
pub struct Reply(pub Vec<u8>);

impl Reply {
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn zeros(&mut self, count: usize) -> &mut Self {
        self.0.resize(self.0.len() + count, 0);
        self
    }

    pub fn u16(&mut self, number: u16) -> &mut Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn u32(&mut self, number: u32) -> &mut Self {
        self.bytes(&number.to_le_bytes())
    }

    pub fn u64(&mut self, number: u64) -> &mut Self {
        self.bytes(&number.to_le_bytes())
    }

    /// Text behind its length. No name or link is as long as the length's limit.
    pub fn counted(&mut self, text: &[u8]) -> &mut Self {
        self.u16(text.len() as u16).bytes(text)
    }

    /// Fills in the header of a FUSE reply, which began as [`FUSE_HEADER_BYTES`] of zeros.
    pub fn finish_fuse(&mut self, unique: u64, outcome: Result<()>) {
        let errno = outcome.err().map_or(0, |error| errno_of(&error));
        if errno != 0 {
            self.0.truncate(FUSE_HEADER_BYTES);
        }
        let mut header = Self::default();
        header.u32(self.0.len() as u32).u32(errno.wrapping_neg()).u64(unique);
        self.0[..FUSE_HEADER_BYTES].copy_from_slice(&header.0);
    }
}

pub fn errno_of(error: &io::Error) -> u32 {
    error.raw_os_error().unwrap_or(libc::EINVAL).unsigned_abs()
}
