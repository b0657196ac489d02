//! Reaching the servers that run in a guest.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use sandlot_protocol::ports::{Listening, TUNNEL_PROTOCOL, TUNNEL_ROUTE};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::either::Either;
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::client::request;
use super::{Error, Guest, Result};
use crate::link::{Lease, Shortcut};

const MAX_PORTS: usize = 1024;

type Stream = Either<TokioIo<Upgraded>, TcpStream>;

impl Guest {
    /// Like [`Self::connect`], but straight from the gateway if the server takes that. A snapshot then
    /// reaches the server as a reset, where the agent would close in good order.
    pub async fn connect_directly(&self, port: u16) -> Result<Tunnel> {
        let lease = self.link.open().await?;
        match lease.dialer.shortcut(port).await {
            Some(Shortcut { stream, handle }) => Ok(Tunnel::new(Either::Right(stream), Some(handle), lease)),
            None => self.connect(port).await,
        }
    }

    /// A connection to a port, dialled from inside the guest: to `127.0.0.1`, `::1` or the guest's
    /// own address, whichever accepts. Refused with `NotListening` if none does.
    pub async fn connect(&self, port: u16) -> Result<Tunnel> {
        self.upgrade(&format!("{TUNNEL_ROUTE}/{port}")).await
    }

    pub(super) async fn upgrade(&self, route: &str) -> Result<Tunnel> {
        self.with_retries(Duration::ZERO, |lease, mut connection| async move {
            let mut request = request(Method::GET, route, &lease, Bytes::new(), Bytes::new())?;
            request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
            request.headers_mut().insert(header::UPGRADE, HeaderValue::from_static(TUNNEL_PROTOCOL));
            let response = connection.send_request(request).await?;
            if response.status() != StatusCode::SWITCHING_PROTOCOLS {
                self.finish(response, &lease, connection).await?;
                return Err(Error::Garbled("a reply in place of a tunnel").into());
            }
            Ok(Tunnel::new(Either::Left(TokioIo::new(hyper::upgrade::on(response).await?)), None, lease))
        })
        .await
    }

    /// The TCP ports with a listener, in order.
    pub async fn listening_ports(&self) -> Result<Vec<u16>> {
        let mut ports = self.call(&Listening {}).await?;
        ports.truncate(MAX_PORTS);
        Ok(ports)
    }
}

/// A TCP connection to a server in the guest, which stays thawed while this lives.
///
/// It cannot be replayed, so a snapshot resets it.
pub struct Tunnel {
    stream: Stream,
    _handle: Option<Arc<OwnedFd>>,
    // One for each direction, because the two may be polled by different tasks.
    read_severed: Pin<Box<WaitForCancellationFutureOwned>>,
    write_severed: Pin<Box<WaitForCancellationFutureOwned>>,
    lease: Lease,
}

impl Tunnel {
    fn new(stream: Stream, handle: Option<Arc<OwnedFd>>, lease: Lease) -> Self {
        let severed = || Box::pin(lease.severed.clone().cancelled_owned());
        Self { stream, _handle: handle, read_severed: severed(), write_severed: severed(), lease }
    }

    fn check(lease: &Lease, severed: Pin<&mut WaitForCancellationFutureOwned>, cx: &mut Context<'_>) -> io::Result<()> {
        if lease.severed.is_cancelled() || severed.poll(cx).is_ready() {
            return Err(io::Error::new(io::ErrorKind::ConnectionReset, "the link to the sandbox was severed"));
        }
        Ok(())
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        Self::check(&this.lease, this.read_severed.as_mut(), cx)?;
        Pin::new(&mut this.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        Self::check(&this.lease, this.write_severed.as_mut(), cx)?;
        Pin::new(&mut this.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
