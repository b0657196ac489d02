//! What sandboxes may reach: their own policies, their accounts' ceilings, and the log.
//!
//! A change is stored first and then handed to the node, which enforces it. Every start of a guest
//! is given the stored policy, so a change reaches a paused sandbox without waking it.

mod log;
mod log_store;
mod policies;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use sandlot_accounts::{Access, Accounts, Caller};
use sandlot_api::network::NetworkPolicy;
use sandlot_api::{AccountId, SandboxId};
use sandlot_core::{Error, Result, Tasks};
use sandlot_node::Node;
use sandlot_peers::Peers;
use sandlot_sandboxes::network::{read_rules, view_rules};
use sandlot_sandboxes::{LiveSandbox, Observer, Sandboxes, Services};
use sandlot_store::Store;

pub(crate) use self::policies::Policies;

/// How long a node's calls wait for another node's change of a ceiling to be enforced here.
const ENFORCE_WAIT: Duration = Duration::from_secs(2);

pub struct Network {
    store: Store,
    node: Arc<dyn Node>,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    sandboxes: Arc<Sandboxes>,
    policies: Arc<Policies>,
}

impl Network {
    pub(crate) fn new(services: &Services, sandboxes: &Arc<Sandboxes>, policies: &Arc<Policies>) -> Arc<Self> {
        let Services { store, node, peers, accounts, tasks } = services.clone();
        let this = Arc::new(Self {
            store,
            node,
            peers,
            accounts,
            tasks,
            sandboxes: sandboxes.clone(),
            policies: policies.clone(),
        });
        sandboxes.add_observer(&this);
        this
    }

    pub async fn network_policy(&self, caller: &Caller, id: &SandboxId) -> Result<NetworkPolicy> {
        Ok(self.sandboxes.live(caller, id, Access::Manage).await?.record().spec.network.view())
    }

    /// Returns once the policy is in force.
    pub async fn set_network_policy(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        policy: NetworkPolicy,
    ) -> Result<NetworkPolicy> {
        let (network, live) = (self.clone(), self.sandboxes.live(caller, id, Access::Manage).await?);
        self.tasks
            .detach(async move {
                let changing = network.sandboxes.change(&live, |record| {
                    let changed = record.spec.network.changed(policy, network.peers.vault(), "")?;
                    Arc::make_mut(&mut record.spec).network = changed;
                    Ok(record.spec.network.view())
                });
                let view = changing.await?;
                network.enforce_network(&live).await?;
                network.store.flush().await?;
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
        Ok(view_rules(&self.policies.ceiling(&account)))
    }

    /// Returns once it is in force for all the account's sandboxes.
    pub async fn set_network_ceiling(
        self: &Arc<Self>,
        caller: &Caller,
        account: &AccountId,
        policy: NetworkPolicy,
    ) -> Result<NetworkPolicy> {
        caller.require_admin()?;
        let (network, account) = (self.clone(), self.accounts.get(account)?);
        if policy.secrets.as_ref().is_some_and(|secrets| !secrets.is_empty()) {
            return Err(Error::invalid("secrets belong to a sandbox; an account's ceiling has only rules"));
        }
        let rules = read_rules(&policy, "")?;
        self.tasks
            .detach(async move {
                network.policies.set_ceiling(&account.id, rules.clone()).await?;
                let enforced = network.enforce_ceiling(&account.id).await;
                network.store.flush().await?;
                enforced?;
                network.peers.spread_changes().await;
                Ok(view_rules(&rules))
            })
            .await
    }

    /// Takes in the account's ceiling, if another node has changed it.
    pub(crate) async fn reload_ceiling(self: &Arc<Self>, account: &AccountId) -> Result<()> {
        if self.policies.reload_ceiling(account).await? {
            let (network, account) = (self.clone(), account.clone());
            let enforced = self.tasks.detach(async move { network.enforce_ceiling(&account).await });
            // A sandbox that is being paused or saved gets its policy when that is over.
            let _ = tokio::time::timeout(ENFORCE_WAIT, enforced).await;
        }
        Ok(())
    }

    async fn enforce_ceiling(&self, account: &AccountId) -> Result<()> {
        let all = self.sandboxes.all();
        let own = all.iter().filter(|live| live.owner.account == *account);
        join_all(own.map(|live| self.enforce_network(live))).await.into_iter().collect()
    }

    /// Hands the stored policy to the sandbox's guest, if it has one.
    async fn enforce_network(&self, live: &LiveSandbox) -> Result<()> {
        // As a transition, so that neither a start nor another change can put an older policy over this one.
        let Ok(_transition) = live.begin_transition().await else { return Ok(()) };
        match self.node.set_network(&live.node_id, self.sandboxes.network_policy(live)).await {
            Ok(()) | Err(sandlot_node::Error::NotRunning | sandlot_node::Error::Ended(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

#[async_trait]
impl Observer for Network {
    async fn started(self: Arc<Self>) -> Result<()> {
        self.tasks.clone().spawn(async move { self.save_logs_until_shutdown().await });
        Ok(())
    }

    async fn guest_stopping(&self, live: &Arc<LiveSandbox>) {
        self.save_whole_log(&live.id).await;
    }
}
