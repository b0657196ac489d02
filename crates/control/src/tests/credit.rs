//! The ledger and the meter.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandlot_api::accounts::GrantCredit;
use sandlot_api::sandboxes::EndReason;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Call {
    Create,
    CreateWithoutDeadline,
    Fork,
    Extend,
    Pause,
    Resume,
    Destroy,
    Die,
    Age,
    Grant,
}

fn calls() -> impl Strategy<Value = Vec<(Call, usize)>> {
    use Call::*;
    let all = &[Create, Create, CreateWithoutDeadline, Fork, Extend, Pause, Resume, Destroy, Die, Age, Age, Grant][..];
    prop::collection::vec((prop::sample::select(all), 0..100usize), 1..16)
}

impl Call {
    /// `dice` picks the sandbox and the amounts. Refusals are expected.
    async fn make(self, daemon: Daemon, node: Arc<FakeNode>, dice: usize) -> Result<()> {
        let Daemon { control, user, admin, .. } = &daemon;
        let mut all = control.sandboxes.all();
        all.sort_by_key(|live| live.record().ordinal);
        match (self, all.get(dice % all.len().max(1))) {
            (Self::Grant, _) => {
                let grant = GrantCredit { credit_usd: (dice as f64 - 20.0) / 1000.0, note: None };
                control.reports.grant_credit(admin, user.account()?, grant, None).await.map(drop)
            }
            (Self::CreateWithoutDeadline, _) => {
                let mut plan = daemon.plan().await;
                plan.lifetime = None;
                daemon.launch(plan).await.map(drop)
            }
            (Self::Create, _) | (_, None) => daemon.create().await.map(drop),
            (Self::Fork, Some(live)) => daemon.fork(&live.id, 1 + dice as u32 % 3, None).await.map(drop),
            (Self::Extend, Some(live)) => {
                control.sandboxes.extend_sandbox(user, &live.id, Default::default()).await.map(drop)
            }
            (Self::Pause, Some(live)) => control.sandboxes.pause_sandbox(user, &live.id).await.map(drop),
            (Self::Resume, Some(live)) => control.sandboxes.resume_sandbox(user, &live.id).await.map(drop),
            (Self::Destroy, Some(live)) => control.sandboxes.destroy_sandbox(user, &live.id).await.map(drop),
            (Self::Age, Some(live)) => daemon.age(live, Duration::from_secs((dice * dice) as u64 / 2)).await,
            (Self::Die, Some(live)) => {
                node.kill(&live.node_id, sandlot_node::EndReason::Crashed);
                Ok(())
            }
        }
    }
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config(24))]

    /// Each life makes all its calls at once, and is killed when some of them have returned.
    #[test]
    fn the_ledger_balances_under_concurrent_calls_and_crashes(
        lives in prop::collection::vec((calls(), 0..20usize), 2..6),
    ) {
        let machine = Machine::new();
        // Enough for a few sandboxes, so that calls compete for it.
        let key = machine.until_killed(async { machine.start(0.25).await.key });
        for (calls, survived) in lives {
            machine.until_killed(async {
                let daemon = machine.restart(&key).await;
                let mut running: tokio::task::JoinSet<_> =
                    calls.into_iter().map(|(call, dice)| call.make(daemon.clone(), machine.node.clone(), dice)).collect();
                for _ in 0..survived {
                    if let Some(Err(error)) = running.join_next().await.transpose().unwrap() {
                        assert_ne!(error.kind(), sandlot_api::ErrorKind::InternalError, "{error}");
                    }
                }
            });
        }
        machine.until_killed(async {
            let daemon = machine.restart(&key).await;
            // The sweeper would change the records while they are read.
            daemon.finish_tasks().await;
            machine.assert_consistent(&daemon).await;
        });
    }
}

