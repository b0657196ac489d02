//! An accepted connection that closes gently.
//!
//! Closing a socket with unread input resets it, and a client that was still uploading then sees
//! "broken pipe" instead of the error that we answered with. So a dropped [`Socket`] first reads on
//! for a moment.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

const LINGER: Duration = Duration::from_secs(5);
/// How long a peer may take none of what is sent to it.
const STALL_TIMEOUT: Duration = Duration::from_secs(600);
/// Finds peers that vanished, whose quiet WebSockets would keep their sandboxes awake.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

/// On a request: the address of this host that its connection came to.
#[derive(Clone, Copy)]
pub(crate) struct LocalAddress(pub Option<SocketAddr>);

/// Empty only while it is dropped. The permit counts it against the limit on connections.
pub(crate) struct Socket(Option<(TcpStream, OwnedSemaphorePermit)>);

impl Socket {
    pub(crate) fn new(stream: TcpStream, permit: OwnedSemaphorePermit) -> Self {
        // These fail only if the peer is already gone, which the first read reports.
        let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
        let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_TIMEOUT));
        let _ = stream.set_nodelay(true);
        Self(Some((stream, permit)))
    }

    pub(crate) fn local_address(&self) -> LocalAddress {
        LocalAddress(self.0.as_ref().and_then(|(stream, _)| stream.local_addr().ok()))
    }

    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.0.as_mut().expect("the stream is taken only on drop").0)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let (Some((mut stream, permit)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        runtime.spawn(async move {
            let _ = stream.shutdown().await;
            let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
            drop(permit);
        });
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}
