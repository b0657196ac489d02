//! Streams into and out of a guest, chunk by chunk.
//!
//! A lease is held only while a chunk is in flight, so a slow caller never delays a snapshot. A
//! transfer that is dropped before its end is aborted in the guest.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use sandlot_protocol::Ticket;
use sandlot_protocol::transfers::{Abort, CHUNK_BYTES, MAX_WAIT_MS, Pull, Push, Sink, Source};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::client::new_ticket;
use super::{Error, Guest, Result};

const MAX_WAIT: Duration = Duration::from_millis(MAX_WAIT_MS);
/// How long the guest may work on one chunk.
const CHUNK_DEADLINE: Duration = Duration::from_secs(600);
/// Keeps an agent that reports no progress at once from making its caller spin.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A slow upload sends what it has this often, so that the agent does not take it for abandoned.
const GATHER_DEADLINE: Duration = Duration::from_secs(10);

/// Bytes from the guest. The first chunk has arrived already, so the source exists and may be read.
pub struct Download(BoxStream<'static, Result<Bytes>>);

impl Stream for Download {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

struct Transfer {
    guest: Guest,
    ticket: Ticket,
    offset: u64,
    complete: bool,
}

impl Transfer {
    fn new(guest: &Guest) -> Self {
        Self { guest: guest.clone(), ticket: new_ticket(), offset: 0, complete: false }
    }

    async fn pull<S: Source>(&mut self, source: S) -> Result<Bytes> {
        let pull = Pull { ticket: self.ticket, offset: self.offset, source };
        let deadline = Instant::now() + CHUNK_DEADLINE;
        while Instant::now() < deadline {
            let (pulled, chunk) = self.guest.exchange(&pull, Bytes::new(), MAX_WAIT).await?;
            if pulled.last || !chunk.is_empty() {
                self.offset += chunk.len() as u64;
                self.complete = pulled.last;
                return Ok(chunk);
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(Error::Unresponsive)
    }

    /// Fetches the next chunk, if there is one, while the caller deals with the last.
    fn pull_ahead<S: Source>(mut self, source: S) -> Option<AbortOnDropHandle<Result<(Bytes, Self)>>> {
        if self.complete {
            return None;
        }
        Some(AbortOnDropHandle::new(tokio::spawn(async move { Ok((self.pull(source).await?, self)) })))
    }

    async fn push<S: Sink>(&mut self, sink: S, chunk: Bytes, last: bool) -> Result<()> {
        let push = Push { ticket: self.ticket, offset: self.offset, last, sink };
        let deadline = Instant::now() + CHUNK_DEADLINE;
        while Instant::now() < deadline {
            if self.guest.exchange(&push, chunk.clone(), MAX_WAIT).await?.0.done {
                self.offset += chunk.len() as u64;
                self.complete = last;
                return Ok(());
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(Error::Unresponsive)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.complete, tokio::runtime::Handle::try_current()) {
            let (guest, ticket) = (self.guest.clone(), self.ticket);
            // If this fails too, the agent drops the transfer once it has been idle for long.
            runtime.spawn(async move { guest.call(&Abort { ticket }).await });
        }
    }
}

impl Guest {
    pub(super) async fn download<S: Source>(&self, source: S) -> Result<Download> {
        let mut transfer = Transfer::new(self);
        let first = transfer.pull(source.clone()).await?;
        let rest = stream::try_unfold(transfer.pull_ahead(source.clone()), move |ahead| {
            let source = source.clone();
            async move {
                let Some(ahead) = ahead else { return Ok(None) };
                let (chunk, transfer) = ahead.await.map_err(|cause| crate::Error::host("downloading", cause))??;
                Ok(Some((chunk, transfer.pull_ahead(source))))
            }
        });
        Ok(Download(stream::iter([Ok(first)]).chain(rest).boxed()))
    }

    /// Returns how many bytes were sent, once the agent has dealt with them all.
    pub(super) async fn upload<S: Sink>(&self, sink: S, body: impl Stream<Item = io::Result<Bytes>>) -> Result<u64> {
        let mut body = Chunks { stream: pin!(body), spare: Bytes::new() };
        let mut transfer = Transfer::new(self);
        let (mut chunk, mut last) = body.next().await?;
        while !last {
            ((), (chunk, last)) = tokio::try_join!(transfer.push(sink.clone(), chunk, false), body.next())?;
        }
        transfer.push(sink, chunk, true).await?;
        Ok(transfer.offset)
    }
}

/// Cuts a stream into full chunks, whatever the size of its pieces.
struct Chunks<'a, B> {
    stream: Pin<&'a mut B>,
    spare: Bytes,
}

impl<B: Stream<Item = io::Result<Bytes>>> Chunks<'_, B> {
    /// The next chunk, and whether it is the last.
    async fn next(&mut self) -> Result<(Bytes, bool)> {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        let deadline = Instant::now() + GATHER_DEADLINE;
        loop {
            chunk.extend_from_slice(&self.spare.split_to(self.spare.len().min(CHUNK_BYTES - chunk.len())));
            if chunk.len() == CHUNK_BYTES {
                return Ok((chunk.freeze(), false));
            }
            match timeout_at(deadline, self.stream.next()).await {
                Ok(Some(piece)) => self.spare = piece.map_err(Error::Upload)?,
                Ok(None) => return Ok((chunk.freeze(), true)),
                Err(_) => return Ok((chunk.freeze(), false)),
            }
        }
    }
}
