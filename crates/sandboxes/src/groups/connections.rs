//! Connections between members. The source's gateway hands each one over, and the target's agent dials its port.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

use async_trait::async_trait;
use sandlot_api::sandboxes::PauseReason;
use sandlot_core::clock::{self, Millis, SECOND};
use sandlot_core::{Error, Result};
use sandlot_node::guest::{self, FailureKind, Guest};
use sandlot_node::network::{Duplex, Group, Member, Policy};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{AwakeSandbox, LiveSandbox, Sandboxes};

const BUFFER_BYTES: usize = 64 << 10;
/// A guest's look-ups make its node ask the database for members that have no node, but only this often.
const GATHER_EVERY: Duration = Duration::from_secs(1);
/// For how long after its start a member's servers are waited for.
const STARTUP: Millis = 60 * SECOND;
const REDIAL_EVERY: Duration = Duration::from_millis(200);

/// The connections that one member has made to others.
#[derive(Clone, Default)]
pub(crate) struct Outgoing {
    cut: CancellationToken,
    open: TaskTracker,
}

/// While it is held, the member's connections to others are reset.
pub(super) struct Isolation<'a>(&'a LiveSandbox);

impl Drop for Isolation<'_> {
    fn drop(&mut self) {
        *self.0.outgoing.lock() = Outgoing::default();
    }
}

impl LiveSandbox {
    /// Returns once all its connections to other members have ended. The caller is in a transition.
    pub(super) async fn isolate(&self) -> Isolation<'_> {
        let (isolation, Outgoing { cut, open }) = (Isolation(self), self.outgoing.lock().clone());
        cut.cancel();
        open.close();
        open.wait().await;
        isolation
    }
}

/// One member's view of its group. The node holds it, so it must keep nothing above the node alive.
struct View {
    sandboxes: Weak<Sandboxes>,
    source: Weak<LiveSandbox>,
    gathered_at: tokio::sync::Mutex<Option<Instant>>,
}

impl fmt::Debug for View {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a group")
    }
}

impl View {
    async fn member(&self, name: &str) -> Option<Arc<LiveSandbox>> {
        let (sandboxes, source) = (self.sandboxes.upgrade()?, self.source.upgrade()?);
        // An adopted guest has its network before the others' records are reconciled, and must not wake one of those.
        sandboxes.has_started.cancelled().await;
        let group = &source.group.as_ref()?.group;
        let has_name = |other: &LiveSandbox| other.group.iter().flat_map(|it| &it.hostnames).any(|own| own == name);
        let find = || sandboxes.registry.find(|other| has_name(other) && other.is_in(&source.owner, group));
        let found = find();
        if found.is_some() || !sandboxes.peers.has_other_nodes() || sandboxes.peers.is_cordoned() {
            return found;
        }
        let mut gathered_at = self.gathered_at.lock().await;
        if gathered_at.is_none_or(|at| at.elapsed() >= GATHER_EVERY) {
            if let Err(error) = sandboxes.whole_group(&source.owner, group).await {
                tracing::warn!(sandbox = %source.id, %error, "could not take over the rest of a sandbox's group");
            }
            *gathered_at = Some(Instant::now());
        }
        find()
    }
}

#[async_trait]
impl Group for View {
    async fn find(&self, name: &str) -> Option<Member> {
        let member = self.member(name).await?;
        Some(if Arc::as_ptr(&member) == self.source.as_ptr() { Member::Itself } else { Member::Other })
    }

    async fn relay(&self, name: &str, port: u16, client: &mut dyn Duplex) -> io::Result<()> {
        let (Some(sandboxes), Some(source), Some(target)) =
            (self.sandboxes.upgrade(), self.source.upgrade(), self.member(name).await)
        else {
            return Err(io::Error::other("the member has left the group"));
        };
        let Outgoing { cut, open } = source.outgoing.lock().clone();
        let _open = open.token();
        let relay = sandboxes.relay_to_member(&source, &target, port, client);
        tokio::select! {
            biased;
            () = cut.cancelled() => Err(io::Error::other("the group was being forked")),
            relayed = relay => relayed.map_err(|error| io::Error::other(error.to_string())),
        }
    }
}

