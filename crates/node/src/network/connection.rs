//! One TCP connection of a guest, from its redirect to its end.
//!
//! The address that the guest dialled gives the name. The gateway resolves that name itself, keeps
//! the addresses that the policy and the operator allow, and dials those very addresses. Then it
//! copies bytes, or passes on HTTP requests where it must see them, until either side ends or a new
//! policy forbids it. A refusal is logged before the guest sees its reset.
//!
//! A name of the sandbox's group is neither resolved nor judged: the group carries that connection.

use std::io;
use std::net::{IpAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::address::Access;
use super::dns;
use super::egress::Egress;
use super::kernel::DNS_PORT;
use super::log::{Activity, LiveEntry, Verdict};
use super::meter::Metered;
use super::names::is_stand_in;
use super::opening::Opening;
use super::policy::{Policy, Refusal};
use super::requests::Relay;
use super::rule::{Name, Target};
use super::stop::Stop;
use super::upstream::{Destination, Stream, copy, in_time, tuned};

/// The wait when the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn accept(egress: Arc<Egress>, listener: TcpListener) {
    loop {
        match listener.accept().await {
            Ok((guest, _)) => {
                if let Err(error) = start(&egress, guest) {
                    tracing::debug!(%error, "a guest's connection ended before it was served");
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a guest's connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn start(egress: &Arc<Egress>, guest: TcpStream) -> io::Result<()> {
    let dialled = SockRef::from(&guest).original_dst_v4()?.as_socket_ipv4().ok_or(io::ErrorKind::InvalidData)?;
    let guest = tuned(guest)?;
    let (egress, generation) = (egress.clone(), egress.generation());
    let permit = egress.connections.clone().try_acquire_owned();
    if dialled.port() == DNS_PORT && permit.is_ok() {
        tokio::spawn(async move {
            generation.run_until_cancelled(dns::serve_tcp(&egress, guest)).await;
            drop(permit);
        });
        return Ok(());
    }

    let name = egress.names().get(*dialled.ip());
    let address = Some(IpAddr::V4(*dialled.ip())).filter(|_| !is_stand_in(*dialled.ip()) || name.is_none());
    let log_entry = egress.log.begin(Activity::Connection, name.as_ref(), address, Some(dialled.port()));
    let guest = Metered::new(guest, log_entry.clone(), egress.sending.clone(), egress.receiving.clone());
    if permit.is_err() {
        Stop::from(Refusal::TooManyConnections(egress.gateway.settings.max_connections)).log_to(&log_entry);
        return Ok(());
    }
    tokio::spawn(async move {
        let connection = Connection { egress: &egress, log_entry: &log_entry };
        generation.run_until_cancelled(connection.serve(guest, dialled, name)).await;
        log_entry.end();
        drop(permit);
    });
    Ok(())
}

struct Connection<'a> {
    egress: &'a Egress,
    log_entry: &'a LiveEntry,
}

/// A connection that has been allowed and dialled.
struct Established {
    destination: Destination,
    /// The name in the guest's first bytes.
    claimed: Option<Name>,
    server: Stream,
    forwarding: Forwarding,
}

enum Forwarding {
    Bytes,
    Requests(Relay),
    /// The gateway ends the guest's TLS; its own to the server is verified already.
    Intercepted(Relay, TlsAcceptor),
}

impl Connection<'_> {
    async fn serve(&self, mut guest: Metered, dialled: SocketAddrV4, name: Option<Name>) {
        if let (Some(group), Some(name)) = (&self.egress.policy().group, &name)
            && group.find(name.as_str()).await.is_some()
        {
            let relayed = group.relay(name.as_str(), dialled.port(), &mut guest).await;
            return relayed.unwrap_or_else(|error| Stop::from(error).log_to(self.log_entry));
        }
        // Taken before any judgement, so that no change in between is missed.
        let policy = self.egress.watch_policy();
        let established = match self.open(&mut guest, dialled, name, policy.clone()).await {
            Ok(established) => established,
            Err(stop) => return stop.log_to(self.log_entry),
        };
        let revoked = async {
            let refusal = revocation(policy, &established.destination, established.claimed.as_ref()).await;
            Stop::Cut(refusal).log_to(self.log_entry);
        };
        tokio::select! {
            biased;
            () = revoked => {}
            // Either side may hang up in any way; the connection was still allowed.
            _ = self.forward(guest, established.server, established.forwarding) => {}
        }
    }

    async fn open(
        &self,
        guest: &mut Metered,
        dialled: SocketAddrV4,
        name: Option<Name>,
        policy: watch::Receiver<Arc<Policy>>,
    ) -> Result<Established, Stop> {
        let upstream = &self.egress.gateway.upstream;
        let (mut destination, access) = self.destination(dialled, name).await?;

        // Only clients that speak first can go these two ways, so nothing is dialled until they have.
        let mut early = None;
        if access == Access::ForItsName || upstream.wants_requests(&destination) {
            early = Some(Opening::read(guest).await);
        }
        let pinned = destination.name.clone().filter(|_| access == Access::ForItsName);
        if let Some(name) = pinned.as_ref().filter(|name| early.as_ref().and_then(Opening::name) != Some(name)) {
            return Err(Refusal::WrongName(name.clone()).into());
        }
        if pinned.is_some() && matches!(early, Some(Opening::Tls { may_be_http1: false, .. })) {
            return Err(Refusal::NotHttp1.into());
        }
        let (mut server, via_proxy) =
            if matches!(early, Some(Opening::Http { .. })) && upstream.wants_requests(&destination) {
                upstream.dial_for_requests(&destination).await.map(|(server, via_proxy)| (server, Some(via_proxy)))?
            } else {
                (self.dial(&mut destination).await?, None)
            };
        let opening = match early {
            Some(opening) => opening,
            None => tokio::select! {
                () = guest.speaks() => Opening::read(guest).await,
                _ = server.fill_buf() => Opening::Other,
                refusal = revocation(policy, &destination, None) => return Err(Stop::Cut(refusal)),
            },
        };

        let policy = self.egress.policy();
        let claimed = opening.name().cloned();
        judge(&policy, &destination, claimed.as_ref())?;
        // Behind a private name, only the `Host` inside the TLS tells which site a request is for.
        let must_decrypt = |name: &&Name| {
            pinned.is_some() || policy.secrets.iter().any(|secret| secret.is_for(name, destination.port))
        };
        let forwarding = match (opening, destination.name.as_ref().filter(must_decrypt)) {
            (Opening::Tls { name: Some(asked), may_be_http1: true }, Some(name)) if asked == *name => {
                server = upstream.secure(name.as_str(), server).await.map_err(untrusted)?;
                self.log_entry.update(|entry| entry.intercepted = true);
                let relay = Relay { host: Some(asked), secrets_port: Some(destination.port), via_proxy };
                Forwarding::Intercepted(relay, self.egress.gateway.authority.server_for(name)?.into())
            }
            (Opening::Http { .. }, _) if pinned.is_some() || via_proxy.is_some() => {
                Forwarding::Requests(Relay { host: pinned, secrets_port: None, via_proxy })
            }
            _ => Forwarding::Bytes,
        };
        Ok(Established { destination, claimed, server, forwarding })
    }

    /// The addresses that may be dialled for what the guest dialled, and on what terms.
    async fn destination(&self, dialled: SocketAddrV4, name: Option<Name>) -> Result<(Destination, Access), Stop> {
        let (given, port) = (IpAddr::V4(*dialled.ip()), dialled.port());
        let policy = self.egress.policy();
        let is_real = !is_stand_in(*dialled.ip());
        let mut addresses = match name.as_ref().map(|name| policy.judge_look_up(name).map(|()| name)) {
            Some(Ok(name)) => self.egress.resolve(name).await?,
            _ if is_real => vec![given],
            Some(Err(refusal)) => return Err(refusal.into()),
            None => return Err(Refusal::UnknownStandIn.into()),
        };
        addresses.sort_by_key(|address| *address != given);

        let (mut access, mut first_refusal) = (Access::Open, None);
        addresses.retain(|address| {
            let target = Target { name: name.as_ref(), address: Some(*address), port };
            match self.egress.gateway.admit(target).and_then(|access| policy.judge(target).map(|()| access)) {
                Ok(Access::Open) => {}
                Ok(Access::ForItsName) => access = Access::ForItsName,
                Err(refusal) => {
                    first_refusal.get_or_insert(refusal);
                    return false;
                }
            }
            true
        });
        if let Some(refusal) = first_refusal.filter(|_| addresses.is_empty()) {
            return Err(refusal.into());
        }
        let destination = Destination { name, addresses, port };
        judge(&policy, &destination, None)?;
        Ok((destination, access))
    }

    async fn dial(&self, destination: &mut Destination) -> io::Result<Stream> {
        let dialled = self.egress.gateway.upstream.dial(destination).await?;
        if let Some(address) = dialled.address {
            destination.addresses = vec![address];
            self.log_entry.update(|entry| entry.address = Some(address));
        }
        Ok(dialled.stream)
    }

    async fn forward(&self, guest: Metered, server: Stream, forwarding: Forwarding) -> io::Result<()> {
        match forwarding {
            Forwarding::Bytes => copy(guest, server).await,
            Forwarding::Requests(relay) => relay.run(self.egress, self.log_entry, guest, server).await,
            Forwarding::Intercepted(relay, acceptor) => match in_time(acceptor.accept(guest)).await {
                Ok(guest) => relay.run(self.egress, self.log_entry, guest, server).await,
                Err(error) => {
                    let reason = format!("the client did not accept the gateway's certificate: {error}");
                    self.log_entry.end_as(Verdict::Failed, reason);
                    Err(error)
                }
            },
        }
    }
}

/// Sites share addresses, so the name that the guest asks the server for must be allowed as well.
fn judge(policy: &Policy, destination: &Destination, claimed: Option<&Name>) -> Result<(), Refusal> {
    let judge_as = |name| {
        let target = |address| Target { name, address, port: destination.port };
        match &destination.addresses[..] {
            [] => policy.judge(target(None)),
            addresses => addresses.iter().try_for_each(|address| policy.judge(target(Some(*address)))),
        }
    };
    judge_as(destination.name.as_ref())?;
    let Some(claimed) = claimed else { return Ok(()) };
    judge_as(Some(claimed)).map_err(|cause| Refusal::Claimed { claimed: claimed.clone(), cause: Box::new(cause) })
}

/// Waits for a policy that forbids the connection.
async fn revocation(
    mut policy: watch::Receiver<Arc<Policy>>,
    destination: &Destination,
    claimed: Option<&Name>,
) -> Refusal {
    while policy.changed().await.is_ok() {
        if let Err(refusal) = judge(&policy.borrow_and_update(), destination, claimed) {
            return refusal;
        }
    }
    std::future::pending().await
}

fn untrusted(error: io::Error) -> Stop {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(why)) => Refusal::Untrusted(why.to_string()).into(),
        _ => error.into(),
    }
}
