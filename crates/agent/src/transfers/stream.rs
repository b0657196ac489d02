//! Carries the bulk of a long transfer on a connection of its own, with no call for each chunk.
//!
//! It gets a thread and a blocking socket, because in a guest each system call is dear, and waiting for readiness
//! takes many.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::response::Response;
use hyper_util::rt::TokioIo;
use sandlot_protocol::transfers::{CHUNK_BYTES, STREAM_WINDOW};
use sandlot_protocol::{Failure, FailureKind, Ticket};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::chunks::Chunk;
use super::{Direction, Incoming, Outgoing, Transfers};
use crate::wire;

/// Each stream holds its window in memory. Further transfers go by calls.
static STREAMS: Semaphore = Semaphore::const_new(4);

pub struct HangUp(Arc<TcpStream>);

impl Drop for HangUp {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

pub async fn open(
    State(transfers): State<Transfers>,
    Path((ticket, offset)): Path<(Ticket, u64)>,
    request: Request,
) -> Response {
    let Ok(permit) = STREAMS.try_acquire() else {
        return wire::refuse(&Failure::new(FailureKind::Busy, "too many transfers are streaming"));
    };
    tokio::spawn(async move {
        let upgraded = hyper::upgrade::on(request).await.ok()?.downcast::<TokioIo<tokio::net::TcpStream>>().ok()?;
        let socket = Arc::new(upgraded.io.into_inner().into_std().ok()?);
        socket.set_nonblocking(false).ok()?;
        let direction = transfers.0.lock().open.get_mut(&ticket).map(|open| {
            open.stream = Some(HangUp(socket.clone()));
            open.direction.clone()
        })?;
        let carry = move || {
            let (_permit, _hang_up) = (permit, HangUp(socket.clone()));
            let input = upgraded.read_buf.as_ref().chain(socket.as_ref());
            let note_use =
                || transfers.0.lock().open.get(&ticket).into_iter().for_each(|open| open.used.send_replace(()));
            match direction {
                Direction::Out(outgoing) => send(&mut outgoing.blocking_lock(), offset, input, &socket, note_use),
                Direction::In(incoming) => receive(&mut incoming.blocking_lock(), offset, input, &socket, note_use),
            }
        };
        // Whatever ends it, the node's next call finds out.
        tokio::task::spawn_blocking(carry).await.ok()
    });
    wire::switch_protocols()
}

fn send(
    outgoing: &mut Outgoing,
    mut offset: u64,
    mut input: impl Read,
    mut output: &TcpStream,
    note_use: impl Fn(),
) -> io::Result<()> {
    let mut unconfirmed = 0;
    loop {
        outgoing.forget_before(offset).map_err(io::Error::other)?;
        let next = (unconfirmed < STREAM_WINDOW).then(|| Handle::current().block_on(outgoing.chunk(unconfirmed)));
        match next {
            Some(Ok(Chunk { bytes, last: false })) => {
                output.write_all(&bytes)?;
                unconfirmed += 1;
            }
            _ if unconfirmed == 0 => return Ok(()),
            _ => {
                input.read_exact(&mut [0])?;
                (offset, unconfirmed) = (offset + CHUNK_BYTES as u64, unconfirmed - 1);
                note_use();
            }
        }
    }
}

fn receive(
    incoming: &mut Incoming,
    offset: u64,
    mut input: impl Read,
    mut output: &TcpStream,
    note_use: impl Fn(),
) -> io::Result<()> {
    let Some(chunks) = incoming.chunks.as_ref().filter(|_| offset == incoming.taken) else { return Ok(()) };
    loop {
        let mut bytes = vec![0; CHUNK_BYTES];
        input.read_exact(&mut bytes)?;
        chunks.blocking_send(Chunk { bytes: bytes.into(), last: false }).map_err(io::Error::other)?;
        incoming.taken += CHUNK_BYTES as u64;
        output.write_all(&[0])?;
        note_use();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::net::TcpListener;

    use futures_util::FutureExt;
    use tokio::sync::mpsc;
    use tokio::task::spawn_blocking;

    use super::*;

    const CHUNK: u64 = CHUNK_BYTES as u64;

    /// The agent's end, and the node's.
    fn connection() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let node = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (listener.accept().unwrap().0, node)
    }

    fn full(value: u8) -> Chunk {
        Chunk { bytes: vec![value; CHUNK_BYTES].into(), last: false }
    }

    #[tokio::test]
    async fn a_download_keeps_what_a_broken_stream_left_unconfirmed() {
        let ((agent, mut node), (sender, chunks)) = (connection(), mpsc::channel(8));
        (0..8).for_each(|value| assert!(sender.try_send(Ok(full(value))).is_ok()));
        let mut outgoing = Outgoing { chunks, kept: VecDeque::new(), offset: 0 };
        let sending = spawn_blocking(move || (send(&mut outgoing, 0, &agent, &agent, || ()), outgoing));

        let mut received = vec![0; (STREAM_WINDOW + 1) * CHUNK_BYTES];
        node.write_all(&[0]).and_then(|()| node.read_exact(&mut received)).unwrap();
        drop(node);

        assert!(received.chunks(CHUNK_BYTES).zip(0..).all(|(chunk, value)| chunk == full(value).bytes));
        let (outcome, mut outgoing) = sending.await.unwrap();
        assert!(outcome.is_err() && outgoing.kept.len() == STREAM_WINDOW && outgoing.forget_before(0).is_err());
        outgoing.forget_before(2 * CHUNK).unwrap();
        assert!(outgoing.chunk(0).await.unwrap().bytes == full(2).bytes);
    }

    #[tokio::test]
    async fn an_upload_takes_each_chunk_once_though_its_stream_breaks_in_one() {
        let ((agent, mut node), (sender, mut chunks)) = (connection(), mpsc::channel(8));
        let mut incoming = Incoming { chunks: Some(sender), taken: 0, worker: async { Ok(()) }.boxed().shared() };
        let receiving = spawn_blocking(move || (receive(&mut incoming, 0, &agent, &agent, || ()), incoming));

        node.write_all(&[&full(0).bytes[..], &full(1).bytes, &full(2).bytes[..9]].concat()).unwrap();
        node.shutdown(Shutdown::Write).unwrap();

        let (outcome, mut incoming) = receiving.await.unwrap();
        assert!(outcome.is_err() && incoming.taken == 2 * CHUNK);
        for value in 0..3 {
            incoming.take(u64::from(value) * CHUNK, full(value)).await.unwrap();
        }
        assert!((0..3).all(|value| chunks.try_recv().unwrap().bytes == full(value).bytes) && chunks.is_empty());
    }
}
