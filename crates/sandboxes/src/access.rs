//! From a caller and an id to a record, a live sandbox or a running guest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sandlot_accounts::{Access, Account, Caller};
use sandlot_api::SandboxId;
use sandlot_api::accounts::{CreateKey, CreatedKey};
use sandlot_api::sandboxes::{Metrics, Sandbox, Status};
use sandlot_core::{Error, Result, input};
use sandlot_node::guest::Guest;

use crate::guest_calls::MAX_INTERRUPTIONS;
use crate::live::{Transition, moved};
use crate::{Activity, LiveSandbox, SandboxRecord, Sandboxes, Spec, sizes, table};

/// How long a call that finds the guest gone waits to learn why.
const REASON_WAIT: Duration = Duration::from_secs(10);

/// A running guest, with the defaults for work in it.
#[derive(Clone)]
pub struct AwakeSandbox {
    pub guest: Guest,
    pub sandbox: Arc<LiveSandbox>,
    pub activity: Activity,
    spec: Arc<Spec>,
    account: Arc<Account>,
}

impl AwakeSandbox {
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
        .with_code(sandlot_api::ErrorCode::SandboxNotFound)
}

fn check_access(caller: &Caller, record: &SandboxRecord, access: Access) -> Result<()> {
    if caller.reaches(&record.id, &record.owner, access)? { Ok(()) } else { Err(no_such(&record.id)) }
}

impl Sandboxes {
    pub async fn get_sandbox(&self, caller: &Caller, id: &SandboxId) -> Result<Sandbox> {
        Ok(self.record(caller, id, Access::Work).await?.view(&self.host))
    }

    /// Ended sandboxes too. One that the caller may not see is not found, like one that never was.
    pub async fn record(&self, caller: &Caller, id: &SandboxId, access: Access) -> Result<SandboxRecord> {
        let record = match self.registry.get(id) {
            Some(live) => live.record(),
            None => table::find(&self.store, id).await?.ok_or_else(|| no_such(id))?,
        };
        check_access(caller, &record, access)?;
        Ok(record)
    }

    /// The record of a sandbox that has not ended, whichever node has it.
    pub async fn unended_record(&self, caller: &Caller, id: &SandboxId, access: Access) -> Result<SandboxRecord> {
        let record = self.record(caller, id, access).await?;
        self.registry.get(id).map_or(Ok(()), |live| live.check_alive())?;
        record.ending().map_or(Ok(record), |ending| Err(ending.error(id)))
    }

    /// Any key is made here, because one may be limited to a sandbox, which accounts know nothing of.
    pub async fn create_key(&self, caller: &Caller, request: CreateKey) -> Result<CreatedKey> {
        let owner_of = |id| async move { Ok(self.unended_record(caller, &id, Access::Manage).await?.owner) };
        self.accounts.create_key(caller, request, owner_of).await
    }

    /// An ended sandbox is not found, with the reason that it ended.
    pub async fn live(&self, caller: &Caller, id: &SandboxId, access: Access) -> Result<Arc<LiveSandbox>> {
        let Some(live) = self.registry.get(id) else {
            self.unended_record(caller, id, access).await?;
            return Err(moved(id));
        };
        check_access(caller, &live.record.borrow(), access)?;
        live.check_alive()?;
        Ok(live)
    }

    /// Checks nothing: for when a URL is the credential.
    pub fn find_live(&self, id: &SandboxId) -> Option<Arc<LiveSandbox>> {
        self.registry.get(id).filter(|live| live.check_alive().is_ok())
    }

    /// The usual way into a sandbox: checks the caller's access, and wakes it.
    pub async fn enter(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<AwakeSandbox> {
        let live = self.live(caller, id, Access::Work).await?;
        if caller.is_visitor {
            return self.wake_for_visitor(&live).await;
        }
        live.note_owners_call();
        self.wake(&live).await
    }

    /// Waits out a transition, and resumes the sandbox if it is paused.
    pub async fn wake(self: &Arc<Self>, live: &Arc<LiveSandbox>) -> Result<AwakeSandbox> {
        // The activity comes first, so that a pause for idleness that is ahead in line sees this call and gives up.
        let activity = live.activity();
        self.close_overdue_term(live).await;
        let transition = self.resumed(live, live.begin_transition().await?).await?;
        let guest = self.guest(live, transition).await?;
        let spec = live.record.borrow().spec.clone();
        Ok(AwakeSandbox {
            guest,
            sandbox: live.clone(),
            activity,
            spec,
            account: self.accounts.get(&live.owner.account)?,
        })
    }

    /// The guest unless the sandbox is paused, once any transition is over. This does not count as activity.
    pub async fn peek(&self, live: &LiveSandbox) -> Result<Option<Guest>> {
        let transition = live.begin_transition().await?;
        if self.holding_snapshot(live).is_some() {
            return Ok(None);
        }
        self.guest(live, transition).await.map(Some)
    }

    async fn guest(&self, live: &LiveSandbox, transition: Transition) -> Result<Guest> {
        let found = self.node.guest(&live.node_id);
        drop(transition);
        match found {
            Ok(guest) => Ok(guest),
            // It has just died. Recording its death is a transition, which is why this one was ended above.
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
            cpu_wait_seconds: used.cpu_wait.map(|waited| waited.as_secs_f64()),
            memory_bytes: used.memory_bytes,
            disk_bytes: used.disk_bytes,
            resources: sizes::view(record.spec.resources),
        })
    }

    /// The guest may be slow to answer, so it is asked outside any transition. If it was paused or replaced meanwhile, the
    /// next look finds that.
    async fn measure(&self, live: &LiveSandbox) -> Result<(SandboxRecord, sandlot_node::Metrics)> {
        let mut tries = 0;
        loop {
            drop(live.begin_transition().await?);
            let record = live.record();
            if record.status != Status::Running {
                let disk_bytes = record.paused_bytes;
                return Ok((
                    record,
                    sandlot_node::Metrics { cpu_seconds: 0.0, cpu_wait: None, memory_bytes: 0, disk_bytes },
                ));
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
