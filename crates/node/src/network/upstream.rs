//! Dialling out from the host's side, directly or through the host's proxy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::rule::Name;

const DEADLINE: Duration = Duration::from_secs(15);
/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const KEEPALIVE: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: u64 = 16 * 1024;
const COPY_BUFFER_BYTES: usize = 32 * 1024;
const HTTP_PORT: u16 = 80;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Buffered, so that one can wait for the server to speak without taking its bytes.
pub type Stream = BufReader<Box<dyn Duplex>>;

/// A server, and the addresses that may be dialled for it.
pub struct Destination {
    pub name: Option<Name>,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
}

impl Destination {
    fn authority(&self) -> String {
        match (&self.name, self.addresses.first()) {
            (Some(name), _) => format!("{name}:{}", self.port),
            (None, Some(address)) => SocketAddr::new(*address, self.port).to_string(),
            (None, None) => String::new(),
        }
    }
}

pub struct Dialled {
    pub stream: Stream,
    /// Unknown behind a proxy.
    pub address: Option<IpAddr>,
}

/// What a proxy needs to see in a plain HTTP request.
pub struct ViaProxy {
    pub authority: String,
    pub authorization: Option<HeaderValue>,
}

pub struct Upstream {
    proxies: Matcher,
    tls: TlsConnector,
}

impl Upstream {
    /// Reads `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, in either case.
    pub fn from_environment(tls: Arc<ClientConfig>) -> Self {
        Self { proxies: Matcher::from_env(), tls: tls.into() }
    }

    /// Whether a proxy could reach a name that the host cannot resolve. Local names are never left to it.
    pub fn can_resolve(&self, name: &Name) -> bool {
        let is_local = |suffix: &&str| name.as_str().ends_with(suffix);
        name.as_str().contains('.')
            && ![".localhost", ".local", ".internal"].iter().any(is_local)
            && self.proxy("https", name.as_str()).is_some()
    }

    /// Whether it is for `HTTP_PROXY`, which wants requests and seldom allows a tunnel to port 80.
    pub fn wants_requests(&self, destination: &Destination) -> bool {
        destination.port == HTTP_PORT && self.proxy("http", &destination.authority()).is_some()
    }

    /// A connection to the proxy itself, for a destination that [`Self::wants_requests`].
    pub async fn dial_for_requests(&self, destination: &Destination) -> io::Result<(Stream, ViaProxy)> {
        let authority = destination.authority();
        let proxy = self.proxy("http", &authority).ok_or(io::ErrorKind::NotFound)?;
        let stream = in_time(self.dial_proxy(&proxy)).await?;
        Ok((stream, ViaProxy { authority, authorization: proxy.basic_auth().cloned() }))
    }

    pub async fn dial(&self, destination: &Destination) -> io::Result<Dialled> {
        let authority = destination.authority();
        in_time(async {
            if let Some(proxy) = self.proxy("https", &authority) {
                return Ok(Dialled { stream: self.tunnel(&proxy, &authority).await?, address: None });
            }
            let stream = first_to_answer(&destination.addresses, destination.port).await?;
            Ok(Dialled { address: Some(stream.peer_addr()?.ip()), stream: buffered(stream) })
        })
        .await
    }

    /// Starts TLS, and verifies that the server is `host`.
    pub async fn secure(&self, host: &str, stream: Stream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        in_time(self.tls.connect(name, stream)).await.map(buffered)
    }

    fn proxy(&self, scheme: &str, authority: &str) -> Option<Intercept> {
        self.proxies.intercept(&format!("{scheme}://{authority}/").parse::<Uri>().ok()?)
    }

    async fn dial_proxy(&self, proxy: &Intercept) -> io::Result<Stream> {
        let host = proxy.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let (is_secure, default_port) = match proxy.uri().scheme_str() {
            Some("http") => (false, HTTP_PORT),
            Some("https") => (true, 443),
            _ => return Err(io::Error::other("the host's proxy is not an HTTP or HTTPS proxy")),
        };
        let dialling = async {
            let stream = TcpStream::connect((host, proxy.uri().port_u16().unwrap_or(default_port))).await?;
            let stream = buffered(tuned(stream)?);
            if is_secure { self.secure(host, stream).await } else { Ok(stream) }
        };
        dialling.await.map_err(|error| io::Error::other(format!("the host's proxy cannot be reached: {error}")))
    }

    async fn tunnel(&self, proxy: &Intercept, authority: &str) -> io::Result<Stream> {
        let mut stream = self.dial_proxy(proxy).await?;
        let authorization = proxy.basic_auth().and_then(|value| value.to_str().ok());
        let authorization = authorization.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
        stream
            .write_all(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{authorization}\r\n").as_bytes())
            .await?;
        stream.flush().await?;
        match read_head(&mut stream).await?.split_whitespace().nth(1).and_then(|status| status.parse().ok()) {
            Some(200..300_u16) => Ok(stream),
            Some(status) => Err(io::Error::other(format!("the host's proxy answered {status}"))),
            None => Err(io::Error::other("the host's proxy did not answer in HTTP")),
        }
    }
}

/// An HTTP message up to its empty line, leaving what follows unread.
pub async fn read_head(stream: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bounded = stream.take(MAX_HEAD_BYTES);
    let mut head = String::new();
    while !(head.ends_with("\n\r\n") || head.ends_with("\n\n")) {
        if bounded.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

async fn first_to_answer(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    let attempts = addresses.iter().zip(0..).map(|(address, place)| {
        Box::pin(async move {
            if place > 0 {
                tokio::time::sleep(HEAD_START * place).await;
            }
            TcpStream::connect((*address, port)).await
        })
    });
    tuned(select_ok(attempts).await?.0)
}

/// The guest has gathered its bytes already, and its own keep-alive probes end at the gateway.
pub fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(stream)
}

fn buffered(stream: impl Duplex + 'static) -> Stream {
    BufReader::with_capacity(1024, Box::new(stream))
}

pub async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", DEADLINE.as_secs()));
    tokio::time::timeout(DEADLINE, work).await.map_err(late)?
}

/// Copies both ways until both have ended, passing on a half-close.
pub async fn copy(mut guest: impl Duplex, mut server: impl Duplex) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut guest, &mut server, COPY_BUFFER_BYTES, COPY_BUFFER_BYTES).await?;
    Ok(())
}
