//! A sandbox's network namespace and the gateway that is its only way out.
//!
//! The namespace holds one link, to the guest, and no route beyond it. The guest's TCP and DNS are
//! redirected to sockets that this process holds there; the gateway judges each connection and
//! dials out from the host's side itself.
//!
//! The namespaces are mounted in the slot's directory, so they outlive this process, while the
//! sockets do not: with no daemon, every connection is refused. A [`Network`] reaches nothing
//! until it is given a [`Policy`].

mod address;
mod authority;
mod connection;
mod dns;
mod egress;
mod gateway;
mod group;
mod kernel;
mod log;
mod meter;
mod mirrors;
mod names;
mod opening;
mod policy;
mod redact;
mod requests;
mod resolver;
mod rule;
mod secret;
mod shortcuts;
mod stop;
mod upstream;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::select_ok;
use sandlot_protocol::link::{AGENT_PORT, GUEST_ADDRESS};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio_util::sync::CancellationToken;

pub use self::address::{AddressClass, classify};
use self::egress::Egress;
pub use self::gateway::{Gateway, Settings};
pub use self::group::{Group, Member, host_name};
use self::kernel::Namespace;
pub use self::kernel::{TAP_NAME, Wire};
pub use self::log::{Activity, LogEntry, Standing, Verdict, trim_log};
pub use self::policy::{Policy, Rules};
pub use self::rule::{Rule, RuleError};
pub use self::secret::Secret;
use self::shortcuts::Shortcuts;
pub use self::upstream::Duplex;
use crate::host::blocking;
use crate::link::{Dial, Shortcut};
use crate::{Context, Result};

const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// A guest that is still starting drops packets, and the kernel would wait a second to try again.
const DIAL_ATTEMPTS_AT_MS: [u64; 6] = [0, 25, 75, 175, 375, 700];
/// If a direct connection takes longer, the agent dials instead, since it can say what is wrong.
const SHORTCUT_DEADLINE: Duration = Duration::from_millis(200);

/// One sandbox's network. Dropping it closes its sockets and leaves its namespaces.
pub struct Network {
    namespace: Namespace,
    runtime_namespace: PathBuf,
    egress: Arc<Egress>,
    /// `None` for a VM: there the hop is cheap, and only the agent can close what a restored copy inherits.
    shortcuts: Option<Shortcuts>,
    closed: CancellationToken,
}

impl Network {
    /// Makes the namespaces in `dir`. Only `uid` may open the tap device. After a failure, call [`Self::remove`].
    pub async fn create(gateway: &Arc<Gateway>, dir: &Path, wire: Wire, uid: u32) -> Result<Arc<Self>> {
        let owned = dir.to_owned();
        blocking(move || kernel::build(&owned, wire, uid)).await?;
        Self::adopt(gateway, dir, wire).await
    }

    /// Serves the namespaces that [`Self::create`] left in `dir`, in this process or an earlier one.
    pub async fn adopt(gateway: &Arc<Gateway>, dir: &Path, wire: Wire) -> Result<Arc<Self>> {
        let (gateway, dir) = (gateway.clone(), dir.to_owned());
        blocking(move || {
            let namespace = Namespace::open(&kernel::gateway_namespace(&dir)).context("opening a network namespace")?;
            let (tcp, udp) = namespace.within(kernel::listen).context("listening in a network namespace")?;
            let tcp = TcpListener::from_std(tcp).context("watching the gateway's listener")?;
            let udp = UdpSocket::from_std(udp).context("watching the gateway's DNS socket")?;
            let egress = Arc::new(Egress::new(gateway, &dir));
            egress.names().load(&dir).context("reading a sandbox's names")?;

            let closed = CancellationToken::new();
            tokio::spawn(closed.clone().run_until_cancelled_owned(connection::accept(egress.clone(), tcp)));
            tokio::spawn(closed.clone().run_until_cancelled_owned(dns::serve_udp(egress.clone(), udp)));
            let runtime_namespace = kernel::runtime_namespace(&dir, wire);
            let shortcuts = matches!(wire, Wire::Veth).then(Shortcuts::default);
            Ok(Arc::new(Self { namespace, runtime_namespace, egress, shortcuts, closed }))
        })
        .await
    }

    /// Unmounts the namespaces in `dir`, if there are any. It blocks on file I/O.
    pub fn remove(dir: &Path) -> Result<()> {
        kernel::remove(dir).context("removing a network namespace")
    }

    /// The namespace to start the runtime in.
    pub fn runtime_namespace(&self) -> PathBuf {
        self.runtime_namespace.clone()
    }

    /// Takes effect at once, and cuts the connections that it does not allow.
    pub fn set_policy(&self, policy: Policy) {
        self.egress.set_policy(policy);
    }

    /// Resets and refuses direct connections to the guest, none of which may be open during a snapshot.
    pub fn set_shortcuts_barred(&self, barred: bool) {
        self.shortcuts.iter().for_each(|shortcuts| shortcuts.set_barred(barred));
    }

    /// Ends every outbound connection, as the guest's side of them has died in a snapshot.
    pub fn cut_connections(&self) {
        self.egress.cut_connections();
    }

    /// Puts beside a snapshot what the DNS answers in its memory stand for.
    pub fn save(&self, snapshot: &Path) -> Result<()> {
        self.egress.names().write(snapshot).context("saving a sandbox's names")
    }

    /// Takes over what [`Self::save`] left, if anything.
    pub fn restore(&self, snapshot: &Path) -> Result<()> {
        self.egress.names().load(snapshot).context("restoring a sandbox's names")
    }

    /// The latest connections and unanswered look-ups, oldest first.
    pub fn log(&self) -> Vec<LogEntry> {
        self.egress.log.entries()
    }

    /// Ends all outbound traffic for good.
    pub fn close(&self) {
        self.closed.cancel();
        self.egress.close();
    }

    async fn dial_after(&self, port: u16, delay: Duration) -> io::Result<io::Result<TcpStream>> {
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let socket = self.namespace.within(TcpSocket::new_v4)?;
        socket.set_nodelay(true)?;
        Ok(socket.connect(SocketAddr::from((GUEST_ADDRESS, port))).await)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.close();
    }
}

#[async_trait]
impl Dial for Network {
    async fn dial(&self) -> io::Result<TcpStream> {
        // Attempts overlap, so a slow guest's late answer to the first one still counts.
        let attempts = DIAL_ATTEMPTS_AT_MS.map(|at| Box::pin(self.dial_after(AGENT_PORT, Duration::from_millis(at))));
        let (first_answer, _) = tokio::time::timeout(DIAL_DEADLINE, select_ok(attempts)).await??;
        first_answer
    }

    async fn shortcut(&self, port: u16) -> Option<Shortcut> {
        // The agent trusts the gateway's address, which a visitor must not borrow.
        let shortcuts = self.shortcuts.as_ref().filter(|_| port != AGENT_PORT)?;
        let dialled = tokio::time::timeout(SHORTCUT_DEADLINE, self.dial_after(port, Duration::ZERO)).await;
        shortcuts.add(dialled.ok()?.ok()?.ok()?)
    }
}
