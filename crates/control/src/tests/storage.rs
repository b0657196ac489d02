//! The database: newer schemas, a full disk, and a long history.

use std::fs;
use std::sync::atomic::Ordering;

use sandlot_api::sandboxes::ListSandboxes;

use super::*;
use crate::OnShutdown;
use sandlot_sandboxes::table;

#[tokio::test]
async fn a_data_directory_from_a_newer_release_is_refused_untouched() {
    let machine = Machine::new();
    let daemon = machine.start(1.0).await;
    daemon.create().await.unwrap();
    let newer = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                 VALUES (9999, 'from the future', TRUE, (SELECT checksum FROM _sqlx_migrations LIMIT 1), 0)";
    store::query(newer).execute(daemon.control.services.store.writer()).await.unwrap();
    daemon.control.sandboxes.shut_down(OnShutdown::Keep).await.unwrap();
    let files = || {
        let paths = fs::read_dir(machine.directory.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (fs::read(&path).ok(), path)).collect::<BTreeSet<_>>()
    };
    let before = files();

    let refusal = machine.open().await.map(drop).unwrap_err();
    assert!(refusal.message().contains("newer release"), "{refusal}");
    assert!(files() == before);
    assert_eq!(machine.node.guests().len(), 1);
}

#[tokio::test]
async fn destroy_frees_the_guest_although_nothing_can_be_written_and_the_record_follows() {
    let machine = Machine::new();
    let daemon = machine.start(1.0).await;
    let live = daemon.create().await.unwrap();
    let writer = daemon.control.services.store.writer();
    let refuse = "ALTER TABLE sandboxes RENAME COLUMN ran_ms TO hidden";
    store::query(refuse).execute(writer).await.unwrap();

    assert!(daemon.control.sandboxes.destroy_sandbox(&daemon.user, &live.id).await.is_err());
    assert_eq!(machine.node.guests(), BTreeSet::new());
    store::query("ALTER TABLE sandboxes RENAME COLUMN hidden TO ran_ms").execute(writer).await.unwrap();
    until(async || daemon.control.sandboxes.all().is_empty()).await;
    machine.assert_consistent(&daemon).await;
}

