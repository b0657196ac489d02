//! The listener, and who may use it.
//!
//! Only the gateway's address gets a connection, and only the current token gets an answer. The two
//! calls that change the token check it themselves.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, Request, Uri, header};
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

use crate::executions::Executions;
use crate::files::Removals;
use crate::processes::{Cgroups, Children};
use crate::refusal::Result;
use crate::transfers::Transfers;
use crate::{executions, files, hosted, layers, lock, ports, system, transfers, wire};

/// How long to wait when `accept` fails, which it does while the guest is out of memory or descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Agent {
    /// `None` until the guest is set up.
    token: Mutex<Option<String>>,
    /// Changes when the guest learns that it was restored. Connections made before then are dead.
    pub restores: watch::Sender<()>,
    /// Held for a set-up or a renewal, so that a replay waits for the original.
    pub turn: tokio::sync::Mutex<()>,
    pub cgroups: OnceLock<Arc<Cgroups>>,
    pub children: Children,
    pub executions: Executions,
    pub transfers: Transfers,
    pub removals: Removals,
}

impl Agent {
    pub fn cgroups(&self) -> Result<&Arc<Cgroups>> {
        self.cgroups.get().ok_or_else(|| Failure::internal("the guest is not set up"))
    }

    pub fn has_token(&self, offered: &str) -> bool {
        lock(&self.token).as_ref().is_some_and(|token| {
            let difference = token.bytes().zip(offered.bytes()).fold(0, |all, (ours, theirs)| all | (ours ^ theirs));
            token.len() == offered.len() && difference == 0
        })
    }

    pub fn set_token(&self, token: String) {
        *lock(&self.token) = Some(token);
    }
}

pub fn bearer(headers: &HeaderMap) -> &str {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.strip_prefix("Bearer")).unwrap_or_default().trim()
}

pub fn wrong_token() -> Failure {
    Failure::new(FailureKind::Unauthorized, "the agent's token is wrong")
}

pub async fn run() -> io::Result<Infallible> {
    let agent = Arc::new(Agent::default());
    agent.children.start_reaping()?;
    let router = Router::new()
        .merge(system::routes())
        .merge(executions::routes())
        .merge(files::routes())
        .merge(transfers::routes())
        .merge(ports::routes())
        .merge(layers::routes())
        .merge(hosted::routes())
        .fallback(|uri: Uri| async move {
            let message = format!("this sandbox was started by an older release, which lacks {uri}");
            wire::refuse(&Failure::new(FailureKind::Unsupported, message))
        })
        .with_state(agent.clone());
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, AGENT_PORT)).await?;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) if peer.ip() == GATEWAY_ADDRESS => {
                tokio::spawn(serve(agent.clone(), router.clone(), stream));
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn serve(agent: Arc<Agent>, router: Router, stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    let mut restores = agent.restores.subscribe();
    let brought_renewal = AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| {
        let route = request.uri().path();
        brought_renewal.store(route == Renewal::ROUTE, Ordering::Relaxed);
        let admitted = [Setup::ROUTE, Renewal::ROUTE].contains(&route) || agent.has_token(bearer(request.headers()));
        let router = router.clone();
        async move { if admitted { router.oneshot(request).await } else { Ok(wire::refuse(&wrong_token())) } }
    });
    let outdated = async { while restores.changed().await.is_ok() && brought_renewal.load(Ordering::Relaxed) {} };
    let connection = http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        _ = connection.with_upgrades() => {}
        () = outdated => {}
    }
}
