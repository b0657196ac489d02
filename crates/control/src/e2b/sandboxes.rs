//! The sandboxes that were made through the E2B door.
//!
//! E2B publishes every port of a sandbox under its id, so only a sandbox that is registered here can be reached that
//! way. A registration is not copied by Sandlot's own forks or snapshots. Calls into a sandbox carry a token and no
//! key. Each token stands for the key that fetched it, so limits, revocation and the audit trail apply as ever.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sandlot_accounts::{Access, Accounts, Caller};
use sandlot_api::sandboxes::{ListSandboxes, Sandbox, Status};
use sandlot_api::{ErrorCode, ErrorKind, SandboxId};
use sandlot_core::clock::{self, SECOND};
use sandlot_core::{Error, Result, Tasks, ids, input};
use sandlot_node::guest::AGENT_PORT;
use sandlot_peers::Peers;
use sandlot_sandboxes::{LiveSandbox, Observer, Sandboxes, Services};
use sandlot_store::{Store, Vault, to_json};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::sudo;
use super::table::{self, Token};
use super::templates::has_workdir;
use crate::images::is_built_in;
use crate::previews::{OpenPort, UnlistedPorts};

const MAX_REGISTRATION_BYTES: usize = 128 << 10;
const LIST_PAGE: u32 = 100;
/// Anyone can ask for a search of all tokens, so such searches take turns.
static SEARCHES: Semaphore = Semaphore::const_new(1);

/// Stored as JSON, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registration {
    pub template: String,
    pub metadata: BTreeMap<String, String>,
    /// Visitors of its ports must show this. Without one, the ports are public.
    pub traffic_token: Option<String>,
    /// The network settings in E2B's form, to be shown again as they were given.
    pub network: Value,
    pub allows_internet: Option<bool>,
    /// A call into it, or a visit to a port, wakes it from any pause.
    #[serde(default)]
    pub resumes_on_use: bool,
}

impl Registration {
    pub fn check(&self) -> Result<()> {
        if to_json(self)?.len() > MAX_REGISTRATION_BYTES {
            return Err(Error::invalid(format!("metadata and network must be at most {MAX_REGISTRATION_BYTES} bytes")));
        }
        Ok(())
    }

    fn admit_visitor(&self, token: Option<&str>) -> Result<()> {
        if self.traffic_token.as_ref().is_some_and(|wanted| !token.is_some_and(|shown| is_same(wanted, shown))) {
            return Err(Error::forbidden(
                "this sandbox's ports need its traffic access token in E2B-Traffic-Access-Token",
            ));
        }
        Ok(())
    }
}

/// A URL that allows one operation on one file. It was signed with a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedUrl {
    /// The path, the operation and the user, joined by colons.
    pub claims: String,
    /// In seconds since 1970.
    pub expires_at: Option<i64>,
    /// In hex.
    pub signature: String,
}

impl SignedUrl {
    async fn find_token(&self, store: &Store, vault: &Vault, sandbox: Option<&SandboxId>) -> Result<Option<Token>> {
        let _turn = if sandbox.is_none() { SEARCHES.acquire().await.ok() } else { None };
        let expiry = self.expires_at.map(|seconds| format!(":{seconds}")).unwrap_or_default();
        let has_signed =
            |token: &str| is_same(&ids::digest(format!("{}:{token}{expiry}", self.claims)), &self.signature);
        table::find_token(store, vault, sandbox, has_signed).await
    }

    pub(crate) async fn find_sandbox(&self, store: &Store, vault: &Vault) -> Result<Option<SandboxId>> {
        Ok(self.find_token(store, vault, None).await?.map(|token| token.sandbox))
    }
}

/// Compares digests, so that the time taken says nothing of the secret.
fn is_same(secret: &str, shown: &str) -> bool {
    ids::digest(secret) == ids::digest(shown)
}

pub enum Proof {
    Token(String),
    SignedUrl(SignedUrl),
    /// What a visitor of its ports shows: the traffic token, if it has one. The call counts as that of the last key
    /// that connected.
    Visitor(Option<String>),
    None,
}

/// A call into a sandbox. `caller` has all its key's rights, so use it for this sandbox alone.
pub struct Admitted {
    pub caller: Caller,
    pub id: SandboxId,
    pub template: String,
    /// Work starts in the user's home, and not in the image's working directory.
    pub starts_at_home: bool,
}