/// It can be cancelled and called again. Once `bytes` holds a buffer's worth, it reads no more and never returns.
async fn read_until_closed(client: &mut dyn Duplex, bytes: &mut Vec<u8>) {
    let room = BUFFER_BYTES.saturating_sub(bytes.len()) as u64;
    if client.take(room).read_to_end(bytes).await.is_ok() && bytes.len() >= BUFFER_BYTES {
        std::future::pending().await
    }
}

impl Sandboxes {
    /// What the node is to enforce for the sandbox now.
    pub fn network_policy(&self, live: &LiveSandbox) -> Policy {
        Policy { group: self.group_of(live), ..self.policies.for_sandbox(&live.record()) }
    }

    /// The members that the sandbox can connect to.
    pub fn group_of(&self, live: &LiveSandbox) -> Option<Arc<dyn Group>> {
        live.group.as_ref()?;
        let source = Arc::downgrade(&self.registry.get(&live.id)?);
        Some(Arc::new(View { sandboxes: self.this.clone(), source, gathered_at: Default::default() }))
    }

    /// The gateway has accepted the client's connection already, so a loop such as `until nc -z db 5432` ends too soon.
    /// So that what follows it works, a connection to a new member waits for its port, for as long as the client does.
    async fn relay_to_member(
        self: &Arc<Self>,
        source: &LiveSandbox,
        target: &Arc<LiveSandbox>,
        port: u16,
        client: &mut dyn Duplex,
    ) -> Result<()> {
        let connect = |guest: Guest| async move {
            match guest.connect(port).await {
                Err(guest::Error::Refused(failure)) if failure.kind == FailureKind::NotListening => Ok(Err(failure)),
                outcome => outcome.map(Ok),
            }
        };
        let mut early_bytes = Vec::new();
        let (mut server, _awake) = loop {
            let awake = self.wake_for_member(source, target).await?;
            let failure = match self.call_guest(target, awake.guest.clone(), connect).await? {
                Ok(server) => break (server, awake),
                Err(failure) => failure,
            };
            let is_new = target.record().ready_at.is_some_and(|ready_at| clock::now() < ready_at + STARTUP);
            if !is_new || timeout(REDIAL_EVERY, read_until_closed(client, &mut early_bytes)).await.is_ok() {
                return Err(guest::Error::Refused(failure).into());
            }
        };
        // A reset from either side is an ordinary way for a connection to end.
        if server.write_all(&early_bytes).await.is_ok() {
            let _ = copy_bidirectional_with_sizes(client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await;
        }
        Ok(())
    }

    /// Members that their deadlines pause could wake each other for ever, with nobody using them. So one that a
    /// connection has woken starts another's next term only until the deadline of the member that began the chain.
    async fn wake_for_member(
        self: &Arc<Self>,
        source: &LiveSandbox,
        target: &Arc<LiveSandbox>,
    ) -> Result<AwakeSandbox> {
        self.close_overdue_term(target).await;
        let transition = target.begin_transition().await?;
        let inherited = source.state().wakes_members_until;
        let until = inherited.or_else(|| source.record.borrow().expires_at());
        let reason = target.record.borrow().pause_reason;
        match reason {
            Some(PauseReason::StorageLimit) => {
                return Err(Error::conflict("the member is paused for storage until its owner resumes it"));
            }
            Some(PauseReason::Deadline) if until.is_some_and(|until| until <= clock::now()) => {
                return Err(Error::conflict(
                    "the member's deadline has paused it, and the group has had no call from outside for a whole term",
                ));
            }
            Some(PauseReason::Deadline) => target.update_state(|state| state.wakes_members_until = until),
            _ => {
                let own = target.state().wakes_members_until;
                if own.is_some() && until > own {
                    target.update_state(|state| state.wakes_members_until = until);
                }
            }
        }
        drop(transition);
        self.wake(target).await
    }
}
