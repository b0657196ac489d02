//! Streams into and out of a guest, chunk by chunk.
//!
//! A transfer begins and ends with a call for each chunk. A long one sends the rest on a stream, and goes back to
//! calls whenever that breaks, as it does when gVisor saves a guest. One that is dropped before its end is aborted in
//! the guest.

use std::collections::VecDeque;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use sandlot_protocol::Ticket;
use sandlot_protocol::transfers::{
    Abort, CHUNK_BYTES, MAX_WAIT_MS, Pull, Push, STREAM_ROUTE, STREAM_WINDOW, Sink, Source,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::client::new_ticket;
use super::{Error, Guest, Result, Tunnel};

const MAX_WAIT: Duration = Duration::from_millis(MAX_WAIT_MS);
/// How long the guest may work on one chunk.
const CHUNK_DEADLINE: Duration = Duration::from_secs(600);
/// Keeps an agent that reports no progress at once from making its caller spin.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A slow upload sends what it has this often, so that the agent does not take it for abandoned.
const GATHER_DEADLINE: Duration = Duration::from_secs(10);
/// A shorter transfer would not make up for opening a stream.
const STREAM_AFTER_BYTES: u64 = 4 << 20;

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
    /// False once a stream has carried nothing: the agent may be of a release that has none.
    may_stream: bool,
    download_stream: Option<Tunnel>,
}

impl Transfer {
    fn new(guest: &Guest) -> Self {
        Self {
            guest: guest.clone(),
            ticket: new_ticket(),
            offset: 0,
            complete: false,
            may_stream: true,
            download_stream: None,
        }
    }

    async fn open_stream(&mut self) -> Option<Tunnel> {
        if self.offset < STREAM_AFTER_BYTES || !std::mem::take(&mut self.may_stream) {
            return None;
        }
        self.guest.upgrade(&format!("{STREAM_ROUTE}/{}/{}", self.ticket.0, self.offset)).await.ok()
    }

    /// Counts a chunk that a stream has carried.
    fn advance(&mut self) {
        self.offset += CHUNK_BYTES as u64;
        self.may_stream = true;
    }

    async fn next_chunk<S: Source>(&mut self, source: S) -> Result<Bytes> {
        if self.download_stream.is_none() {
            self.download_stream = self.open_stream().await;
        }
        if let Some(stream) = &mut self.download_stream
            && let Ok(Ok(chunk)) = timeout(MAX_WAIT, receive(stream)).await
        {
            self.advance();
            return Ok(chunk);
        }
        self.download_stream = None;
        self.pull(source).await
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
        Some(AbortOnDropHandle::new(tokio::spawn(async move { Ok((self.next_chunk(source).await?, self)) })))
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

    /// Sends `chunk` and the full ones that follow it, for as long as the stream lasts. Returns the next to send.
    async fn push_streamed<S: Sink>(
        &mut self,
        mut stream: Tunnel,
        sink: &S,
        chunk: Bytes,
        body: &mut Chunks<'_, impl Stream<Item = io::Result<Bytes>>>,
    ) -> Result<(Bytes, bool)> {
        let (mut next, mut unconfirmed, mut is_whole) = ((chunk, false), VecDeque::new(), true);
        while is_whole && (next.0.len() == CHUNK_BYTES || !unconfirmed.is_empty()) {
            if next.0.len() == CHUNK_BYTES && unconfirmed.len() < STREAM_WINDOW {
                let chunk = next.0;
                let (sent, gathered) = tokio::join!(timeout(MAX_WAIT, stream.write_all(&chunk)), body.next());
                (is_whole, next) = (matches!(sent, Ok(Ok(()))), gathered?);
                unconfirmed.push_back(chunk);
            } else if let Ok(Ok(_)) = timeout(MAX_WAIT, stream.read_u8()).await {
                unconfirmed.pop_front();
                self.advance();
            } else {
                is_whole = false;
            }
        }
        drop(stream);
        for chunk in unconfirmed {
            self.push(sink.clone(), chunk, false).await?;
        }
        Ok(next)
    }
}

/// One full chunk, confirmed.
async fn receive(stream: &mut Tunnel) -> io::Result<Bytes> {
    let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
    let mut rest = stream.take(CHUNK_BYTES as u64);
    while rest.read_buf(&mut chunk).await? > 0 {}
    if chunk.len() < CHUNK_BYTES {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // If this fails the next read does. The chunk counts either way, since the agent may have heard.
    let _ = stream.write_u8(0).await;
    Ok(chunk.freeze())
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
            if chunk.len() == CHUNK_BYTES
                && let Some(stream) = transfer.open_stream().await
            {
                (chunk, last) = transfer.push_streamed(stream, &sink, chunk, &mut body).await?;
            }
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
