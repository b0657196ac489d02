//! Joins the chunks of a transfer to a worker that reads or writes an ordinary stream.
//!
//! The worker runs on a thread of its own, a chunk ahead of the network. A transfer is open until
//! the worker ends, the node aborts it or it has been idle too long; dropping it breaks the worker's
//! stream. Its outcome is then remembered, in case the last reply was lost.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use sandlot_protocol::transfers::{Abort, CHUNK_BYTES, MAX_WAIT_MS, Pull, Pulled, Push, Pushed};
use sandlot_protocol::{Failure, FailureKind, Ticket};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use crate::error::{About, Result, off_thread};
use crate::wire::Serve;

/// Transfers that are open at once. One more is not refused: its call makes no progress, so the node repeats it.
const MAX_OPEN: usize = 64;
const REMEMBERED_OUTCOMES: usize = 1024;
const IDLE_DEADLINE: Duration = Duration::from_secs(600);
const MAX_WAIT: Duration = Duration::from_millis(MAX_WAIT_MS);

#[derive(Clone, Default)]
pub struct Transfers(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// The sender is told of each use.
    open: HashMap<Ticket, (Direction, watch::Sender<()>)>,
    /// Newest first.
    outcomes: VecDeque<(Ticket, Result<()>)>,
}

#[derive(Clone)]
enum Direction {
    Out(Arc<tokio::sync::Mutex<Outgoing>>),
    In(Arc<tokio::sync::Mutex<Incoming>>),
}

struct Outgoing {
    chunks: mpsc::Receiver<Result<Chunk>>,
    /// The chunk last sent, and its offset.
    sent: Bytes,
    offset: u64,
}

struct Incoming {
    /// `None` once the last chunk is taken.
    chunks: Option<mpsc::Sender<Chunk>>,
    taken: u64,
    worker: Shared<BoxFuture<'static, Result<()>>>,
}

#[derive(Default)]
struct Chunk {
    bytes: Bytes,
    last: bool,
}

enum Found {
    Open(Direction),
    Complete,
    NoRoom,
}

pub fn routes(transfers: Transfers) -> Router {
    Router::new().call(abort).with_state(transfers)
}

async fn abort(transfers: Transfers, Abort { ticket }: Abort) -> Result<()> {
    transfers.close(ticket, Some(Err(dropped())));
    Ok(())
}

