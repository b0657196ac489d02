//! From a caller and an id to a record, a live sandbox or a running guest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sandlot_api::sandboxes::{Metrics, Sandbox, Status};
use sandlot_api::{AccountId, SandboxId};
use sandlot_node::guest::Guest;

use super::live::{Turn, moved};
use super::{Activity, Live, Record, Spec, rows};
use crate::accounts::Account;
use crate::guest_calls::MAX_INTERRUPTIONS;
use crate::{Caller, Control, Error, Result, input, sizes};

/// How long a call that finds the guest gone waits to learn why.
const REASON_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Get, commands, files, ports and destroy: all that a key limited to the sandbox may do.
    Work,
    /// The rest, and above all whatever makes it last longer, reach further or multiply.
    Manage,
}

/// A running guest, with the defaults for work in it.
#[derive(Clone)]
pub struct Awake {
    pub guest: Guest,
    pub sandbox: Arc<Live>,
    pub activity: Activity,
    spec: Arc<Spec>,
    account: Arc<Account>,
}

impl Awake {
    /// Whom a call runs as, if the account allows that user.
    pub fn user(&self, requested: Option<&str>) -> Result<String> {
        let user = input::name("user", requested.unwrap_or(self.spec.default_user()))?;
        self.account.check_user(&user)?;
        Ok(user)
    }

    pub fn allows_root(&self) -> bool {
        self.account.limits().allow_root
    }

    /// The image's variables, then the sandbox's, then the call's.
    pub fn env(&self, call: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, String> {
        let own = self.spec.env.clone().into_iter().chain(self.spec.network.variables());
        self.spec.image.env.clone().into_iter().chain(own).chain(call).collect()
    }

    pub fn workdir(&self) -> &str {
        &self.spec.image.workdir
    }
}

fn no_such(id: &SandboxId) -> Error {
    Error::not_found(format!("there is no sandbox {}", input::quoted(id.as_str())))
}

fn check_access(caller: &Caller, record: &Record, access: Access) -> Result<()> {
    if caller.reaches(&record.id, &record.owner, access)? { Ok(()) } else { Err(no_such(&record.id)) }
}

impl Control {
    pub async fn get_sandbox(&self, caller: &Caller, id: &SandboxId) -> Result<Sandbox> {
        Ok(self.record(caller, id, Access::Work).await?.view(&self.host))
    }

    /// Ended sandboxes too. One that the caller may not see is not found, like one that never was.
    pub async fn record(&self, caller: &Caller, id: &SandboxId, access: Access) -> Result<Record> {
        let record = match self.sandboxes.get(id) {
            Some(live) => live.record(),
            None => rows::find(&self.store, id).await?.ok_or_else(|| no_such(id))?,
        };
        check_access(caller, &record, access)?;
        Ok(record)
    }

    /// Whichever node has it.
    pub(crate) async fn unended_record(&self, caller: &Caller, id: &SandboxId, access: Access) -> Result<Record> {
        let record = self.record(caller, id, access).await?;
        self.sandboxes.get(id).map_or(Ok(()), |live| live.check_alive())?;
        record.ending().map_or(Ok(record), |ending| Err(ending.error(id)))
    }

    /// On every node.
    pub(crate) async fn unended_of(&self, account: &AccountId) -> Result<Vec<Record>> {
        if self.cluster.is_some() {
            return rows::unended_of(self.store.reader(), account).await;
        }
        Ok(self
            .sandboxes
            .all()
            .iter()
            .filter(|live| live.owner.account == *account)
            .map(|live| live.record())
            .collect())
    }

    /// An ended sandbox is not found, with the reason that it ended.
    pub async fn live(&self, caller: &Caller, id: &SandboxId, access: Access) -> Result<Arc<Live>> {
        let Some(live) = self.sandboxes.get(id) else {
            self.unended_record(caller, id, access).await?;
            return Err(if self.cluster.is_some() { moved(id) } else { no_such(id) });
        };
        check_access(caller, &live.record.borrow(), access)?;
        live.check_alive()?;
        Ok(live)
    }

    /// Checks nothing: for when a URL is the credential.
    pub fn find_live(&self, id: &SandboxId) -> Option<Arc<Live>> {
        self.sandboxes.get(id).filter(|live| live.check_alive().is_ok())
    }

    /// [`Self::live`] for work, then [`Self::wake`].
    pub async fn enter(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<Awake> {
        let live = self.live(caller, id, Access::Work).await?;
        live.note_owners_call();
        self.wake(&live).await
    }

    /// Waits out a transition, and resumes the sandbox if it is paused.
    pub async fn wake(self: &Arc<Self>, live: &Arc<Live>) -> Result<Awake> {
        // Before the turn: an idle pause that gets its turn first then sees this call and stands down.
        let activity = live.activity();
        let turn = self.resumed(live, live.transition().await?).await?;
        let guest = self.guest(live, turn).await?;
        let spec = live.record.borrow().spec.clone();
        Ok(Awake { guest, sandbox: live.clone(), activity, spec, account: self.accounts.get(&live.owner.account)? })
    }

    /// The guest unless the sandbox is paused, once any transition is over. This does not count as activity.
    pub async fn peek(&self, live: &Live) -> Result<Option<Guest>> {
        let turn = live.transition().await?;
        if self.holding_snapshot(live).is_some() {
            return Ok(None);
        }
        self.guest(live, turn).await.map(Some)
    }

    async fn guest(&self, live: &Live, turn: Turn) -> Result<Guest> {
        let found = self.node.guest(&live.node_id);
        drop(turn);
        match found {
            Ok(guest) => Ok(guest),
            // It has just died. Its death is recorded under the turn, which was given up for that.
            Err(error) => Err(tokio::time::timeout(REASON_WAIT, live.ended()).await.unwrap_or_else(|_| error.into())),
        }
    }

    /// Neither wakes the sandbox nor counts as activity, so a dashboard can poll it.
    pub async fn metrics(&self, caller: &Caller, id: &SandboxId) -> Result<Metrics> {
        let live = self.live(caller, id, Access::Manage).await?;
        let (record, used) = self.measure(&live).await?;
        Ok(Metrics {
            object: "metrics".to_owned(),
            sandbox_id: record.id,
            status: record.status,
            measured_at: jiff::Timestamp::now(),
            cpu_seconds: used.cpu_seconds,
            memory_bytes: used.memory_bytes,
            disk_bytes: used.disk_bytes,
            resources: sizes::view(record.spec.resources),
        })
    }

    /// The guest may be slow to answer, so it is asked without the turn. If it was paused or replaced meanwhile, the
    /// next look finds that.
    async fn measure(&self, live: &Live) -> Result<(Record, sandlot_node::Metrics)> {
        let mut tries = 0;
        loop {
            drop(live.transition().await?);
            let record = live.record();
            if record.status != Status::Running {
                let disk_bytes = record.paused_bytes;
                return Ok((record, sandlot_node::Metrics { cpu_seconds: 0.0, memory_bytes: 0, disk_bytes }));
            }
            tries += 1;
            match self.node.metrics(&live.node_id).await {
                Ok(used) => return Ok((record, used)),
                Err(error) if tries < MAX_INTERRUPTIONS && !matches!(error, sandlot_node::Error::TimedOut(_)) => {}
                Err(error) => return Err(live.explain(error)),
            }
        }
    }
}
