//! Ports of a sandbox that are published under unguessable names.
//!
//! A preview belongs to a sandbox's id, not to its guest: it outlasts pauses, restores and restarts,
//! and a fork starts with none. Every open port is in memory, so finding one costs no query. An
//! [`OpenPort`] never changes; making it private or public replaces it, which cuts its connections.

mod permit;
mod port;
mod visit;

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use async_trait::async_trait;
use sandlot_api::SandboxId;
use sandlot_api::previews::{CreateLink, ExposePort, PortClosed, Preview, PreviewLink};
use tokio::sync::Mutex;

pub use self::permit::Permit;
pub use self::port::OpenPort;
pub use self::visit::{Connected, Visit};
use crate::clock::{self, Millis, SECOND};
use crate::hooks::Hooks;
use crate::store::{self, Store};
use crate::{Access, Caller, Control, Error, Live, Result, Settings, input};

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

type Ports = HashMap<Arc<str>, Arc<OpenPort>>;

pub(crate) struct State {
    by_name: RwLock<Ports>,
    /// Held from looking at the ports to changing the table and the map.
    changing: Mutex<()>,
}

impl State {
    pub(crate) async fn open(_settings: &Settings, store: &Store) -> Result<Self> {
        let stored: Vec<OpenPort> = store::query_as("SELECT * FROM previews").fetch_all(store.reader()).await?;
        let by_name = stored.into_iter().map(|port| (port.name.clone(), Arc::new(port))).collect();
        Ok(Self { by_name: RwLock::new(by_name), changing: Mutex::default() })
    }

    fn ports_of(&self, sandbox: &SandboxId) -> Vec<Arc<OpenPort>> {
        let all = self.by_name.read().unwrap_or_else(PoisonError::into_inner);
        let mut ports: Vec<_> = all.values().filter(|port| port.sandbox == *sandbox).cloned().collect();
        ports.sort_by_key(|port| port.number);
        ports
    }

    fn port(&self, sandbox: &SandboxId, number: u16) -> Result<Arc<OpenPort>> {
        let found = self.ports_of(sandbox).into_iter().find(|port| port.number == number);
        found.ok_or_else(|| Error::not_found(format!("port {number} is not exposed")))
    }

    fn edit(&self) -> RwLockWriteGuard<'_, Ports> {
        self.by_name.write().unwrap_or_else(PoisonError::into_inner)
    }

    async fn expose(&self, store: &Store, live: &Live, request: ExposePort) -> Result<Arc<OpenPort>> {
        let _changing = self.changing.lock().await;
        live.check_alive()?;
        let open = self.ports_of(&live.id);
        let earlier = open.iter().find(|port| port.number == request.port);
        let port = match (earlier, request.private) {
            (Some(port), Some(private)) if private != port.is_private() => port.with_privacy(private),
            (Some(port), _) => return Ok(port.clone()),
            (None, _) if open.len() >= MAX_PORTS_PER_SANDBOX => {
                return Err(Error::limit(format!(
                    "the sandbox is at its limit of {MAX_PORTS_PER_SANDBOX} exposed ports"
                )));
            }
            (None, private) => OpenPort::new(&live.id, request.port).with_privacy(private.unwrap_or(false)),
        };
        port.save(store).await?;
        let port = Arc::new(port);
        self.edit().insert(port.name.clone(), port.clone());
        if let Some(replaced) = earlier {
            replaced.closed.cancel();
            // A power cut must not make it public again.
            store.flush().await?;
        }
        Ok(port)
    }

    async fn close(&self, store: &Store, sandbox: &SandboxId, number: u16) -> Result<()> {
        let changing = self.changing.lock().await;
        let port = self.port(sandbox, number)?;
        port.delete(store).await?;
        self.forget(&port);
        drop(changing);
        store.flush().await
    }

    fn forget(&self, port: &OpenPort) {
        self.edit().remove(&port.name);
        port.closed.cancel();
    }
}

impl Control {
    /// The same port keeps the same URL until it is closed. Nothing need listen on it yet.
    pub async fn expose_port(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        request: ExposePort,
        urls: &dyn PreviewUrls,
    ) -> Result<Preview> {
        let (control, live) = (self.clone(), self.live(caller, id, Access::Work).await?);
        input::within("port", Some(request.port), 1..=u16::MAX)?;
        let _call = live.activity();
        let port = self.detach(async move { control.previews.expose(&control.store, &live, request).await }).await?;
        Ok(port.view(urls))
    }

    pub async fn list_ports(&self, caller: &Caller, id: &SandboxId, urls: &dyn PreviewUrls) -> Result<Vec<Preview>> {
        self.live(caller, id, Access::Work).await?;
        Ok(self.previews.ports_of(id).iter().map(|port| port.view(urls)).collect())
    }

    pub async fn close_port(self: &Arc<Self>, caller: &Caller, id: &SandboxId, port: u16) -> Result<PortClosed> {
        let (control, live) = (self.clone(), self.live(caller, id, Access::Work).await?);
        self.detach(async move { control.previews.close(&control.store, &live.id, port).await }).await?;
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
        self.live(caller, id, Access::Work).await?;
        let seconds = input::within("ttl_seconds", request.ttl_seconds, 1..=MAX_LINK_SECONDS)?;
        let wanted = clock::now() + seconds.unwrap_or(DEFAULT_LINK_SECONDS) as Millis * SECOND;
        let expires_at = caller.expires_at().map_or(wanted, |key_end| key_end.min(wanted));
        let port = self.previews.port(id, port)?;
        let token = port.sign_link(caller.identity().1, expires_at).ok_or_else(|| {
            Error::conflict("this preview is public, so its URL is all that is needed; expose it with private: true")
        })?;
        let url = format!("{}/?{LINK_PARAMETER}={token}", urls.origin(&port.name));
        Ok(PreviewLink { url, token, expires_at: clock::timestamp(expires_at) })
    }

    /// Checks nothing: the name is the credential of a public preview.
    pub fn find_preview(&self, name: &str) -> Option<Arc<OpenPort>> {
        let port = self.previews.by_name.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()?;
        self.find_live(&port.sandbox).map(|_| port)
    }
}

#[async_trait]
impl Hooks for State {
    async fn opened(&self, control: &Arc<Control>) -> Result<()> {
        self.edit().retain(|_, port| control.find_live(&port.sandbox).is_some());
        Ok(())
    }

    async fn arrived(&self, control: &Arc<Control>, live: &Arc<Live>) -> Result<()> {
        let stored = store::query_as("SELECT * FROM previews WHERE sandbox_id = $1").bind(live.id.as_str());
        let stored: Vec<OpenPort> = stored.fetch_all(control.store.reader()).await?;
        self.edit().extend(stored.into_iter().map(|port| (port.name.clone(), Arc::new(port))));
        Ok(())
    }

    async fn departed(&self, _control: &Arc<Control>, live: &Arc<Live>) {
        self.ports_of(&live.id).iter().for_each(|port| self.forget(port));
    }

    async fn ended(&self, control: &Arc<Control>, live: &Arc<Live>) {
        let _changing = self.changing.lock().await;
        for port in self.ports_of(&live.id) {
            self.forget(&port);
            // A row that stays is dead, and goes with the sandbox's record.
            let _ = port.delete(&control.store).await;
        }
    }
}
