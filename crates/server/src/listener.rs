//! Accepts connections and speaks HTTP on them, one task each.
//!
//! Plain connections are HTTP/1.1; over TLS the client may choose HTTP/2. WebSockets over HTTP/2
//! are not offered, so browsers open an HTTP/1.1 connection for them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use sandlot_control::Control;
use sandlot_control::cluster::{ClusterKey, Member};
use sandlot_environments::Environments;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::AppState;
use crate::cluster::{self, Replica};
use crate::router::Doors;
use crate::settings::{Settings, StartError};
use crate::socket::{LocalAddress, Socket};
use crate::tls::Certificates;
use crate::urls::Urls;

/// Further clients wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 16_384;
const MAX_HEAD_BYTES: usize = 256 << 10;
/// Also how long an idle connection is kept: longer than the minute for which proxies keep theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long requests in flight may take to finish at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// The same for a replica, which can afford to wait: its nodes go on. Kubernetes allows 30 s.
const REPLICA_GRACE: Duration = Duration::from_secs(20);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// What answers a connection's requests.
#[derive(Clone)]
enum Front {
    Doors(Doors),
    /// A node's doors, behind the link from the replicas.
    Link(Arc<Member>, Doors),
    Replica(Arc<Replica>, Arc<Urls>),
}

impl Front {
    async fn handle(self, mut request: Request, peer: SocketAddr) -> Response {
        // HTTP/2 carries the host in the URI. From here on it is in the header for both versions.
        if let Some(Ok(authority)) = request.uri().authority().map(|name| http::HeaderValue::from_str(name.as_str())) {
            request.headers_mut().insert(http::header::HOST, authority);
        }
        match self {
            Self::Doors(doors) => doors.handle(request, peer).await,
            Self::Link(member, doors) => cluster::receive(member, doors, request).await,
            Self::Replica(replica, urls) => replica.handle(request, peer, &urls).await,
        }
    }
}

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    urls: Arc<Urls>,
    certificates: Option<Arc<Certificates>>,
    xterm_dir: Arc<Path>,
}

impl Server {
    /// Checks the settings and takes the port. Clients wait until [`Server::serve`].
    pub async fn bind(settings: Settings) -> Result<Self, StartError> {
        let failed = |cause| StartError::Listen { address: settings.listen, cause };
        let listener = TcpListener::bind(settings.listen).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let urls = Arc::new(Urls::new(&settings, address)?);
        let certificates = settings.tls.map(|tls| Certificates::open(tls, &urls)).transpose()?;
        Ok(Self { listener, address, urls, certificates, xterm_dir: settings.xterm_dir.into() })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    pub fn urls(&self) -> &Urls {
        &self.urls
    }

    /// What the operator should read at start, a paragraph each.
    pub fn notices(&self) -> Vec<String> {
        let exposed = self.certificates.is_none() && !self.address.ip().to_canonical().is_loopback();
        let warning = exposed.then(|| {
            format!(
                "warning: {} is served without TLS, so keys and previews cross the network in the clear. \
                 Use --tls-cert and --tls-key, or --tls-local, or let only a TLS-ending proxy reach this port.",
                self.address
            )
        });
        warning.into_iter().chain(self.certificates.as_ref().and_then(|tls| tls.how_to_trust())).collect()
    }

    /// Serves until `shutdown` fires. Requests that outlast a short grace are left running, not
    /// dropped: dropping one would cancel its command as if the caller had hung up.
    pub async fn serve(self, control: Arc<Control>, environments: Arc<Environments>, shutdown: CancellationToken) {
        let (front, acceptor) = (Front::Doors(self.doors(control, environments, &shutdown)), self.acceptor(&shutdown));
        self.listen(front, acceptor, shutdown, SHUTDOWN_GRACE).await;
    }

    /// The same for a node of a cluster, which answers only those who have its key.
    pub fn serve_link(
        self,
        member: Arc<Member>,
        environments: Arc<Environments>,
        key: &ClusterKey,
        shutdown: CancellationToken,
    ) -> Result<impl Future<Output = ()> + use<>, StartError> {
        let doors = self.doors(member.control.clone(), environments, &shutdown);
        let (front, acceptor) = (Front::Link(member, doors), cluster::acceptor(key)?);
        Ok(self.listen(front, Some(acceptor), shutdown, SHUTDOWN_GRACE))
    }

    /// The same for an API replica.
    pub async fn serve_replica(self, replica: Arc<Replica>, shutdown: CancellationToken) {
        let (front, acceptor) = (Front::Replica(replica, self.urls.clone()), self.acceptor(&shutdown));
        self.listen(front, acceptor, shutdown, REPLICA_GRACE).await;
    }

    fn doors(&self, control: Arc<Control>, environments: Arc<Environments>, shutdown: &CancellationToken) -> Doors {
        Doors::new(AppState {
            control,
            environments,
            urls: self.urls.clone(),
            xterm_dir: self.xterm_dir.clone(),
            shutdown: shutdown.clone(),
            metrics: Arc::new(crate::metrics::Metrics::new()),
        })
    }

    fn acceptor(&self, shutdown: &CancellationToken) -> Option<TlsAcceptor> {
        let certificates = self.certificates.clone()?;
        tokio::spawn(shutdown.clone().run_until_cancelled_owned(certificates.clone().keep_fresh()));
        Some(certificates.acceptor())
    }

    async fn listen(self, front: Front, acceptor: Option<TlsAcceptor>, shutdown: CancellationToken, grace: Duration) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let connections = TaskTracker::new();
        while let Some((socket, peer)) = shutdown.run_until_cancelled(accept(&self.listener, &room)).await {
            let local = socket.local_address();
            let connection = Connection { front: front.clone(), peer, local, shutdown: shutdown.clone() };
            connections.spawn(connection.run(socket, acceptor.clone()));
        }
        drop(self.listener);
        connections.close();
        let _ = timeout(grace, connections.wait()).await;
    }
}

