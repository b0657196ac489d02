//! The guest's end of a connection, counted and held to the sandbox's bandwidth.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

use super::log::LiveEntry;

/// How far ahead of its rate a sandbox may run.
const BURST: Duration = Duration::from_millis(100);

/// One direction of one sandbox's traffic, shared by its connections.
pub struct Bandwidth {
    /// 0 for no limit.
    mbit_per_second: u32,
    /// When the bytes so far will have passed at that rate.
    paid_until: Mutex<Instant>,
}

impl Bandwidth {
    pub fn new(mbit_per_second: u32) -> Arc<Self> {
        Arc::new(Self { mbit_per_second, paid_until: Mutex::new(Instant::now()) })
    }

    fn charge(&self, bytes: usize) {
        if let Some(nanoseconds) = (bytes as u64 * 8000).checked_div(self.mbit_per_second.into()) {
            let mut paid_until = self.paid_until.lock();
            *paid_until = Instant::now().max(*paid_until) + Duration::from_nanos(nanoseconds);
        }
    }

    fn debt(&self) -> Duration {
        self.paid_until.lock().duration_since(Instant::now() + BURST)
    }
}

struct Pace {
    bandwidth: Arc<Bandwidth>,
    wait: Option<Pin<Box<Sleep>>>,
}

impl Pace {
    /// Waits for the debt as it stood at first, so that busier connections cannot starve this one.
    fn poll_turn(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let wait = match &mut self.wait {
            Some(wait) => wait,
            None => match self.bandwidth.debt() {
                Duration::ZERO => return Poll::Ready(()),
                debt => self.wait.insert(Box::pin(tokio::time::sleep(debt))),
            },
        };
        wait.as_mut().poll(context)
    }

    fn spend(&mut self, bytes: usize) {
        self.wait = None;
        self.bandwidth.charge(bytes);
    }
}

/// Dropping it without a shutdown resets the connection, so a guest never takes a cut for an end.
pub struct Metered {
    stream: TcpStream,
    /// Already counted, and to be read again.
    unread: Bytes,
    log_entry: LiveEntry,
    sending: Pace,
    receiving: Pace,
    is_shut_down: bool,
}

impl Metered {
    pub fn new(stream: TcpStream, log_entry: LiveEntry, sending: Arc<Bandwidth>, receiving: Arc<Bandwidth>) -> Self {
        let [sending, receiving] = [sending, receiving].map(|bandwidth| Pace { bandwidth, wait: None });
        Self { stream, unread: Bytes::new(), log_entry, sending, receiving, is_shut_down: false }
    }

    /// Waits until the guest has sent something or hung up.
    pub async fn speaks(&self) {
        // An error shows again at the next read.
        let _ = self.stream.peek(&mut [0]).await;
    }

    pub fn put_back(&mut self, bytes: Vec<u8>) {
        self.unread = bytes.into();
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        ready!(self.sending.poll_turn(context));
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let length = buffer.filled().len() - before;
        self.sending.spend(length);
        self.log_entry.update(|entry| entry.bytes_sent += length as u64);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.receiving.poll_turn(context));
        let length = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.receiving.spend(length);
        self.log_entry.update(|entry| entry.bytes_received += length as u64);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_shut_down = true;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        if !self.is_shut_down {
            // It fails only on a connection that is gone already.
            let _ = self.stream.set_zero_linger();
        }
    }
}
