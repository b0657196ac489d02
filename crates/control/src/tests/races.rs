//! Operations that meet on one sandbox.

use futures_util::FutureExt;
use sandlot_api::ErrorKind;
use sandlot_api::sandboxes::EndReason;

use super::crashes::{Operation, at_every_step, subject};
use super::fake_node::Fault;
use super::*;
use crate::OnShutdown;

#[test]
fn destroy_does_not_wait_for_a_stuck_operation_and_nothing_is_left_when_that_returns() {
    at_every_step(&[Fault::StallBefore, Fault::StallAfter], |operation, paused, step, fault| {
        println!("{operation:?}, paused: {paused}, {fault:?} call {step}");
        let machine = Machine::new();
        operation != Operation::Destroy
            && machine.until_killed(async {
                let daemon = machine.start(10.0).await;
                let subject = subject(&daemon, paused).await;
                machine.node.arm(step, fault);
                let stuck = tokio::spawn(operation.run(daemon.clone(), subject));
                until(async || machine.node.has_struck() || stuck.is_finished()).await;
                if !machine.node.has_struck() {
                    return false;
                }
                for record in daemon.records().await {
                    let destroy = daemon.control.sandboxes.destroy_sandbox(&daemon.user, &record.id);
                    let destroyed = tokio::time::timeout(PATIENCE, destroy).await.expect("destroy waited").unwrap();
                    assert!(destroyed.deleted_at.is_some());
                }
                machine.node.heal();
                let _ = stuck.await.unwrap();
                assert_eq!(machine.node.guests(), BTreeSet::new());
                machine.assert_consistent(&daemon).await;
                true
            })
    });
}

#[tokio::test]
async fn an_operation_runs_to_its_end_when_its_caller_hangs_up() {
    for operation in Operation::ALL {
        let machine = Machine::new();
        let daemon = machine.start(10.0).await;
        let subject = subject(&daemon, operation == Operation::Resume).await;
        machine.node.arm(0, Fault::StallAfter);
        let call = tokio::spawn(operation.run(daemon.clone(), subject));
        until(async || machine.node.has_struck()).await;
        call.abort();
        assert!(call.await.unwrap_err().is_cancelled());
        machine.node.heal();
        daemon.finish_tasks().await;
        machine.assert_consistent(&daemon).await;
    }
}

#[tokio::test]
async fn an_extension_at_the_deadline_either_holds_or_is_refused() {
    let machine = Machine::new();
    let daemon = machine.start(10.0).await;
    let Daemon { control, user, .. } = &daemon;
    let mut outcomes = BTreeSet::new();
    for head_start in -2..=2 {
        let live = daemon.create().await.unwrap();
        daemon.age(&live, Duration::from_mins(15)).await.unwrap();
        let after = async |turns: i32| {
            for _ in 0..turns {
                tokio::task::yield_now().await;
            }
        };
        let (extended, _) = tokio::join!(
            after(-head_start).then(|()| control.sandboxes.extend_sandbox(user, &live.id, Default::default())),
            after(head_start).then(|()| control.sandboxes.clone().reap(live.clone())),
        );
        let now = daemon.get(&live.id).await;
        match &extended {
            Ok(extended) => assert_eq!((now.status, now.expires_at), (Status::Running, extended.expires_at)),
            Err(error) => {
                assert!(error.kind() == ErrorKind::NotFound && error.message().contains("expired"), "{error}")
            }
        }
        outcomes.insert(extended.is_ok());
    }
    assert_eq!(outcomes.len(), 2, "each side should have won at least once");
}

#[tokio::test]
async fn a_death_that_is_reported_late_does_not_end_the_guest_that_replaced_it() {
    let machine = Machine::new();
    let daemon = machine.start(10.0).await;
    let (restored, other) = (subject(&daemon, false).await, daemon.create().await.unwrap());
    machine.node.arm(0, Fault::StallBefore);
    let restore = tokio::spawn(Operation::Restore.run(daemon.clone(), restored.clone()));
    until(async || machine.node.has_struck()).await;
    machine.node.kill(&sandlot_node::SandboxId::new(restored.id.as_str()), sandlot_node::EndReason::Crashed);
    machine.node.heal();
    restore.await.unwrap().unwrap();

    machine.node.kill(&other.node_id, sandlot_node::EndReason::OutOfMemory);
    let refusal = daemon.control.sandboxes.wake(&other).await.map(drop).unwrap_err();
    assert!(refusal.message().contains("out_of_memory"), "{refusal}");
    until(async || other.status() == Status::Failed).await;
    assert_eq!(daemon.get(&restored.id).await.status, Status::Running);
}

#[tokio::test]
async fn a_call_that_hears_of_a_death_before_its_sandbox_does_gives_the_same_error() {
    let machine = Machine::new();
    let daemon = machine.start(10.0).await;
    let live = daemon.create().await.unwrap();
    let death = sandlot_node::Ending { reason: sandlot_node::EndReason::Crashed, detail: "it stopped".into() };

    let error = live.explain_call(sandlot_node::guest::Error::Node(sandlot_node::Error::Ended(death)));

    assert_eq!(error.code(), sandlot_api::ErrorCode::SandboxEnded);
    assert_eq!(error.message(), format!("sandbox {} has ended (crashed): it stopped", live.id));
}

#[tokio::test]
async fn shutdown_leaves_the_sandboxes_as_the_operator_chose() {
    for (choice, status) in [
        (OnShutdown::Pause, Status::Paused),
        (OnShutdown::Keep, Status::Running),
        (OnShutdown::Destroy, Status::Deleted),
    ] {
        let machine = Machine::new();
        let daemon = machine.start(10.0).await;
        let id = daemon.create().await.unwrap().id.clone();
        daemon.control.sandboxes.shut_down(choice).await.unwrap();
        let daemon = machine.restart(&daemon.key).await;
        let sandbox = daemon.get(&id).await;
        assert_eq!(sandbox.status, status);
        assert_eq!(sandbox.end_reason, (choice == OnShutdown::Destroy).then_some(EndReason::Shutdown));
        machine.assert_consistent(&daemon).await;
    }
}
