//! A transfer as its worker sees it: an ordinary writer or reader.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use bytes::{Buf, Bytes};
use sandlot_protocol::transfers::CHUNK_BYTES;
use tokio::sync::mpsc;

use crate::error::Result;

#[derive(Clone, Default)]
pub(super) struct Chunk {
    pub bytes: Bytes,
    pub last: bool,
}

/// Writes fail once the transfer is dropped.
pub struct ChunkWriter {
    chunks: mpsc::Sender<Result<Chunk>>,
    pending: Vec<u8>,
}

impl ChunkWriter {
    pub(super) fn new(chunks: mpsc::Sender<Result<Chunk>>) -> Self {
        Self { chunks, pending: Vec::new() }
    }

    /// Sends the last chunk, or why there is none.
    pub(super) fn finish(self, outcome: Result<()>) {
        let _ = self.chunks.blocking_send(outcome.map(|()| Chunk { bytes: self.pending.into(), last: true }));
    }

    /// Reads straight into the chunks, with no buffer between.
    pub fn copy_from(&mut self, mut source: impl Read) -> io::Result<()> {
        // Most files are short, so the first chunk grows as it is read. The others take one system call each.
        source.by_ref().take(self.room()? as u64).read_to_end(&mut self.pending)?;
        while self.pending.len() == CHUNK_BYTES {
            self.room()?;
            self.pending.resize(CHUNK_BYTES, 0);
            // A lasting failure is met again below.
            let count = source.read(&mut self.pending).unwrap_or(0);
            self.pending.truncate(count);
            source.by_ref().take((CHUNK_BYTES - count) as u64).read_to_end(&mut self.pending)?;
        }
        Ok(())
    }

    /// Sends the pending chunk if it is full, and says how much more the chunk can hold.
    fn room(&mut self) -> io::Result<usize> {
        if self.pending.len() == CHUNK_BYTES {
            let bytes = std::mem::replace(&mut self.pending, Vec::with_capacity(CHUNK_BYTES)).into();
            self.chunks.blocking_send(Ok(Chunk { bytes, last: false })).map_err(|_| ErrorKind::BrokenPipe)?;
        }
        Ok(CHUNK_BYTES - self.pending.len())
    }
}

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.room()?.min(bytes.len());
        self.pending.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reaches its end only after the last chunk: if the transfer is dropped, reads fail.
pub struct ChunkReader {
    chunks: mpsc::Receiver<Chunk>,
    current: Chunk,
}

impl ChunkReader {
    pub(super) fn new(chunks: mpsc::Receiver<Chunk>) -> Self {
        Self { chunks, current: Chunk::default() }
    }
}

impl BufRead for ChunkReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.bytes.is_empty() && !self.current.last {
            self.current = self.chunks.blocking_recv().ok_or(ErrorKind::ConnectionAborted)?;
        }
        Ok(&self.current.bytes)
    }

    fn consume(&mut self, count: usize) {
        self.current.bytes.advance(count);
    }
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