/// To E2B's clients, a sandbox that the server paused by itself still runs: any call wakes it.
pub fn is_paused(sandbox: &Sandbox) -> bool {
    sandbox.status == Status::Paused && sandbox.expires_at.is_none()
}

fn no_such(id: &SandboxId) -> Error {
    Error::not_found(format!("there is no sandbox {}", input::quoted(id.as_str())))
        .with_code(ErrorCode::SandboxNotFound)
}

fn unauthorized(message: &str) -> Error {
    Error::new(ErrorKind::Unauthorized, message)
}

pub struct E2bSandboxes {
    store: Store,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    sandboxes: Arc<Sandboxes>,
    ports: Mutex<HashMap<SandboxId, UnlistedPorts>>,
}

impl E2bSandboxes {
    pub(crate) fn new(services: &Services, sandboxes: &Arc<Sandboxes>) -> Arc<Self> {
        let Services { store, peers, accounts, tasks, .. } = services.clone();
        let this =
            Arc::new(Self { store, peers, accounts, tasks, sandboxes: sandboxes.clone(), ports: Mutex::default() });
        sandboxes.add_observer(&this);
        this
    }

    /// For a sandbox that the caller has just made. Returns the caller's token for it.
    ///
    /// A sandbox that cannot be registered is destroyed, since its maker could never reach it.
    pub async fn register(
        self: &Arc<Self>,
        caller: &Caller,
        made: &Sandbox,
        registration: &Registration,
    ) -> Result<String> {
        let (this, caller, made, registration) = (self.clone(), caller.clone(), made.clone(), registration.clone());
        self.tasks
            .detach(async move {
                let both = tokio::join!(this.record(&caller, &made.id, &registration), this.allow_sudo(&caller, &made));
                let token = both.1.and(both.0);
                if token.is_err() {
                    let _ = this.sandboxes.destroy_sandbox(&caller, &made.id).await;
                }
                token
            })
            .await
    }

    async fn record(&self, caller: &Caller, id: &SandboxId, registration: &Registration) -> Result<String> {
        let owner = self.sandboxes.unended_record(caller, id, Access::Manage).await?.owner;
        let (mut transaction, vault) = (self.store.begin().await?, self.peers.vault());
        table::insert(&mut transaction, vault, (id, &owner.account), registration).await?;
        let token = table::token(&mut transaction, vault, id, caller.identity().1).await?;
        transaction.commit().await?;
        Ok(token)
    }

    /// A template has had this since its build, and a copy of a sandbox is left as that was.
    async fn allow_sudo(&self, caller: &Caller, made: &Sandbox) -> Result<()> {
        let is_copy = made.parent_id.is_some() || made.snapshot_id.is_some();
        // A repeated create may find it paused, and must not wake it.
        if is_copy || made.status != Status::Running || !is_built_in(&made.image) || caller.require_root().is_err() {
            return Ok(());
        }
        sudo::allow(&self.sandboxes.enter(caller, &made.id).await?).await
    }

    /// A sandbox that has ended, or was not made through the door, is not found.
    pub async fn find(&self, caller: &Caller, id: &SandboxId, access: Access) -> Result<(Sandbox, Registration)> {
        let record = self.sandboxes.unended_record(caller, id, access).await?;
        let registration = table::find(&self.store, self.peers.vault(), id).await?.ok_or_else(|| no_such(id))?;
        Ok((record.view(self.sandboxes.host()), registration))
    }

    pub async fn update(&self, caller: &Caller, id: &SandboxId, registration: &Registration) -> Result<()> {
        self.sandboxes.unended_record(caller, id, Access::Manage).await?;
        table::update(&self.store, self.peers.vault(), id, registration).await
    }

    /// The same key always gets the same token.
    pub async fn token(&self, caller: &Caller, id: &SandboxId) -> Result<String> {
        self.find(caller, id, Access::Work).await?;
        table::token(self.store.writer(), self.peers.vault(), id, caller.identity().1).await
    }

