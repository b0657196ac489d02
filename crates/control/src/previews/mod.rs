//! Ports of a sandbox that are published under unguessable names.
//!
//! A preview belongs to a sandbox's id, not to its guest: it outlasts pauses, restores and restarts,
//! and a fork starts with none. Every open port is in memory, so finding one costs no query. An
//! [`OpenPort`] never changes; making it private or public replaces it, which cuts its connections.

mod admission;
mod port;
pub(crate) mod table;
mod visit;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use sandlot_accounts::{Access, Accounts, Caller};
use sandlot_api::SandboxId;
use sandlot_api::previews::{CreateLink, ExposePort, PortClosed, Preview, PreviewLink};
use sandlot_core::clock::{self, Millis, SECOND};
use sandlot_core::{Error, KeyedLock, Result, Tasks, input};
use sandlot_sandboxes::{LiveSandbox, Observer, Sandboxes, Services};
use sandlot_store::Store;

pub use self::admission::{Admission, Credentials, Entry, Permit};
pub use self::port::OpenPort;
pub(crate) use self::port::UnlistedPorts;
pub use self::visit::{Connected, Visit};

/// The query parameter that carries a link's token.
pub const LINK_PARAMETER: &str = "sandlot_token";
const MAX_PORTS_PER_SANDBOX: usize = 32;
const DEFAULT_LINK_SECONDS: u64 = 3600;
const MAX_LINK_SECONDS: u64 = 7 * 24 * 3600;

/// Where previews are reached, which only the door knows.
pub trait PreviewUrls: Send + Sync {
    /// The origin of the preview with this name.
    fn origin(&self, name: &str) -> String;
}

pub struct Previews {
    store: Store,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    sandboxes: Arc<Sandboxes>,
    by_name: RwLock<HashMap<Arc<str>, Arc<OpenPort>>>,
    /// By sandbox, held from looking at its ports to changing the table and the map.
    changing: KeyedLock,
}

impl Previews {
    pub(crate) fn new(services: &Services, sandboxes: &Arc<Sandboxes>) -> Arc<Self> {
        let Services { store, accounts, tasks, .. } = services.clone();
        let (by_name, changing) = Default::default();
        let this = Arc::new(Self { store, accounts, tasks, sandboxes: sandboxes.clone(), by_name, changing });
        sandboxes.add_observer(&this);
        this
    }

    fn add_all(&self, ports: impl IntoIterator<Item = OpenPort>) {
        self.by_name.write().extend(ports.into_iter().map(|port| (port.name.clone(), Arc::new(port))));
    }

    fn ports_of(&self, sandbox: &SandboxId) -> Vec<Arc<OpenPort>> {
        let all = self.by_name.read();
        let mut ports: Vec<_> = all.values().filter(|port| port.sandbox == *sandbox).cloned().collect();
        ports.sort_by_key(|port| port.number);
        ports
    }

    fn port(&self, sandbox: &SandboxId, number: u16) -> Result<Arc<OpenPort>> {
        let found = self.ports_of(sandbox).into_iter().find(|port| port.number == number);
        found.ok_or_else(|| Error::not_found(format!("port {number} is not exposed")))
    }

    async fn expose(&self, live: &LiveSandbox, request: ExposePort) -> Result<Arc<OpenPort>> {
        let _changing = self.changing.lock(live.id.as_str()).await;
        live.check_alive()?;
        let open = self.ports_of(&live.id);
        let earlier = open.iter().find(|port| port.number == request.port);
        let port = match (earlier, request.private) {
            (Some(port), Some(private)) if private != port.is_private() => port.with_privacy(private),
            (Some(port), _) => return Ok(port.clone()),
            (None, _) if open.len() >= MAX_PORTS_PER_SANDBOX => {
                return Err(Error::quota(format!(
                    "the sandbox is at its limit of {MAX_PORTS_PER_SANDBOX} exposed ports"
                )));
            }
            (None, private) => OpenPort::new(&live.id, request.port).with_privacy(private.unwrap_or(false)),
        };
        table::save(&self.store, &port).await?;
        let port = Arc::new(port);
        self.by_name.write().insert(port.name.clone(), port.clone());
        if let Some(replaced) = earlier {
            replaced.closed.cancel();
            // A power cut must not make it public again.
            self.store.flush().await?;
        }
        Ok(port)
    }

