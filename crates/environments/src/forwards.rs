//! Ports on the host that lead to a server's mail or API, for the harness that acquired the sandbox.
//!
//! SMTP and IMAP clients cannot send a token, so the source address is the credential. A guest's traffic may arrive with
//! the harness's address, through this host, another node, a NAT or a proxy. So a port is either on loopback, which no
//! guest can dial, or in a range that guests are refused on every address.
//!
//! A port is open for as long as its sandbox is on this node. Its number is stored, so that a restart opens it again.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use sandlot_api::local::{ApiAccess, AuthData, MailAddresses};
use sandlot_core::{Error, Result};
use sandlot_protocol::hosted::Launch;
use sandlot_sandboxes::{Kind, LiveSandbox, Sandboxes};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio_util::io::InspectReader;

use crate::catalogue::Server;
use crate::harness::Harness;
use crate::mail::{Address, MailAccount};
use crate::table::{self, LocalRecord};
use crate::{Environments, servers};

/// For one port. Further ones wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 64;
/// A connection keeps its sandbox awake. This is the least that IMAP allows (RFC 9051, 5.4).
const IDLE_LIMIT: Duration = Duration::from_mins(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const GUEST_HOST: &str = "127.0.0.1";

/// The forwarded ports of one server. Sandboxes store it, so it must stay readable.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Forwards {
    harness: Harness,
    /// The host's port, by the guest's. Empty while they are not open.
    ports: BTreeMap<u16, u16>,
}

/// A port that is taken and not yet served.
struct OpenPort {
    listener: TcpListener,
    client: IpAddr,
    guest_port: u16,
    server: Server,
}

impl LocalRecord {
    /// Notes whom the ports are for. They are opened only once the sandbox has been admitted and started.
    pub fn for_harness(mut self, harness: Option<&Harness>) -> Self {
        let with_ports = self.setup.servers.iter().filter(|server| !server.ports().is_empty());
        let planned = |server: &Server| {
            Some((server.name.clone(), Forwards { harness: harness?.clone(), ports: BTreeMap::new() }))
        };
        self.forwards = with_ports.filter_map(planned).collect();
        self
    }
}

impl Environments {
    /// Opens new ports for all the sandbox's servers, or after a failure for none, and stores which.
    pub(super) async fn open_ports(&self, live: &Arc<LiveSandbox>, local: &mut LocalRecord) -> Result<()> {
        let opened = self.bind_new_ports(local).await;
        if opened.is_err() {
            local.forwards.values_mut().for_each(|forwards| forwards.ports.clear());
        }
        table::store_forwards(&self.store, local, self.peers.node_name()).await?;
        self.serve_ports(live, opened?);
        Ok(())
    }

    /// For a sandbox that must go on without ports if it can have none.
    pub(super) async fn replace_ports(&self, live: &Arc<LiveSandbox>, mut local: LocalRecord) {
        if let Err(error) = self.open_ports(live, &mut local).await {
            tracing::warn!(sandbox = %live.id, %error, "a local sandbox has lost its forwarded ports");
        }
    }

    /// After a restart of the daemon. A sandbox that cannot have its old ports gets new ones, but only after all others
    /// have theirs back: it must not take a port at which a harness expects another sandbox.
    pub(super) async fn reopen_ports(&self) -> Result<()> {
        let mut displaced = Vec::new();
        for live in self.sandboxes.all().into_iter().filter(|live| live.record().kind == Kind::Local) {
            let Some(local) = table::find(&self.store, &live.id).await? else { continue };
            match self.bind_old_ports(&local).await {
                Some(opened) => self.serve_ports(&live, opened),
                None => displaced.push((live, local)),
            }
        }
        for (live, local) in displaced {
            self.replace_ports(&live, local).await;
        }
        Ok(())
    }

