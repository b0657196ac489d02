//! Ports on the host's loopback that lead to a server's mail or API, for a harness on the same host.
//!
//! SMTP and IMAP clients cannot send a token, so the source address is the credential. Only loopback's is good for that:
//! guests' traffic leaves with the host's other addresses. A port is open for as long as its sandbox lives, and its
//! number is stored, so that a restart of the daemon opens it again.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use sandlot_api::local::{ApiAccess, AuthData};
use sandlot_core::{Error, Result};
use sandlot_protocol::hosted::Launch;
use sandlot_sandboxes::{LiveSandbox, Sandboxes};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::catalogue::Server;
use crate::mail::{Address, MailAccount};
use crate::table::{self, LocalRecord};
use crate::{Environments, servers};

/// For one port. Further ones wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
pub(super) const GUEST_HOST: &str = "127.0.0.1";

/// The forwarded ports of one server. Sandboxes store it, so it must stay readable.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Forwards {
    client: IpAddr,
    /// The host's port, by the guest's.
    ports: BTreeMap<u16, u16>,
}

/// A port that is taken and not yet served.
pub(super) struct OpenPort {
    listener: TcpListener,
    client: IpAddr,
    guest_port: u16,
    server: Server,
}

impl Environments {
    /// Takes a free port for each one that the sandbox's servers offer, and notes them in its record.
    pub(super) async fn open_ports(&self, local: &mut LocalRecord, client: Option<IpAddr>) -> Result<Vec<OpenPort>> {
        let mut opened = Vec::new();
        // Clients of a cluster reach its replicas, and a sandbox may move between nodes.
        let Some(client) = client.filter(|client| client.is_loopback() && !self.peers.has_other_nodes()) else {
            return Ok(opened);
        };
        for server in &local.setup.servers {
            for guest_port in server.ports() {
                let failed =
                    |cause| Error::unavailable(format!("no port could be opened for {}: {cause}", server.name));
                let listener = TcpListener::bind((loopback_of(client), 0)).await.map_err(failed)?;
                let forwards = local.forwards.entry(server.name.clone());
                let forwards = forwards.or_insert(Forwards { client, ports: BTreeMap::new() });
                forwards.ports.insert(guest_port, listener.local_addr().map_err(failed)?.port());
                opened.push(OpenPort { listener, client, guest_port, server: server.clone() });
            }
        }
        Ok(opened)
    }

    /// After a restart of the daemon. A server loses its ports if another program has taken one, so that no harness is
    /// sent to that program.
    pub(super) async fn reopen_ports(&self, live: &Arc<LiveSandbox>, local: &LocalRecord) {
        for (server, server_id) in local.setup.servers.iter().zip(&local.server_ids) {
            let Some(&Forwards { client, ref ports }) = local.forwards.get(&server.name) else { continue };
            let reopen = ports.iter().map(|(&guest_port, &port)| async move {
                let listener = TcpListener::bind((loopback_of(client), port)).await;
                listener.map(|listener| OpenPort { listener, client, guest_port, server: server.clone() })
            });
            match futures_util::future::try_join_all(reopen).await {
                Ok(opened) => self.serve_ports(live, opened),
                Err(error) => {
                    let forgotten = table::forget_forwards(&self.store, server_id, server).await.is_ok();
                    tracing::warn!(sandbox = %live.id, server.name, %error, forgotten, "could not open a port again");
                }
            }
        }
    }

    pub(super) fn serve_ports(&self, live: &Arc<LiveSandbox>, ports: Vec<OpenPort>) {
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

fn loopback_of(client: IpAddr) -> IpAddr {
    if client.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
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
    mut stream: TcpStream,
) -> Result<()> {
    let awake = sandboxes.wake_for_visitor(live).await?;
    // The server starts the daemons behind its ports, and after a cold boot nothing else has.
    awake.guest.greet_server(server).await?;
    let mut tunnel = awake.guest.connect(port).await?;
    // Either side may hang up at any time, and the other learns of it by the close.
    let _ = stream.set_nodelay(true);
    let _ = tokio::io::copy_bidirectional(&mut stream, &mut tunnel).await;
    Ok(())
}

/// Without forwarded ports, the addresses are those inside the sandbox.
pub(super) fn auth_data(server: &Server, email: Option<&Address>, forwards: Option<&Forwards>) -> Option<AuthData> {
    let host = forwards.map_or(Ipv4Addr::LOCALHOST.into(), |forwards| loopback_of(forwards.client));
    let port = |inner: u16| forwards.and_then(|forwards| forwards.ports.get(&inner).copied()).unwrap_or(inner);
    if let Some(mail) = &server.mail {
        let (imap, smtp) = (port(mail.imap_port), port(mail.smtp_port));
        let from_host = json!({"imap_server": host, "imap_port": imap, "smtp_server": host, "smtp_port": smtp});
        return Some(AuthData::Mail(MailAccount::default_for(email).access(mail, forwards.map(|_| from_host))));
    }
    let api = server.api.as_ref()?;
    let urls = |url: &dyn Fn(u16) -> String| -> BTreeMap<String, String> {
        api.urls.iter().map(|(name, &inner)| (name.clone(), url(inner))).collect()
    };
    let mut settings = api.auth_data.clone();
    settings.extend(urls(&|inner| format!("http://{}", SocketAddr::new(host, port(inner)))));
    Some(AuthData::Api(ApiAccess { settings, in_sandbox: urls(&|inner| format!("http://{GUEST_HOST}:{inner}")) }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Catalogue;

    #[test]
    fn a_client_is_given_its_own_kind_of_loopback_and_scripts_keep_the_guests_ports() {
        let catalogue = Catalogue::load(None).unwrap();
        let server = |name| catalogue.server(name, None).unwrap().unwrap();
        for (client, host, url) in [("127.0.0.9", "127.0.0.1", "http://127.0.0.1:9"), ("::1", "::1", "http://[::1]:9")]
        {
            let forwards = Forwards { client: client.parse().unwrap(), ports: [(1143, 8), (20001, 9)].into() };
            let described = |name| json!(auth_data(server(name), None, Some(&forwards)));
            let mail = described("poste_email_toolathlon");
            assert_eq!((&mail["from_host"]["imap_server"], &mail["from_host"]["imap_port"]), (&json!(host), &json!(8)));
            assert_eq!(mail["imap_port"], 1143);
            assert_eq!(described("canvas")["base_url"], url);
        }
    }
}