impl Transfers {
    /// Serves one chunk of what `produce` writes. It is started by the transfer's first call.
    pub async fn pull<S: Send + 'static>(
        &self,
        Pull { ticket, offset, source }: Pull<S>,
        produce: impl FnOnce(S, &mut ChunkWriter) -> Result<()> + Send + 'static,
    ) -> Result<(Pulled, Bytes)> {
        let open = || {
            let (sender, chunks) = mpsc::channel(1);
            tokio::task::spawn_blocking(move || {
                let mut writer = ChunkWriter { chunks: sender, pending: Vec::new() };
                let last = produce(source, &mut writer).map(|()| Chunk { bytes: writer.pending.into(), last: true });
                let _ = writer.chunks.blocking_send(last);
            });
            Direction::Out(Arc::new(Outgoing { chunks, sent: Bytes::new(), offset: 0 }.into()))
        };
        let reply = |chunk: Chunk| Ok((Pulled { last: chunk.last }, chunk.bytes));
        let outgoing = match self.find(ticket, offset, open)? {
            Found::Open(Direction::Out(outgoing)) => outgoing,
            Found::Open(Direction::In(_)) => return Err(out_of_step()),
            Found::Complete => return reply(Chunk { bytes: Bytes::new(), last: true }),
            Found::NoRoom => return reply(Chunk::default()),
        };
        let Ok(chunk) = timeout(MAX_WAIT, async { outgoing.lock().await.chunk_at(offset).await }).await else {
            return reply(Chunk::default());
        };
        let mut chunk = chunk.inspect_err(|failure| self.close(ticket, Some(Err(failure.clone()))))?;
        // An outcome holds no bytes. So a single chunk is forgotten, and produced again for a replay;
        // a longer transfer closes only when one more call has shown that its last bytes arrived.
        if chunk.last && offset == 0 {
            self.close(ticket, None);
        } else if chunk.last {
            chunk.last = chunk.bytes.is_empty();
            if chunk.last {
                self.close(ticket, Some(Ok(())));
            }
        }
        reply(chunk)
    }

    /// Hands one chunk to `consume`, which is started by the transfer's first call.
    pub async fn push<S: Send + 'static>(
        &self,
        Push { ticket, offset, last, sink }: Push<S>,
        bytes: Bytes,
        consume: impl FnOnce(S, &mut ChunkReader) -> Result<()> + Send + 'static,
    ) -> Result<(Pushed, Bytes)> {
        let open = || {
            let (sender, chunks) = mpsc::channel(1);
            let worker = off_thread(move || {
                let mut reader = ChunkReader { chunks, current: Chunk::default() };
                consume(sink, &mut reader)?;
                io::copy(&mut reader, &mut io::sink()).map(drop).about("the upload")
            });
            Direction::In(Arc::new(Incoming { chunks: Some(sender), taken: 0, worker: worker.boxed().shared() }.into()))
        };
        let reply = |done| Ok((Pushed { done }, Bytes::new()));
        let incoming = match self.find(ticket, offset, open)? {
            Found::Open(Direction::In(incoming)) => incoming,
            Found::Open(Direction::Out(_)) => return Err(out_of_step()),
            Found::Complete => return reply(true),
            Found::NoRoom => return reply(false),
        };
        let taking = async { incoming.lock().await.take(offset, Chunk { bytes, last }).await };
        let Ok(outcome) = timeout(MAX_WAIT, taking).await else { return reply(false) };
        if last || outcome.is_err() {
            self.close(ticket, Some(outcome.clone()));
        }
        outcome.and(reply(true))
    }

    pub fn abort_all(&self) {
        self.0.lock().open.clear();
    }

    fn find(&self, ticket: Ticket, offset: u64, open: impl FnOnce() -> Direction) -> Result<Found> {
        let mut table = self.0.lock();
        if let Some((direction, used)) = table.open.get(&ticket) {
            used.send_replace(());
            return Ok(Found::Open(direction.clone()));
        }
        if let Some((_, outcome)) = table.outcomes.iter().find(|(known, _)| *known == ticket) {
            return outcome.clone().map(|()| Found::Complete);
        }
        if offset > 0 {
            return Err(dropped());
        }
        if table.open.len() >= MAX_OPEN {
            return Ok(Found::NoRoom);
        }
        let (used, mut uses) = watch::channel(());
        let direction = open();
        table.open.insert(ticket, (direction.clone(), used));
        let transfers = self.clone();
        tokio::spawn(async move {
            while let Ok(used) = timeout(IDLE_DEADLINE, uses.changed()).await {
                if used.is_err() {
                    return;
                }
            }
            transfers.close(ticket, Some(Err(dropped())));
        });
        Ok(Found::Open(direction))
    }

    fn close(&self, ticket: Ticket, outcome: Option<Result<()>>) {
        let mut table = self.0.lock();
        table.open.remove(&ticket);
        if let Some(outcome) = outcome {
            table.outcomes.truncate(REMEMBERED_OUTCOMES - 1);
            table.outcomes.push_front((ticket, outcome));
        }
    }
}

impl Outgoing {
    async fn chunk_at(&mut self, offset: u64) -> Result<Chunk> {
        if offset == self.offset && !self.sent.is_empty() {
            return Ok(Chunk { bytes: self.sent.clone(), last: false });
        }
        if offset != self.offset + self.sent.len() as u64 {
            return Err(out_of_step());
        }
        let chunk = self.chunks.recv().await.unwrap_or_else(|| Err(Failure::internal("the transfer's worker died")))?;
        if chunk.last {
            let (sender, chunks) = mpsc::channel(1);
            let _ = sender.try_send(Ok(Chunk { bytes: Bytes::new(), last: true }));
            self.chunks = chunks;
        }
        (self.offset, self.sent) = (offset, chunk.bytes.clone());
        Ok(chunk)
    }
}