    async fn bind_old_ports(&self, local: &LocalRecord) -> Option<Vec<OpenPort>> {
        let mut opened = Vec::new();
        for server in &local.setup.servers {
            let Some(Forwards { harness, ports }) = local.forwards.get(&server.name) else { continue };
            for guest_port in server.ports() {
                let is_in_range = |port: &u16| self.ports.range.as_ref().is_some_and(|range| range.contains(port));
                let port = *ports.get(&guest_port).filter(|port| harness.bind.is_loopback() || is_in_range(port))?;
                let listener = TcpListener::bind((harness.bind, port)).await.ok()?;
                opened.push(OpenPort { listener, client: harness.client, guest_port, server: server.clone() });
            }
        }
        Some(opened)
    }

    async fn bind_new_ports(&self, local: &mut LocalRecord) -> Result<Vec<OpenPort>> {
        let mut opened = Vec::new();
        for server in &local.setup.servers {
            let Some(Forwards { harness, ports }) = local.forwards.get_mut(&server.name) else { continue };
            let failed = |cause| Error::unavailable(format!("no port could be opened for {}: {cause}", server.name));
            if self.peers.has_other_nodes() {
                let here = self.ports.on_this_node(harness.client);
                *harness = here.ok_or_else(|| failed(io::ErrorKind::AddrNotAvailable.into()))?;
            }
            for guest_port in server.ports() {
                let listener = self.bind_free_port(harness.bind).await.map_err(failed)?;
                ports.insert(guest_port, listener.local_addr().map_err(failed)?.port());
                opened.push(OpenPort { listener, client: harness.client, guest_port, server: server.clone() });
            }
        }
        Ok(opened)
    }

    /// The search starts at random, so that a port that has just closed seldom leads to another sandbox at once.
    async fn bind_free_port(&self, address: IpAddr) -> io::Result<TcpListener> {
        if address.is_loopback() {
            return TcpListener::bind((address, 0)).await;
        }
        let range = self.ports.range.clone().ok_or_else(|| io::Error::other("ports are only for loopback here"))?;
        let start = rand::random_range(range.clone());
        for port in (start..=*range.end()).chain(*range.start()..start) {
            match TcpListener::bind((address, port)).await {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                bound => return bound,
            }
        }
        Err(io::Error::other("all of --local-ports are taken; release a sandbox, or have the operator widen the range"))
    }

    fn serve_ports(&self, live: &Arc<LiveSandbox>, ports: Vec<OpenPort>) {
        for port in ports {
            let (tasks, sandboxes, live) = (self.tasks.clone(), self.sandboxes.clone(), live.clone());
            self.tasks.spawn(async move {
                tokio::select! {
                    _ = tasks.until_shutdown(port.serve(sandboxes, live.clone())) => {}
                    _ = live.ended() => {}
                }
            });
        }
    }
}

impl OpenPort {
    /// Dropping it closes the port and its connections.
    async fn serve(self, sandboxes: Arc<Sandboxes>, live: Arc<LiveSandbox>) {
        let env = live.record().spec.image.env.clone();
        let server = Arc::new(servers::launch(&self.server, env, &MailAccount::default_for(None)));
        let (room, mut connections) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), tokio::task::JoinSet::new());
        while let Ok(permit) = room.clone().acquire_owned().await {
            while connections.try_join_next().is_some() {}
            match self.listener.accept().await {
                Ok((stream, peer)) if peer.ip().to_canonical() == self.client => {
                    let (sandboxes, live, server) = (sandboxes.clone(), live.clone(), server.clone());
                    connections.spawn(async move {
                        if let Err(error) = relay(&sandboxes, &live, &server, self.guest_port, stream).await {
                            tracing::debug!(sandbox = %live.id, %error, "could not forward a connection");
                        }
                        drop(permit);
                    });
                }
                Ok((_, peer)) => {
                    tracing::debug!(sandbox = %live.id, %peer, "refused a connection from another address")
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }
}

async fn relay(
    sandboxes: &Arc<Sandboxes>,
    live: &Arc<LiveSandbox>,
    server: &Launch,
    port: u16,
    stream: TcpStream,
) -> Result<()> {
    let awake = sandboxes.wake_for_visitor(live).await?;
    // The server starts the daemons behind its ports, and after a cold boot nothing else has.
    awake.guest.greet_server(server).await?;
    let tunnel = awake.guest.connect(port).await?;
    let _ = stream.set_nodelay(true);
    copy_while_active(stream, tunnel, IDLE_LIMIT).await;
    Ok(())
}

/// Until both sides have hung up, one has failed, or neither has sent anything for `idle_limit`.
async fn copy_while_active(
    one: impl AsyncRead + AsyncWrite + Unpin,
    other: impl AsyncRead + AsyncWrite + Unpin,
    idle_limit: Duration,
) {
    let traffic = Notify::new();
    let note = |_: &[u8]| traffic.notify_one();
    let (mut one, mut other) = (InspectReader::new(one, note), InspectReader::new(other, note));
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut one, &mut other) => {}
        () = async { while tokio::time::timeout(idle_limit, traffic.notified()).await.is_ok() {} } => {}
    }
}