    async fn close(&self, sandbox: &SandboxId, number: u16) -> Result<()> {
        let changing = self.changing.lock(sandbox.as_str()).await;
        let port = self.port(sandbox, number)?;
        table::delete(&self.store, &port).await?;
        self.forget(&port);
        drop(changing);
        self.store.flush().await
    }

    fn forget(&self, port: &OpenPort) {
        self.by_name.write().remove(&port.name);
        port.closed.cancel();
    }

    /// The same port keeps the same URL until it is closed. Nothing need listen on it yet.
    pub async fn expose_port(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        request: ExposePort,
        urls: &dyn PreviewUrls,
    ) -> Result<Preview> {
        let (previews, live) = (self.clone(), self.sandboxes.live(caller, id, Access::Work).await?);
        input::within("port", Some(request.port), 1..=u16::MAX)?;
        let _call = live.activity();
        let port = self.tasks.detach(async move { previews.expose(&live, request).await }).await?;
        Ok(port.view(urls))
    }

    pub async fn list_ports(&self, caller: &Caller, id: &SandboxId, urls: &dyn PreviewUrls) -> Result<Vec<Preview>> {
        self.sandboxes.live(caller, id, Access::Work).await?;
        Ok(self.ports_of(id).iter().map(|port| port.view(urls)).collect())
    }

    pub async fn close_port(self: &Arc<Self>, caller: &Caller, id: &SandboxId, port: u16) -> Result<PortClosed> {
        let (previews, live) = (self.clone(), self.sandboxes.live(caller, id, Access::Work).await?);
        self.tasks.detach(async move { previews.close(&live.id, port).await }).await?;
        Ok(PortClosed { port, closed: true })
    }

    pub async fn create_link(
        &self,
        caller: &Caller,
        id: &SandboxId,
        port: u16,
        request: CreateLink,
        urls: &dyn PreviewUrls,
    ) -> Result<PreviewLink> {
        self.sandboxes.live(caller, id, Access::Work).await?;
        let seconds = input::within("ttl_seconds", request.ttl_seconds, 1..=MAX_LINK_SECONDS)?;
        let wanted = clock::now() + seconds.unwrap_or(DEFAULT_LINK_SECONDS) as Millis * SECOND;
        let expires_at = caller.expires_at().map_or(wanted, |key_end| key_end.min(wanted));
        let port = self.port(id, port)?;
        let token = port.sign_link(caller.identity().1, expires_at).ok_or_else(|| {
            Error::conflict("this preview is public, so its URL is all that is needed; expose it with private: true")
        })?;
        let url = format!("{}/?{LINK_PARAMETER}={token}", urls.origin(&port.name));
        Ok(PreviewLink { url, token, expires_at: clock::timestamp(expires_at) })
    }

    /// Checks nothing: the name is the credential of a public preview.
    pub fn find_preview(&self, name: &str) -> Option<Arc<OpenPort>> {
        let port = self.by_name.read().get(name).cloned()?;
        self.sandboxes.find_live(&port.sandbox).map(|_| port)
    }
}

#[async_trait]
impl Observer for Previews {
    async fn started(self: Arc<Self>) -> Result<()> {
        let stored = table::all(&self.store).await?;
        self.add_all(stored.into_iter().filter(|port| self.sandboxes.find_live(&port.sandbox).is_some()));
        Ok(())
    }

    async fn arrived(self: Arc<Self>, live: &Arc<LiveSandbox>) -> Result<()> {
        self.add_all(table::of_sandbox(&self.store, &live.id).await?);
        Ok(())
    }

    async fn departed(&self, live: &Arc<LiveSandbox>) {
        self.ports_of(&live.id).iter().for_each(|port| self.forget(port));
    }

    async fn ended(&self, live: &Arc<LiveSandbox>) {
        let _changing = self.changing.lock(live.id.as_str()).await;
        let ports = self.ports_of(&live.id);
        ports.iter().for_each(|port| self.forget(port));
        if !ports.is_empty() {
            // A row that stays is dead, and goes with the sandbox's record.
            let _ = table::delete_of(self.store.writer(), &live.id).await;
        }
    }
}
