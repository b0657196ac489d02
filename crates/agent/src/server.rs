//! The listener, and who may use it.
//!
//! Only the gateway's address gets a connection, and only the current token gets an answer. The two
//! calls that change the token check it themselves.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::{Request, Uri};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use sandlot_protocol::link::{AGENT_PORT, GATEWAY_ADDRESS};
use sandlot_protocol::system::{Renewal, Setup};
use sandlot_protocol::{Call, Failure, FailureKind};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tower::ServiceExt;

use crate::auth::{Token, bearer, wrong_token};
use crate::wire;

/// How long to wait when `accept` fails, which it does while the guest is out of memory or descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

pub async fn run(routes: Router, token: Arc<Token>, restores: watch::Sender<()>) -> io::Result<Infallible> {
    let router = routes.fallback(|uri: Uri| async move {
        let message = format!("this sandbox was started by an older release, which lacks {uri}");
        wire::refuse(&Failure::new(FailureKind::Unsupported, message))
    });
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, AGENT_PORT)).await?;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) if peer.ip() == GATEWAY_ADDRESS => {
                tokio::spawn(serve(router.clone(), token.clone(), restores.clone(), stream));
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn serve(router: Router, token: Arc<Token>, restores: watch::Sender<()>, stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    let mut restores = restores.subscribe();
    let brought_renewal = AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| {
        let route = request.uri().path();
        brought_renewal.store(route == Renewal::ROUTE, Ordering::Relaxed);
        let admitted = [Setup::ROUTE, Renewal::ROUTE].contains(&route) || token.matches(bearer(request.headers()));
        let router = router.clone();
        async move { if admitted { router.oneshot(request).await } else { Ok(wire::refuse(&wrong_token())) } }
    });
    // A restore kills every connection but the one that carries its renewal, which still has to be answered.
    let outdated = async { while restores.changed().await.is_ok() && brought_renewal.load(Ordering::Relaxed) {} };
    let connection = http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        _ = connection.with_upgrades() => {}
        () = outdated => {}
    }
}