/// Without forwarded ports, the harness's addresses are those inside the sandbox.
pub(super) fn auth_data(server: &Server, email: Option<&Address>, forwards: Option<&Forwards>) -> Option<AuthData> {
    let inside = |port: u16| (GUEST_HOST.to_owned(), port);
    let outside = |port: u16| {
        let forwarded = forwards.and_then(|open| Some((open.harness.host.clone(), *open.ports.get(&port)?)));
        forwarded.unwrap_or_else(|| inside(port))
    };
    if let Some(mail) = &server.mail {
        let addresses = |locate: &dyn Fn(u16) -> (String, u16)| {
            let ((imap_server, imap_port), (smtp_server, smtp_port)) = (locate(mail.imap_port), locate(mail.smtp_port));
            MailAddresses { imap_server, imap_port, smtp_server, smtp_port }
        };
        return Some(AuthData::Mail(MailAccount::default_for(email).access(addresses(&outside), addresses(&inside))));
    }
    let api = server.api.as_ref()?;
    let urls = |locate: &dyn Fn(u16) -> (String, u16)| -> BTreeMap<String, String> {
        let url = |(host, port): (String, u16)| {
            if host.contains(':') { format!("http://[{host}]:{port}") } else { format!("http://{host}:{port}") }
        };
        api.urls.iter().map(|(name, &port)| (name.clone(), url(locate(port)))).collect()
    };
    let mut settings = api.auth_data.clone();
    settings.extend(urls(&outside));
    Some(AuthData::Api(ApiAccess { settings, in_sandbox: urls(&inside) }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;
    use crate::Catalogue;

    #[test]
    fn the_harness_is_given_the_hosts_ports_and_scripts_keep_the_guests() {
        let catalogue = Catalogue::load(None).unwrap();
        let server = |name| catalogue.server(name, None).unwrap().unwrap();
        for (host, url) in [("a.test", "http://a.test:9"), ("::1", "http://[::1]:9")] {
            let address = "::1".parse().unwrap();
            let harness = Harness { client: address, bind: address, host: host.into() };
            let forwards = Forwards { harness, ports: [(1143, 8), (20001, 9)].into() };
            let described = |name| json!(auth_data(server(name), None, Some(&forwards)));
            let mail = described("poste_email_toolathlon");
            assert_eq!((&mail["imap_server"], &mail["imap_port"]), (&json!(host), &json!(8)));
            assert_eq!(mail["in_sandbox"]["imap_port"], 1143);
            assert_eq!(described("canvas")["base_url"], url);
        }
    }

    #[tokio::test]
    async fn a_connection_that_falls_silent_is_closed_although_both_sides_hold_it() {
        let ((mut harness, near), (far, mut guest)) = (duplex(64), duplex(64));
        harness.write_all(b"NOOP").await.unwrap();
        let copying = copy_while_active(near, far, Duration::from_millis(50));
        tokio::time::timeout(Duration::from_secs(60), copying).await.unwrap();
        let mut passed = String::new();
        guest.read_to_string(&mut passed).await.unwrap();
        assert_eq!(passed, "NOOP");
    }
}