    /// All that run or are paused, newest first.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<(Sandbox, Registration)>> {
        let mut registered = table::of_account(&self.store, self.peers.vault(), caller.account()?).await?;
        let (mut found, mut starting_after) = (Vec::new(), None);
        loop {
            let query = ListSandboxes { limit: Some(LIST_PAGE), starting_after, ..ListSandboxes::default() };
            let page = self.sandboxes.list_sandboxes(caller, query).await?;
            let usable = page.data.into_iter().filter(|one| matches!(one.status, Status::Running | Status::Paused));
            found.extend(usable.filter_map(|one| registered.remove(&one.id).map(|registration| (one, registration))));
            starting_after = page.next_cursor;
            if starting_after.is_none() || registered.is_empty() {
                return Ok(found);
            }
        }
    }

    fn is_paused(&self, live: &LiveSandbox) -> bool {
        is_paused(&live.record().view(self.sandboxes.host()))
    }

    /// Checks no credential. As in E2B, a paused sandbox is not found unless it resumes on use.
    async fn running(&self, id: &SandboxId) -> Result<(Arc<LiveSandbox>, Registration)> {
        let live = self.sandboxes.find_live(id).ok_or_else(|| no_such(id))?;
        let registration = table::find(&self.store, self.peers.vault(), id).await?;
        let registration = registration.filter(|registration| registration.resumes_on_use || !self.is_paused(&live));
        Ok((live, registration.ok_or_else(|| no_such(id))?))
    }

    /// Needs no credential, and does not count as activity.
    pub async fn check_running(&self, id: &SandboxId) -> Result<()> {
        if self.is_paused(&self.running(id).await?.0) { Err(no_such(id)) } else { Ok(()) }
    }

    /// Only a signed URL may leave the sandbox unnamed.
    pub async fn admit(&self, id: Option<&SandboxId>, proof: Proof) -> Result<Admitted> {
        let (store, vault) = (&self.store, self.peers.vault());
        let named = match id {
            Some(id) => Some(self.running(id).await?),
            None => None,
        };
        let is_visitor = matches!(proof, Proof::Visitor(_));
        let token = match (proof, id) {
            (Proof::Token(shown), Some(_)) => {
                table::find_token(store, vault, id, |token| is_same(token, &shown)).await?
            }
            (Proof::SignedUrl(url), _) if url.expires_at.is_some_and(|end| end < clock::now() / SECOND) => {
                return Err(unauthorized("signature is already expired"));
            }
            (Proof::SignedUrl(url), _) => url.find_token(store, vault, id).await?,
            (Proof::Visitor(shown), Some(_)) => {
                named.iter().try_for_each(|(_, registration)| registration.admit_visitor(shown.as_deref()))?;
                table::find_token(store, vault, id, |_| true).await?
            }
            _ => None,
        };
        let token = token
            .ok_or_else(|| unauthorized("the sandbox's access token or the URL's signature is missing or wrong"))?;
        let mut caller = self.accounts.authenticate_on_behalf_of(&token.key).await?;
        caller.is_visitor = is_visitor;
        let (live, registration) = match named {
            Some(named) => named,
            None => self.running(&token.sandbox).await?,
        };
        let spec = live.record().spec;
        let starts_at_home = is_built_in(&spec.image.name) || !has_workdir(&spec.image.workdir, &spec.image.env);
        Ok(Admitted { caller, id: token.sandbox, template: registration.template, starts_at_home })
    }

    /// Lets a visitor in to one port. `name` is the first label of its host name.
    pub async fn open_port(
        &self,
        id: &SandboxId,
        number: u16,
        name: &str,
        token: Option<&str>,
    ) -> Result<(OpenPort, Registration)> {
        let (live, registration) = self.running(id).await?;
        if number == AGENT_PORT {
            return Err(Error::forbidden(format!("port {number} is Sandlot's own")));
        }
        registration.admit_visitor(token)?;
        let mut ports = self.ports.lock();
        // Under the lock, so that no entry is made after the sandbox's end has removed it.
        live.check_alive()?;
        Ok((ports.entry(id.clone()).or_insert_with(|| UnlistedPorts::new(id)).port(name, number), registration))
    }
}

#[async_trait]
impl Observer for E2bSandboxes {
    async fn departed(&self, live: &Arc<LiveSandbox>) {
        self.ports.lock().remove(&live.id);
    }

    async fn ended(&self, live: &Arc<LiveSandbox>) {
        self.ports.lock().remove(&live.id);
        // Read first, so that other sandboxes' ends cost no write. A row that stays goes with the sandbox's record.
        if table::exists(&self.store, &live.id).await.unwrap_or(false) {
            let _ = table::delete(&self.store, &live.id).await;
        }
    }
}
