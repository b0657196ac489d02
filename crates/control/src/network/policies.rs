//! Accounts' ceilings, and the policy that a guest gets from its sandbox's rules under its account's ceiling.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_api::AccountId;
use sandlot_api::network::NetworkPolicy;
use sandlot_core::{Error, KeyedLock, Result};
use sandlot_node::network::{Policy, Rule, Rules};
use sandlot_peers::Peers;
use sandlot_sandboxes::network::{NetworkSpec, PolicySource};
use sandlot_sandboxes::{SandboxRecord, Services};
use sandlot_store::{self as store, Row, Store};

pub(crate) struct Policies {
    store: Store,
    peers: Arc<dyn Peers>,
    /// A copy of the table `network_ceilings`.
    ceilings: Mutex<HashMap<AccountId, Rules>>,
    /// By account, held from using its row until the copy follows.
    changing: KeyedLock,
    /// Builds whose current step has no network.
    offline: Mutex<HashSet<String>>,
    /// Denies the port of a cluster's link, on any address.
    link: Option<Rule>,
    /// The same for the ports that lead into local sandboxes.
    local_ports: Option<Rule>,
}

fn ceiling_of(row: Row) -> Result<(AccountId, Rules)> {
    Ok((store::id_column(&row, "account_id")?, store::json_column(&row, "rules")?))
}

impl Policies {
    pub async fn open(services: &Services, local_ports: Option<RangeInclusive<u16>>) -> Result<Arc<Self>> {
        let Services { store, peers, .. } = services.clone();
        let link = peers.link_port().map(|port| format!("*:{port}").parse()).transpose();
        let link = link.map_err(|cause| Error::invalid(format!("--listen: {cause}")))?;
        let local_ports = local_ports.map(|ports| format!("*:{}-{}", ports.start(), ports.end()).parse()).transpose();
        let local_ports = local_ports.map_err(|cause| Error::invalid(format!("--local-ports: {cause}")))?;
        let stored =
            store::query("SELECT * FROM network_ceilings").try_map(ceiling_of).fetch_all(store.reader()).await?;
        let ceilings = Mutex::new(HashMap::from_iter(stored));
        Ok(Arc::new(Self {
            store,
            peers,
            ceilings,
            changing: KeyedLock::default(),
            offline: Mutex::default(),
            link,
            local_ports,
        }))
    }

    /// Checks the `network` of a create, and seals its secrets.
    pub fn check(&self, policy: NetworkPolicy) -> Result<NetworkSpec> {
        NetworkSpec::default().changed(policy, self.peers.vault(), "network.")
    }

    /// For a guest that is no sandbox, such as a template's: all that its account may reach, if it has one.
    pub fn for_account(&self, account: Option<&AccountId>) -> Policy {
        let mut ceiling = account.map(|account| self.ceiling(account)).unwrap_or_default();
        ceiling.deny.extend(self.link.clone());
        ceiling.deny.extend(self.local_ports.clone());
        Policy { ceiling, ..Policy::default() }
    }

    /// Takes effect when the guest is next given its policy, and holds through changes of the ceiling.
    pub fn set_offline(&self, sandbox: &str, is_offline: bool) {
        let mut offline = self.offline.lock();
        if is_offline {
            offline.insert(sandbox.to_owned())
        } else {
            offline.remove(sandbox)
        };
    }

    /// The policy with every host denied, if the sandbox is offline.
    pub fn unless_offline(&self, sandbox: &str, mut policy: Policy) -> Policy {
        if self.offline.lock().contains(sandbox) {
            policy.rules = Rules { deny_by_default: true, ..Rules::default() };
        }
        policy
    }

    pub(super) fn ceiling(&self, account: &AccountId) -> Rules {
        self.ceilings.lock().get(account).cloned().unwrap_or_default()
    }

    pub(super) async fn set_ceiling(&self, account: &AccountId, rules: Rules) -> Result<()> {
        let _changing = self.changing.lock(account.as_str()).await;
        let upsert = store::query(
            "INSERT INTO network_ceilings (account_id, rules) VALUES ($1, $2)
             ON CONFLICT (account_id) DO UPDATE SET rules = excluded.rules",
        );
        upsert.bind(account.as_str()).bind(store::to_json(&rules)?).execute(self.store.writer()).await?;
        self.ceilings.lock().insert(account.clone(), rules);
        Ok(())
    }

    /// Returns whether the stored ceiling differed from the copy.
    pub(super) async fn reload_ceiling(&self, account: &AccountId) -> Result<bool> {
        let _changing = self.changing.lock(account.as_str()).await;
        let stored = store::query("SELECT * FROM network_ceilings WHERE account_id = $1").bind(account.as_str());
        let Some((account, rules)) = stored.try_map(ceiling_of).fetch_optional(self.store.reader()).await? else {
            return Ok(false);
        };
        Ok(self.ceilings.lock().insert(account, rules.clone()) != Some(rules))
    }
}

impl PolicySource for Policies {
    fn for_sandbox(&self, record: &SandboxRecord) -> Policy {
        let ceiling = self.for_account(Some(&record.owner.account)).ceiling;
        self.unless_offline(record.id.as_str(), record.spec.network.unseal(self.peers.vault(), ceiling))
    }
}