#[tokio::test]
async fn without_a_deadline_credit_is_taken_an_hour_at_a_time_until_there_is_none() {
    let machine = Machine::new();
    let daemon = machine.start(0.225).await;
    let mut plan = daemon.plan().await;
    plan.lifetime = None;
    let live = daemon.launch(plan).await.unwrap();
    assert_eq!((daemon.get(&live.id).await.expires_at, daemon.balance().await), (None, 135_000));
    for left in [45_000, 0] {
        daemon.age(&live, Duration::from_hours(1)).await.unwrap();
        until(async || daemon.balance().await == left).await;
        assert_eq!(live.status(), Status::Running);
    }
    daemon.age(&live, Duration::from_hours(1)).await.unwrap();
    until(async || daemon.control.sandboxes.all().is_empty()).await;
    let ended = daemon.get(&live.id).await;
    assert_eq!((ended.end_reason, ended.running_seconds, ended.cost_usd), (Some(EndReason::OutOfCredit), 9000, 0.225));
    machine.assert_consistent(&daemon).await;
}

#[tokio::test]
async fn paused_time_and_time_past_the_deadline_are_free() {
    let machine = Machine::new();
    let daemon = machine.start(1.0).await;
    let (paused, overdue) = (daemon.create().await.unwrap(), daemon.create().await.unwrap());
    let at_pause = daemon.control.sandboxes.pause_sandbox(&daemon.user, &paused.id).await.unwrap();
    for live in [&paused, &overdue] {
        daemon.age(live, Duration::from_hours(31 * 24)).await.unwrap();
    }
    until(async || daemon.control.sandboxes.all().is_empty()).await;
    let (paused, overdue) = (daemon.get(&paused.id).await, daemon.get(&overdue.id).await);
    assert_eq!((paused.end_reason, paused.cost_usd), (Some(EndReason::Expired), at_pause.cost_usd));
    assert_eq!((overdue.running_seconds, overdue.cost_usd), (900, 0.0225));
    machine.assert_consistent(&daemon).await;
}

#[tokio::test]
async fn with_no_deadline_a_paused_sandbox_is_kept_for_good_and_wakes_only_with_credit() {
    let machine = Machine::new();
    let daemon = machine.start(0.05).await;
    let Daemon { control, user, admin, .. } = &daemon;
    let grant = async |micros: i64| {
        let grant = GrantCredit { credit_usd: micros as f64 / 1e6, note: None };
        control.reports.grant_credit(admin, user.account().unwrap(), grant, None).await.unwrap();
    };
    grant(50_000).await;
    let mut plan = daemon.plan().await;
    plan.lifetime = None;
    let live = daemon.launch(plan).await.unwrap();
    assert_eq!(control.sandboxes.pause_sandbox(user, &live.id).await.unwrap().kept_until, None);
    grant(-daemon.balance().await).await;

    let refusal = control.sandboxes.resume_sandbox(user, &live.id).await.unwrap_err();
    assert_eq!((refusal.kind(), live.status()), (sandlot_api::ErrorKind::InsufficientCredits, Status::Paused));
    grant(10_000).await;
    control.sandboxes.resume_sandbox(user, &live.id).await.unwrap();
    assert_eq!(daemon.balance().await, 0);
    machine.assert_consistent(&daemon).await;
}

/// On PostgreSQL these transactions really overlap.
#[tokio::test(flavor = "multi_thread")]
async fn creates_that_come_together_get_exactly_what_the_limit_or_the_credit_allows() {
    // A default sandbox reserves $0.0225.
    for (credit_usd, max_sandboxes, allowed) in [(10.0, 5, 5), (0.0225 * 7.5, 100, 7)] {
        let machine = Machine::new();
        let daemon = machine.start(credit_usd).await;
        let update = serde_json::from_value(serde_json::json!({"limits": {"max_sandboxes": max_sandboxes}})).unwrap();
        daemon.control.reports.update_account(&daemon.admin, daemon.user.account().unwrap(), update).await.unwrap();

        let creates = std::iter::repeat_n(daemon.clone(), 32).map(|daemon| async move { daemon.create().await });
        let outcomes = creates.collect::<tokio::task::JoinSet<_>>().join_all().await;

        assert_eq!(outcomes.iter().flatten().count(), allowed);
        machine.assert_consistent(&daemon).await;
    }
}