async fn accept(listener: &TcpListener, room: &Arc<Semaphore>) -> (Socket, SocketAddr) {
    let permit = room.clone().acquire_owned().await.expect("the semaphore is never closed");
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => return (Socket::new(stream, permit), peer),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// HTTP/2 has no deadline of its own for a next request. Returns whether there was any.
async fn falls_quiet(requests: &Notify) -> bool {
    let mut was_used = false;
    while timeout(HEAD_TIMEOUT, requests.notified()).await.is_ok() {
        was_used = true;
    }
    was_used
}

struct Connection {
    front: Front,
    peer: SocketAddr,
    local: LocalAddress,
    shutdown: CancellationToken,
}

impl Connection {
    async fn run(self, socket: Socket, acceptor: Option<TlsAcceptor>) {
        let Some(acceptor) = acceptor else { return self.speak(socket, false).await };
        match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await {
            Ok(Ok(stream)) => {
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                self.speak(stream, is_http2).await;
            }
            Ok(Err(error)) => tracing::debug!(peer = %self.peer, %error, "TLS handshake failed"),
            Err(_) => tracing::debug!(peer = %self.peer, "TLS handshake timed out"),
        }
    }

    async fn speak(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, is_http2: bool) {
        let Self { front, peer, local, shutdown } = self;
        let io = TokioIo::new(stream);
        let requests = Arc::new(Notify::new());
        let arrived = requests.clone();
        let service = service_fn(move |mut request: http::Request<hyper::body::Incoming>| {
            arrived.notify_one();
            request.extensions_mut().insert(local);
            let front = front.clone();
            async move { Ok::<_, Infallible>(front.handle(request.map(axum::body::Body::new), peer).await) }
        });
        let result = if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.max_header_list_size(MAX_HEAD_BYTES as u32);
            let mut connection = pin!(builder.serve_connection(io, service));
            tokio::select! {
                result = connection.as_mut() => result,
                was_used = shutdown.run_until_cancelled(falls_quiet(&requests)) => {
                    connection.as_mut().graceful_shutdown();
                    if was_used == Some(false) { Ok(()) } else { connection.await }
                }
            }
        } else {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
            let mut connection = pin!(builder.serve_connection(io, service).with_upgrades());
            tokio::select! {
                result = connection.as_mut() => result,
                () = shutdown.cancelled() => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            }
        };
        if let Err(error) = result {
            tracing::debug!(%peer, %error, "connection ended");
        }
    }
}
