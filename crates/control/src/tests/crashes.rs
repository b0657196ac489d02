//! Each operation, with the daemon killed or the node failing at each of its steps in turn.

use sandlot_api::sandboxes::{EndReason, RestoreSandbox};

use super::fake_node::Fault;
use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Create,
    Fork,
    Pause,
    Resume,
    Snapshot,
    Restore,
    Destroy,
}

/// A sandbox and a snapshot of it, for an operation to work on.
#[derive(Clone)]
pub(super) struct Subject {
    pub id: SandboxId,
    snapshot: SnapshotId,
}

impl Operation {
    pub(super) const ALL: [Self; 7] =
        [Self::Create, Self::Fork, Self::Pause, Self::Resume, Self::Snapshot, Self::Restore, Self::Destroy];

    pub(super) async fn run(self, daemon: Daemon, Subject { id, snapshot }: Subject) -> Result<()> {
        let Daemon { control, user, .. } = &daemon;
        match self {
            Self::Create => daemon.create().await.map(drop),
            Self::Fork => daemon.fork(&id, 3, Some("retry-me")).await.map(drop),
            Self::Pause => control.sandboxes.pause_sandbox(user, &id).await.map(drop),
            Self::Resume => control.sandboxes.resume_sandbox(user, &id).await.map(drop),
            Self::Snapshot => daemon.snapshot(&id).await.map(drop),
            Self::Restore => {
                control.snapshots.restore_sandbox(user, &id, RestoreSandbox { snapshot_id: snapshot }).await.map(drop)
            }
            Self::Destroy => control.sandboxes.destroy_sandbox(user, &id).await.map(drop),
        }
    }
}

pub(super) async fn subject(daemon: &Daemon, paused: bool) -> Subject {
    let id = daemon.create().await.unwrap().id.clone();
    let snapshot = daemon.snapshot(&id).await.unwrap();
    if paused {
        daemon.control.sandboxes.pause_sandbox(&daemon.user, &id).await.unwrap();
    }
    Subject { id, snapshot }
}

/// Calls `case` with the fault at the first node call of each operation, then the second, and so
/// on until it reports that the operation was over before the fault could strike.
pub(super) fn at_every_step(faults: &[Fault], case: impl Fn(Operation, bool, usize, Fault) -> bool) {
    let mut strikes = 0;
    for operation in Operation::ALL {
        for paused in [false, true] {
            for &fault in faults {
                strikes += (0..).take_while(|&step| case(operation, paused, step, fault)).count();
            }
        }
    }
    assert!(strikes >= 2 * Operation::ALL.len() * faults.len());
}

#[test]
fn after_a_crash_at_any_step_nothing_leaks_and_the_sandbox_is_whole() {
    at_every_step(&[Fault::StallBefore, Fault::StallAfter], |operation, paused, step, fault| {
        println!("{operation:?}, paused: {paused}, {fault:?} call {step}");
        let machine = Machine::new();
        let (key, subject, struck) = machine.until_killed(async {
            let daemon = machine.start(10.0).await;
            let subject = subject(&daemon, paused).await;
            machine.node.arm(step, fault);
            let running = tokio::spawn(operation.run(daemon.clone(), subject.clone()));
            until(async || machine.node.has_struck() || running.is_finished()).await;
            (daemon.key, subject, machine.node.has_struck())
        });
        machine.until_killed(async {
            let daemon = machine.restart(&key).await;
            machine.assert_consistent(&daemon).await;
            if operation == Operation::Destroy {
                assert_eq!(daemon.get(&subject.id).await.end_reason, Some(EndReason::Destroyed));
            } else {
                daemon.control.sandboxes.enter(&daemon.user, &subject.id).await.map(drop).unwrap();
            }
            if operation == Operation::Fork {
                // Whether or not the first try got through, its retry leaves three children and no more.
                let children = daemon.fork(&subject.id, 3, Some("retry-me")).await.unwrap();
                assert!(children.iter().all(|child| child.status == Status::Running));
                assert_eq!(machine.node.guests().len(), 4);
            }
        });
        struck
    });
}

#[test]
fn a_failure_at_any_step_undoes_the_operation_and_costs_nothing() {
    at_every_step(&[Fault::Fail], |operation, paused, step, fault| {
        println!("{operation:?}, paused: {paused}, call {step} fails");
        let machine = Machine::new();
        let (key, struck) = machine.until_killed(async {
            let daemon = machine.start(10.0).await;
            let subject = subject(&daemon, paused).await;
            let (before, guests) = (daemon.balance().await, machine.node.guests());
            machine.node.arm(step, fault);
            if let Err(error) = operation.run(daemon.clone(), subject.clone()).await {
                assert!(error.message().contains("disk is full"), "{error}");
                // A snapshot wakes its sandbox first, which stays awake and reserves its credit again.
                if !(paused && operation == Operation::Snapshot) {
                    assert_eq!((daemon.balance().await, machine.node.guests()), (before, guests));
                }
                daemon.control.sandboxes.enter(&daemon.user, &subject.id).await.map(drop).unwrap();
            }
            (daemon.key, machine.node.has_struck())
        });
        machine.until_killed(async { machine.assert_consistent(&machine.restart(&key).await).await });
        struck
    });
}

#[test]
fn a_sandbox_lost_with_the_host_says_so_and_is_not_billed_for_the_outage() {
    let machine = Machine::new();
    let (key, live) = machine.until_killed(async {
        let daemon = machine.start(10.0).await;
        let live = daemon.create().await.unwrap();
        daemon.age(&live, Duration::from_mins(10)).await.unwrap();
        daemon.control.sandboxes.shut_down(crate::OnShutdown::Keep).await.unwrap();
        let store = store::Store::open(&machine.settings().await.database, store::Role::Tool).await.unwrap();
        let last_seen = live.record().ready_at.unwrap() + 60_000;
        store::query("UPDATE server SET alive_at = $1").bind(last_seen).execute(store.writer()).await.unwrap();
        (daemon.key, live)
    });
    machine.node.kill(&live.node_id, sandlot_node::EndReason::HostRestarted);
    machine.until_killed(async {
        let daemon = machine.restart(&key).await;
        let lost = daemon.get(&live.id).await;
        assert_eq!((lost.status, lost.end_reason), (Status::Failed, Some(EndReason::HostRestarted)));
        assert_eq!(lost.running_seconds, 60);
        machine.assert_consistent(&daemon).await;
    });
}
