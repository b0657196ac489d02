//! What sandboxes may reach: their own policies, their accounts' ceilings, and the log.
//!
//! A change is stored first and then handed to the node, which enforces it. Every start of a guest
//! is given the stored policy, so a change reaches a paused sandbox without waking it.

mod log;
mod log_store;
mod stored;
mod vault;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use sandlot_api::network::NetworkPolicy;
use sandlot_api::{AccountId, SandboxId};
use sandlot_node::network::{Policy, Rule, Rules};

pub use self::stored::Stored;
pub(crate) use self::vault::Vault;
use crate::store::{self, Row, Store};
use crate::{Access, Caller, Control, Error, Live, Record, Result, Settings};

pub(crate) struct State {
    pub(crate) vault: Vault,
    ceilings: Mutex<HashMap<AccountId, Rules>>,
    /// The port of a cluster's link, on any address.
    link: Option<Rule>,
}

/// How long a node's calls wait for another node's change of a ceiling to be enforced here.
const ENFORCE_WAIT: Duration = Duration::from_secs(2);

async fn stored_ceilings(store: &Store) -> Result<HashMap<AccountId, Rules>> {
    let ceiling = |row: Row| Ok((store::id_column(&row, "account_id")?, store::json_column(&row, "rules")?));
    Ok(HashMap::from_iter(
        store::query("SELECT * FROM network_ceilings").try_map(ceiling).fetch_all(store.reader()).await?,
    ))
}

impl State {
    pub(crate) async fn open(settings: &Settings, store: &Store) -> Result<Self> {
        let link = settings.cluster.as_ref().map(|node| format!("*:{}", node.link_port).parse()).transpose();
        let link = link.map_err(|cause| Error::invalid(format!("--listen: {cause}")))?;
        Ok(Self { vault: Vault::of(settings)?, ceilings: Mutex::new(stored_ceilings(store).await?), link })
    }

    /// The ceiling as guests get it.
    fn enforced(&self, account: Option<&AccountId>) -> Rules {
        let mut rules = account.map(|account| self.ceiling(account)).unwrap_or_default();
        rules.deny.extend(self.link.clone());
        rules
    }

    fn ceilings(&self) -> MutexGuard<'_, HashMap<AccountId, Rules>> {
        self.ceilings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ceiling(&self, account: &AccountId) -> Rules {
        self.ceilings().get(account).cloned().unwrap_or_default()
    }
}

/// Checks the `network` of a create, and seals its secrets.
pub(crate) fn admit(control: &Control, policy: NetworkPolicy) -> Result<Stored> {
    Stored::default().changed(policy, &control.network.vault, "network.")
}

/// What the node is to enforce for the sandbox now.
pub(crate) fn policy_of(control: &Control, record: &Record) -> Policy {
    record.spec.network.unseal(&control.network.vault, control.network.enforced(Some(&record.owner.account)))
}

/// For a guest that is no sandbox, such as a template's: all that its account may reach, if it has one.
pub(crate) fn policy_for(control: &Control, account: Option<&AccountId>) -> Policy {
    Policy { ceiling: control.network.enforced(account), ..Policy::default() }
}

impl Control {
    pub async fn network_policy(&self, caller: &Caller, id: &SandboxId) -> Result<NetworkPolicy> {
        Ok(self.live(caller, id, Access::Manage).await?.record().spec.network.view())
    }

    /// Returns once the policy is in force.
    pub async fn set_network_policy(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        policy: NetworkPolicy,
    ) -> Result<NetworkPolicy> {
        let (control, live) = (self.clone(), self.live(caller, id, Access::Manage).await?);
        self.detach(async move {
            let changing = control.change(&live, |record| {
                let changed = record.spec.network.changed(policy, &control.network.vault, "")?;
                Arc::make_mut(&mut record.spec).network = changed;
                Ok(record.spec.network.view())
            });
            let view = changing.await?;
            control.enforce_network(&live).await?;
            control.store.flush().await?;
            Ok(view)
        })
        .await
    }

    /// The caller's own ceiling or, for an admin, any account's.
    pub fn network_ceiling(&self, caller: &Caller, account: Option<&AccountId>) -> Result<NetworkPolicy> {
        let account = match account {
            Some(account) => caller.require_admin().and_then(|()| self.accounts.get(account))?.id.clone(),
            None => caller.account()?.clone(),
        };
        Ok(stored::view_rules(&self.network.ceiling(&account)))
    }

    /// Returns once it is in force for all the account's sandboxes.
    pub async fn set_network_ceiling(
        self: &Arc<Self>,
        caller: &Caller,
        account: &AccountId,
        policy: NetworkPolicy,
    ) -> Result<NetworkPolicy> {
        caller.require_admin()?;
        let (control, account) = (self.clone(), self.accounts.get(account)?);
        if policy.secrets.as_ref().is_some_and(|secrets| !secrets.is_empty()) {
            return Err(Error::invalid("secrets belong to a sandbox; an account's ceiling has only rules"));
        }
        let rules = stored::read_rules(&policy, "")?;
        self.detach(async move {
            let writing = account.writing.lock().await;
            store::query(
                "INSERT INTO network_ceilings (account_id, rules) VALUES ($1, $2)
                 ON CONFLICT (account_id) DO UPDATE SET rules = excluded.rules",
            )
            .bind(account.id.as_str())
            .bind(store::to_json(&rules)?)
            .execute(control.store.writer())
            .await?;
            control.network.ceilings().insert(account.id.clone(), rules.clone());
            drop(writing);

            let all = control.sandboxes.all();
            let own = all.iter().filter(|live| live.owner.account == account.id);
            let enforced = join_all(own.map(|live| control.enforce_network(live))).await;
            control.store.flush().await?;
            enforced.into_iter().collect::<Result<()>>()?;
            control.spread_revision().await;
            Ok(stored::view_rules(&rules))
        })
        .await
    }

    /// Takes in the ceilings that other nodes have changed.
    pub(crate) async fn reload_ceilings(self: &Arc<Self>) -> Result<()> {
        let new = stored_ceilings(&self.store).await?;
        let old = std::mem::replace(&mut *self.network.ceilings(), new.clone());
        let changed = self
            .sandboxes
            .all()
            .into_iter()
            .filter(|live| old.get(&live.owner.account) != new.get(&live.owner.account));
        let enforce = |live: Arc<Live>| {
            let control = self.clone();
            self.detach(async move { control.enforce_network(&live).await })
        };
        // One that is being paused or saved gets its policy when that is over.
        let _ = tokio::time::timeout(ENFORCE_WAIT, join_all(changed.map(enforce).collect::<Vec<_>>())).await;
        Ok(())
    }

    /// Hands the stored policy to the sandbox's guest, if it has one.
    async fn enforce_network(&self, live: &Live) -> Result<()> {
        // Under the turn, so that neither a start nor another change can put an older policy over this one.
        let Ok(_turn) = live.transition().await else { return Ok(()) };
        match self.node.set_network(&live.node_id, policy_of(self, &live.record())).await {
            Ok(()) | Err(sandlot_node::Error::NotRunning | sandlot_node::Error::Ended(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
