//! Joins the chunks of a transfer to a worker that reads or writes an ordinary stream.
//!
//! The worker runs on a thread of its own, a chunk ahead of the network. A transfer is open until
//! the worker ends, the node aborts it or it has been idle too long; dropping it breaks the worker's
//! stream. Its outcome is then remembered, in case the last reply was lost.

mod chunks;
mod stream;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use sandlot_protocol::transfers::{Abort, MAX_WAIT_MS, Pull, Pulled, Push, Pushed, STREAM_ROUTE};
use sandlot_protocol::{Failure, FailureKind, Ticket};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use self::chunks::Chunk;
pub use self::chunks::{ChunkReader, ChunkWriter};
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
    open: HashMap<Ticket, Open>,
    /// Newest first.
    outcomes: VecDeque<(Ticket, Result<()>)>,
}

struct Open {
    direction: Direction,
    /// Told of each use.
    used: watch::Sender<()>,
    /// Dropping it ends the stream, which holds the direction's lock.
    stream: Option<stream::HangUp>,
}

#[derive(Clone)]
enum Direction {
    Out(Arc<tokio::sync::Mutex<Outgoing>>),
    In(Arc<tokio::sync::Mutex<Incoming>>),
}

struct Outgoing {
    chunks: mpsc::Receiver<Result<Chunk>>,
    /// What the node may yet ask for, and the offset of the first.
    kept: VecDeque<Result<Chunk>>,
    offset: u64,
}

struct Incoming {
    /// `None` once the last chunk is taken.
    chunks: Option<mpsc::Sender<Chunk>>,
    taken: u64,
    worker: Shared<BoxFuture<'static, Result<()>>>,
}

enum Found {
    Open(Direction),
    Complete,
    NoRoom,
}

pub fn routes(transfers: Transfers) -> Router {
    Router::new()
        .call(abort)
        .route(&format!("{STREAM_ROUTE}/{{ticket}}/{{offset}}"), get(stream::open))
        .with_state(transfers)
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
                let mut writer = ChunkWriter::new(sender);
                let outcome = produce(source, &mut writer);
                writer.finish(outcome);
            });
            Direction::Out(Arc::new(Outgoing { chunks, kept: VecDeque::new(), offset: 0 }.into()))
        };
        let reply = |chunk: Chunk| Ok((Pulled { last: chunk.last }, chunk.bytes));
        let outgoing = match self.find(ticket, offset, open)? {
            Found::Open(Direction::Out(outgoing)) => outgoing,
            Found::Open(Direction::In(_)) => return Err(out_of_step()),
            Found::Complete => return reply(Chunk { bytes: Bytes::new(), last: true }),
            Found::NoRoom => return reply(Chunk::default()),
        };
        let next = async {
            let mut outgoing = outgoing.lock().await;
            outgoing.forget_before(offset)?;
            outgoing.chunk(0).await
        };
        let Ok(chunk) = timeout(MAX_WAIT, next).await else { return reply(Chunk::default()) };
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
                let mut reader = ChunkReader::new(chunks);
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
        if let Some(open) = table.open.get_mut(&ticket) {
            open.used.send_replace(());
            // The node calls only when it has given up on its stream, which may never hear of that.
            open.stream = None;
            return Ok(Found::Open(open.direction.clone()));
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
        table.open.insert(ticket, Open { direction: direction.clone(), used, stream: None });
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
    /// The node has what lies before `offset`.
    fn forget_before(&mut self, offset: u64) -> Result<()> {
        while self.offset < offset {
            self.offset += self.kept.pop_front().ok_or_else(out_of_step)??.bytes.len() as u64;
        }
        if self.offset == offset { Ok(()) } else { Err(out_of_step()) }
    }

    /// One of the kept chunks, or the one that follows them.
    async fn chunk(&mut self, index: usize) -> Result<Chunk> {
        if index == self.kept.len() {
            let next = self.chunks.recv().await.unwrap_or_else(|| Err(Failure::internal("the transfer's worker died")));
            // For the call that confirms the last bytes.
            let end =
                next.as_ref().is_ok_and(|chunk| chunk.last).then(|| Ok(Chunk { bytes: Bytes::new(), last: true }));
            self.kept.extend([next].into_iter().chain(end));
        }
        self.kept[index].clone()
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
            _ if end == self.taken || end < self.taken && !last => {}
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use sandlot_protocol::transfers::CHUNK_BYTES;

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
