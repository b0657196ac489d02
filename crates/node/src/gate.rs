//! Lets callers through to a guest's agent when it can answer.
//!
//! Only the guest's supervisor changes the gate. Callers take a lease from it, and the gate freezes
//! under the same lock, so a guest is never frozen beneath a lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::host::{Cgroup, CpuWait};
use crate::link::{Dial, Lease, Link};
use crate::{Ending, Error, Result};

/// How long a caller waits for a guest that is held for want of disk space.
const HELD_WAIT: Duration = Duration::from_secs(10);

enum Position {
    Open,
    /// Frozen, or being saved: callers wait.
    Shut,
    /// Callers wait a little, and are then told that the disk is full.
    Held,
    Gone(Option<Ending>),
}

struct State {
    position: Position,
    lease: Lease,
}

pub struct Gate {
    state: watch::Sender<State>,
    wanted: Notify,
    uses: AtomicU64,
    cgroup: Option<Cgroup>,
    cpu_wait: CpuWait,
}

impl Gate {
    pub fn new(dialer: Arc<dyn Dial>, token: &str, cgroup: Option<Cgroup>) -> Arc<Self> {
        let lease =
            Lease { dialer, token: token.into(), epoch: 0, severed: CancellationToken::new(), in_use: Arc::new(()) };
        let state = watch::Sender::new(State { position: Position::Open, lease });
        Arc::new(Self { state, wanted: Notify::new(), uses: AtomicU64::new(0), cgroup, cpu_wait: CpuWait::default() })
    }

    pub fn token(&self) -> Arc<str> {
        self.state.borrow().lease.token.clone()
    }

    pub fn set_token(&self, token: &str) {
        self.state.send_modify(|state| state.lease.token = token.into());
    }

    /// How many leases callers have taken so far.
    pub fn uses(&self) -> u64 {
        self.uses.load(Ordering::SeqCst)
    }

    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.state.borrow().lease.in_use) > 1
    }

    /// Returns when a caller has found the gate shut.
    pub async fn wanted(&self) {
        self.wanted.notified().await;
    }

    pub fn reopen(&self) {
        self.state.send_modify(|state| state.position = Position::Open);
    }

    /// Leases already taken stay valid.
    pub fn shut(&self) {
        self.state.send_modify(|state| state.position = Position::Shut);
    }

    /// Calls that are under way come back to the gate, and so learn why they wait.
    pub fn hold(&self) {
        self.state.send_modify(|state| state.position = Position::Held);
        self.sever();
    }

    /// Shuts it only if no lease is out and none was taken since [`Self::uses`] was `uses`.
    pub fn shut_if_unused_since(&self, uses: u64) -> bool {
        self.state.send_if_modified(|state| {
            let unused = self.uses() == uses && Arc::strong_count(&state.lease.in_use) == 1;
            if unused {
                state.position = Position::Shut;
            }
            unused
        })
    }

    /// Tells the holders of leases that their connections are dead.
    pub fn sever(&self) {
        self.state.send_modify(|state| {
            state.lease.epoch += 1;
            std::mem::take(&mut state.lease.severed).cancel();
        });
    }

    pub fn end(&self, ending: Option<Ending>) {
        self.state.send_modify(|state| state.position = Position::Gone(ending));
        self.sever();
    }

    /// A way in for the supervisor's own questions, which neither waits nor counts as use.
    pub fn supervisor_link(self: &Arc<Self>) -> Arc<dyn Link> {
        Arc::new(SupervisorLink(self.clone()))
    }
}

#[async_trait]
impl Link for Gate {
    async fn open(&self) -> Result<Lease> {
        let (mut watching, deadline) = (self.state.subscribe(), Instant::now() + HELD_WAIT);
        loop {
            let is_held = {
                let state = watching.borrow_and_update();
                match &state.position {
                    Position::Open => {
                        self.uses.fetch_add(1, Ordering::SeqCst);
                        return Ok(state.lease.clone());
                    }
                    Position::Shut => self.wanted.notify_one(),
                    Position::Held => {}
                    Position::Gone(ending) => return Err(ending.clone().map_or(Error::NotRunning, Error::Ended)),
                }
                matches!(state.position, Position::Held)
            };
            let changed = match is_held {
                true => timeout_at(deadline, watching.changed()).await.map_err(|_| Error::DiskFull)?,
                false => watching.changed().await,
            };
            changed.map_err(|_| Error::NotRunning)?;
        }
    }

    fn cpu_wait(&self) -> Option<Duration> {
        self.cpu_wait.read(self.cgroup.as_ref()?)
    }

    async fn confirm_intact(&self) -> Result<()> {
        if !self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory) {
            return Ok(());
        }
        // The supervisor ends such a guest at its next tick, and gives the reason.
        self.wanted.notify_one();
        let _ = self.state.subscribe().wait_for(|state| matches!(state.position, Position::Gone(_))).await;
        self.open().await.map(drop)
    }
}

struct SupervisorLink(Arc<Gate>);

#[async_trait]
impl Link for SupervisorLink {
    async fn open(&self) -> Result<Lease> {
        let state = self.0.state.borrow();
        match state.position {
            Position::Gone(_) => Err(Error::NotRunning),
            _ => Ok(Lease { in_use: Arc::new(()), ..state.lease.clone() }),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    struct NoGuest;

    #[async_trait]
    impl Dial for NoGuest {
        async fn dial(&self) -> std::io::Result<tokio::net::TcpStream> {
            Err(std::io::ErrorKind::ConnectionRefused.into())
        }
    }

    #[tokio::test]
    async fn a_guest_in_use_or_used_since_it_looked_idle_is_not_frozen() {
        let gate = Gate::new(Arc::new(NoGuest), "token", None);
        let looked_idle = gate.uses();
        let lease = gate.open().await.unwrap();
        assert!(!gate.shut_if_unused_since(gate.uses()));
        drop(lease);
        assert!(!gate.shut_if_unused_since(looked_idle));
        assert!(gate.shut_if_unused_since(gate.uses()));
    }

    #[tokio::test]
    async fn a_caller_waits_out_a_snapshot_and_gets_the_next_epoch() {
        let gate = Gate::new(Arc::new(NoGuest), "token", None);
        let before = gate.open().await.unwrap();
        gate.shut();
        let mut waiting = gate.open();
        assert!((&mut waiting).now_or_never().is_none());
        gate.sever();
        gate.reopen();

        let after = waiting.await.unwrap();
        assert!(before.severed.is_cancelled() && !after.severed.is_cancelled());
        assert_eq!(after.epoch, before.epoch + 1);
    }
}
