//! Tunnels to the guest's servers, dialled from inside so that those bound to loopback work.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::get;
use hyper_util::rt::TokioIo;
use sandlot_protocol::link::{AGENT_PORT, GUEST_ADDRESS};
use sandlot_protocol::ports::{Listening, TUNNEL_ROUTE};
use sandlot_protocol::{Failure, FailureKind};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::error::{Result, off_thread};
use crate::wire::{self, Serve};

const ADDRESSES: [IpAddr; 3] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST), IpAddr::V4(GUEST_ADDRESS)];
/// How long to keep dialling a server whose backlog is full.
const DIAL_DEADLINE: Duration = Duration::from_secs(30);
/// A restored gVisor guest can ignore a dial from a port that a closed connection used (see `system/local_ports.rs`).
/// So one that has no answer after this long is made again, from another port.
const REDIAL_AFTER: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 64 << 10;
/// `TCP_LISTEN`, as `/proc/net/tcp` writes it.
const LISTENING: &str = "0A";

/// A tunnel ends when `restores` changes, since its other end then belongs to another guest.
pub fn routes(restores: watch::Sender<()>) -> Router {
    Router::new()
        .route(&format!("{TUNNEL_ROUTE}/{{port}}"), get(tunnel))
        .call(|_, _: Listening| {
            off_thread(|| {
                let read = |table| std::fs::read_to_string(table).unwrap_or_default();
                Ok(listeners(&(read("/proc/net/tcp") + &read("/proc/net/tcp6"))))
            })
        })
        .with_state(restores)
}

async fn tunnel(State(restores): State<watch::Sender<()>>, Path(port): Path<u16>, request: Request) -> Response {
    let mut server = match dial(port).await {
        Ok(server) => server,
        Err(failure) => return wire::refuse(&failure),
    };
    let mut restores = restores.subscribe();
    tokio::spawn(async move {
        let Ok(node) = hyper::upgrade::on(request).await else { return };
        let mut node = TokioIo::new(node);
        tokio::select! {
            _ = tokio::io::copy_bidirectional_with_sizes(&mut node, &mut server, BUFFER_BYTES, BUFFER_BYTES) => {}
            _ = restores.changed() => {}
        }
    });
    wire::switch_protocols()
}

async fn dial(port: u16) -> Result<TcpStream> {
    for address in ADDRESSES.into_iter().filter(|_| port != AGENT_PORT) {
        match timeout(DIAL_DEADLINE, dial_until_answered(address, port)).await {
            // With no listener, a socket can be given the very port that it dials, and connect to itself.
            Ok(Ok(server)) if server.local_addr().ok() != server.peer_addr().ok() => {
                let _ = server.set_nodelay(true);
                return Ok(server);
            }
            Ok(_) => {}
            Err(_) => return Err(Failure::new(FailureKind::Busy, format!("port {port} is not taking connections"))),
        }
    }
    Err(Failure::new(FailureKind::NotListening, format!("nothing is listening on port {port}")))
}

async fn dial_until_answered(address: IpAddr, port: u16) -> io::Result<TcpStream> {
    loop {
        if let Ok(answer) = timeout(REDIAL_AFTER, TcpStream::connect((address, port))).await {
            return answer;
        }
    }
}

fn listeners(tables: &str) -> Vec<u16> {
    let ports = tables.lines().filter_map(|line| {
        let mut fields = line.split_whitespace();
        let (local, state) = (fields.nth(1)?, fields.nth(1)?);
        u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok().filter(|port| state == LISTENING && *port != AGENT_PORT)
    });
    ports.collect::<BTreeSet<_>>().into_iter().collect()
}