impl Incoming {
    /// For the last chunk this waits for the worker.
    async fn take(&mut self, offset: u64, chunk: Chunk) -> Result<()> {
        let (end, last) = (offset.saturating_add(chunk.bytes.len() as u64), chunk.last);
        match &self.chunks {
            Some(chunks) if offset == self.taken => {
                if chunks.send(chunk).await.is_err() {
                    return self.worker.clone().await;
                }
                self.taken = end;
                if last {
                    self.chunks = None;
                }
            }
            _ if end == self.taken => {}
            _ => return Err(out_of_step()),
        }
        if last { self.worker.clone().await } else { Ok(()) }
    }
}

fn dropped() -> Failure {
    Failure::new(FailureKind::Conflict, "the transfer was dropped: it was idle too long, or the sandbox was restored")
}

fn out_of_step() -> Failure {
    Failure::internal("a chunk of the transfer came out of order")
}

/// Writes fail once the transfer is dropped.
pub struct ChunkWriter {
    chunks: mpsc::Sender<Result<Chunk>>,
    pending: Vec<u8>,
}

impl ChunkWriter {
    /// Reads straight into the chunks, with no buffer between.
    pub fn copy_from(&mut self, mut source: impl Read) -> io::Result<()> {
        while source.by_ref().take(self.room()? as u64).read_to_end(&mut self.pending)? > 0 {}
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

#[cfg(test)]
mod tests {
    use super::*;

    const TICKET: Ticket = Ticket(1);

    fn content(size: usize) -> Vec<u8> {
        (0..size).map(|index| (index % 251) as u8).collect()
    }

    #[tokio::test]
    async fn a_download_is_whole_though_every_call_comes_twice() {
        for size in [0, 5, CHUNK_BYTES, 2 * CHUNK_BYTES + 5] {
            let (transfers, mut received) = (Transfers::default(), Vec::new());
            loop {
                let offset = received.len() as u64;
                let produce = |size, out: &mut ChunkWriter| out.write_all(&content(size)).about("writing");
                let pull = || transfers.pull(Pull { ticket: TICKET, offset, source: size }, produce);
                let (lost, (pulled, chunk)) = (pull().await.unwrap().1, pull().await.unwrap());
                assert!(lost == chunk);
                received.extend(chunk);
                if pulled.last {
                    break;
                }
            }
            assert!(received == content(size));
            assert!(transfers.0.lock().open.is_empty());
        }
    }

    async fn push(transfers: &Transfers, offset: u64, bytes: &'static str, last: bool) -> Result<bool> {
        // The worker's failure is the way to see what it read.
        let consume = |(), body: &mut ChunkReader| Err(Failure::invalid(io::read_to_string(body).about("reading")?));
        Ok(transfers.push(Push { ticket: TICKET, offset, last, sink: () }, bytes.into(), consume).await?.0.done)
    }

    #[tokio::test]
    async fn an_upload_is_written_once_though_every_call_comes_twice() {
        let transfers = Transfers::default();
        for (offset, bytes) in [(0, "ab"), (0, "ab"), (2, ""), (2, "cd"), (2, "cd")] {
            assert_eq!(push(&transfers, offset, bytes, false).await, Ok(true));
        }
        for _ in 0..2 {
            assert_eq!(push(&transfers, 4, "e", true).await, Err(Failure::invalid("abcde")));
        }
    }

    #[tokio::test]
    async fn an_upload_that_skips_bytes_or_was_dropped_goes_no_further() {
        let transfers = Transfers::default();
        push(&transfers, 0, "ab", false).await.unwrap();
        transfers.abort_all();
        assert_eq!(push(&transfers, 2, "cd", true).await, Err(dropped()));
        push(&transfers, 0, "ab", false).await.unwrap();
        assert_eq!(push(&transfers, 3, "cd", true).await, Err(out_of_step()));
    }
}