/// Queries, and how many each finds among one live sandbox and a long history.
const LISTS: [(&str, usize); 10] = [
    ("{}", 1),
    (r#"{"label": "run=7"}"#, 0),
    (r#"{"status": "paused"}"#, 0),
    (r#"{"status": "failed"}"#, 0),
    (r#"{"status": "deleted", "starting_after": "old30"}"#, 20),
    (r#"{"include_deleted": true, "project_id": "default"}"#, 20),
    (r#"{"include_deleted": true, "parent_id": "old3"}"#, 10),
    (r#"{"include_deleted": true, "label": "run=7"}"#, 20),
    (r#"{"include_deleted": true, "label": "run"}"#, 20),
    (r#"{"include_deleted": true, "label": "run=none"}"#, 0),
];

/// Gives the account `count` more records like `model`'s, all older than it.
async fn add_history(daemon: &Daemon, model: &SandboxId, count: u32) {
    let history = "
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $2)
        INSERT INTO sandboxes (id, ordinal, account_id, project_id, parent_id, image_id, backend,  spec, status,
                               created_at, ended_at, end_reason, hourly_rate, prepaid, reserved)
        SELECT 'old' || i, i, account_id, project_id, 'old' || (i / 10), image_id, backend,  spec, status,
               created_at, ended_at, end_reason, hourly_rate, prepaid, 0
        FROM n, sandboxes WHERE id = $1";
    let labels = "INSERT INTO sandbox_labels (sandbox_id, account_id, ordinal, name, value)
                  SELECT id, account_id, ordinal, 'run', CAST(ordinal % 1000 AS TEXT) FROM sandboxes WHERE id LIKE 'old%'";
    let writer = daemon.control.services.store.writer();
    store::query(history).bind(model.as_str()).bind(count).execute(writer).await.unwrap();
    store::query(labels).execute(writer).await.unwrap();
}

#[tokio::test]
async fn on_sqlite_no_call_walks_through_a_hundred_thousand_ended_sandboxes() {
    let machine = Machine::new();
    let daemon = machine.start(10.0).await;
    let Daemon { control, user, .. } = &daemon;
    let model = daemon.create().await.unwrap().id.clone();
    control.sandboxes.destroy_sandbox(user, &model).await.unwrap();
    add_history(&daemon, &model, 100_000).await;
    let work = store::testing::count_sqlite_steps(&control.services.store).await.unwrap();
    // A walk would take several steps a row.
    let assert_short = |what: &str| assert!(work.swap(0, Ordering::Relaxed) < 50, "{what} walks the history");

    let live = daemon.create().await.unwrap();
    assert_short("create");
    for (query, found) in LISTS {
        let request: ListSandboxes = serde_json::from_str(query).unwrap();
        assert_eq!(control.sandboxes.list_sandboxes(user, request).await.unwrap().data.len(), found, "{query}");
        assert_short(query);
    }
    control.reports.own_account(user, Default::default()).await.unwrap();
    assert_short("usage");
    control.sandboxes.destroy_sandbox(user, &live.id).await.unwrap();
    assert_short("destroy");
    table::unended(control.services.store.reader(), None).await.unwrap();
    assert_short("a start");
    assert!(table::purge(&control.services.store, i64::MAX).await.unwrap());
    assert_short("a batch of the purge");
}

#[tokio::test]
async fn records_go_after_the_retention_period_and_their_usage_stays() {
    let machine = Machine::new();
    let daemon = machine.start(10.0).await;
    let mut ids = Vec::new();
    for _ in 0..2 {
        let live = daemon.create().await.unwrap();
        daemon.age(&live, Duration::from_mins(1)).await.unwrap();
        ids.push(daemon.control.sandboxes.destroy_sandbox(&daemon.user, &live.id).await.unwrap().id);
    }
    let spent = daemon.control.reports.usage(&daemon.user, Default::default()).await.unwrap().spent_usd;
    let backdate = store::query("UPDATE sandboxes SET ended_at = ended_at - $2 WHERE id = $1");
    backdate.bind(ids[0].as_str()).bind(31 * clock::DAY).execute(daemon.control.services.store.writer()).await.unwrap();
    daemon.control.sandboxes.shut_down(OnShutdown::Keep).await.unwrap();

    let daemon = machine.restart(&daemon.key).await;
    until(async || daemon.records().await.len() == 1).await;
    assert_eq!(daemon.get(&ids[1]).await.status, Status::Deleted);
    assert!(spent > 0.0);
    assert_eq!(daemon.control.reports.usage(&daemon.user, Default::default()).await.unwrap().spent_usd, spent);
}

#[tokio::test]
async fn a_flood_of_calls_pushes_out_only_its_own_accounts_audit_entries() {
    let machine = Machine::new();
    let Daemon { control, admin, user, .. } = machine.start(1.0).await;
    for (caller, action) in [(&admin, "quiet"), (&user, "1"), (&user, "2"), (&user, "3")] {
        control.audit.record(caller, crate::AuditEvent { action: action.into(), ..Default::default() }).await;
    }

    control.audit.trim(2, clock::now() + 1).await.unwrap();

    let kept = control.audit.list(&admin, Default::default()).await.unwrap().data;
    assert_eq!(kept.iter().map(|entry| &entry.action).collect::<Vec<_>>(), ["3", "2", "quiet"]);
}

#[tokio::test]
async fn every_kind_of_list_finds_its_sandboxes_and_nul_in_an_id_finds_nothing() {
    let machine = Machine::new();
    let daemon = machine.start(10.0).await;
    let Daemon { control, user, .. } = &daemon;
    let model = daemon.create().await.unwrap().id.clone();
    control.sandboxes.destroy_sandbox(user, &model).await.unwrap();
    add_history(&daemon, &model, 20_000).await;
    daemon.create().await.unwrap();

    for (query, found) in LISTS {
        let request: ListSandboxes = serde_json::from_str(query).unwrap();
        assert_eq!(control.sandboxes.list_sandboxes(user, request).await.unwrap().data.len(), found, "{query}");
    }
    let missing = control.sandboxes.get_sandbox(user, &SandboxId::new("old1\0")).await.unwrap_err();
    assert_eq!(missing.kind(), sandlot_api::ErrorKind::NotFound);
}

#[tokio::test]
async fn a_step_of_the_sweep_that_fails_does_not_stop_the_others() {
    let machine = Machine::new();
    let daemon = machine.start(10.0).await;
    let id = daemon.create().await.unwrap().id.clone();
    daemon.control.sandboxes.destroy_sandbox(&daemon.user, &id).await.unwrap();
    for damage in ["UPDATE sandboxes SET ended_at = 0", "ALTER TABLE idempotency_keys RENAME created_at TO hidden"] {
        store::query(damage).execute(daemon.control.services.store.writer()).await.unwrap();
    }
    daemon.control.sandboxes.shut_down(OnShutdown::Keep).await.unwrap();

    let daemon = machine.restart(&daemon.key).await;

    until(async || daemon.records().await.is_empty()).await;
}

#[tokio::test]
async fn waking_and_pausing_is_no_way_around_the_storage_limit() {
    let machine = Machine::new();
    let daemon = machine.start(10.0).await;
    let Daemon { control, user, .. } = &daemon;
    let (grower, large) = (daemon.create().await.unwrap(), daemon.create().await.unwrap());
    control.sandboxes.pause_sandbox(user, &grower.id).await.unwrap();
    machine.node.grow_snapshots(60 << 30);
    control.sandboxes.pause_sandbox(user, &large.id).await.unwrap();

    // Far over the limit, one that does not grow may be woken as often as its owner likes.
    for id in [&large.id, &large.id, &grower.id] {
        control.sandboxes.resume_sandbox(user, id).await.unwrap();
        control.sandboxes.pause_sandbox(user, id).await.unwrap();
    }

    let refusal = control.sandboxes.resume_sandbox(user, &large.id).await.unwrap_err();
    assert!(refusal.message().contains("max_stored_bytes"), "{refusal}");
    machine.assert_consistent(&daemon).await;
}
