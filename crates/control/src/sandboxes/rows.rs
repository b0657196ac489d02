//! Records in the database. Whatever a write means for credit and usage goes in with it.

use std::sync::Arc;

use sandlot_api::sandboxes::{EndReason, PauseReason, Status};
use sandlot_api::{AccountId, SandboxId, SnapshotId};

use super::meter::Meter;
use super::{Owner, Record};
use crate::accounts::ledger::{self, Reason};
use crate::accounts::usage;
use crate::clock::Millis;
use crate::store::{self, Executor, FromRow, Row, Store, Transaction};
use crate::{Error, Result, idempotency};

/// Old records go in batches of this many, between which other writers have their turn.
const PURGE_BATCH: u32 = 200;

/// Stores a provisioning sandbox and takes its reservation.
pub(super) async fn insert(transaction: &mut Transaction, record: &Record, node: Option<&str>) -> Result<()> {
    let inserted = store::query(
        "INSERT INTO sandboxes (id, ordinal, account_id, project_id, parent_id, snapshot_id, image_id, backend, spec,
                                status, lifetime_ms, created_at, hourly_rate, prepaid, reserved, node, disk_bytes)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17
         FROM projects WHERE id = $4 AND deleted_at IS NULL",
    )
    .bind(record.id.as_str())
    .bind(record.ordinal)
    .bind(record.owner.account.as_str())
    .bind(record.owner.project.as_str())
    .bind(record.parent.as_ref().map(SandboxId::as_str))
    .bind(record.snapshot.as_ref().map(SnapshotId::as_str))
    .bind(record.spec.image.id.as_str())
    .bind(&record.backend)
    .bind(store::to_json(&record.spec)?)
    .bind(record.status.as_str())
    .bind(record.lifetime)
    .bind(record.created_at)
    .bind(record.meter.hourly_rate)
    .bind(record.meter.prepaid)
    .bind(record.meter.reserved)
    .bind(node)
    .bind(record.disk_bytes.cast_signed())
    .execute(&mut *transaction)
    .await?;
    if inserted.rows_affected() == 0 {
        return Err(Error::not_found(format!("project {} has been deleted", record.owner.project)));
    }
    for (name, value) in &record.spec.labels {
        store::query(
            "INSERT INTO sandbox_labels (sandbox_id, account_id, ordinal, name, value) VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(record.id.as_str())
        .bind(record.owner.account.as_str())
        .bind(record.ordinal)
        .bind(name)
        .bind(value)
        .execute(&mut *transaction)
        .await?;
    }
    ledger::post(transaction, &record.owner.account, -record.meter.reserved, Reason::Sandbox(&record.id)).await
}

/// Replaces `old` with `new`. Fails if the account cannot pay for a larger reservation, or `node` has lost the sandbox.
pub(super) async fn update(
    transaction: &mut Transaction,
    old: &Record,
    new: &Record,
    node: Option<&str>,
) -> Result<()> {
    let spec = (!Arc::ptr_eq(&old.spec, &new.spec)).then(|| store::to_json(&new.spec)).transpose()?;
    let updated = store::query(
        "UPDATE sandboxes SET spec = COALESCE($2, spec), status = $3, lifetime_ms = $4, ready_at = $5, paused_at = $6,
             ended_at = $7, pause_snapshot_id = $8, memory_lost = $9, end_reason = $10, end_detail = $11, reserved = $12,
             ran_ms = $13, running_since = $14, paused_bytes = $15, backend = $16,
             pause_reason = $18, clock_stopped_at = $19, stopped_ms = $20, kept_until = $21, disk_bytes = $22,
             wakes = wakes AND $3 = 'paused'
         WHERE id = $1 AND node IS NOT DISTINCT FROM $17",
    )
    .bind(new.id.as_str())
    .bind(spec)
    .bind(new.status.as_str())
    .bind(new.lifetime)
    .bind(new.ready_at)
    .bind(new.paused_at)
    .bind(new.ended_at)
    .bind(new.pause_snapshot.as_ref().map(SnapshotId::as_str))
    .bind(new.memory_lost)
    .bind(new.end_reason.map(EndReason::as_str))
    .bind(&new.end_detail)
    .bind(new.meter.reserved)
    .bind(new.meter.ran)
    .bind(new.meter.running_since)
    .bind(new.paused_bytes.cast_signed())
    .bind(&new.backend)
    .bind(node)
    .bind(new.pause_reason.map(PauseReason::as_str))
    .bind(new.clock_stopped_at)
    .bind(new.stopped)
    .bind(new.kept_until)
    .bind(new.disk_bytes.cast_signed())
    .execute(&mut *transaction)
    .await?;
    if node.is_some() && updated.rows_affected() == 0 {
        return Err(super::live::moved(&new.id));
    }
    for share in old.meter.shares(new.meter.ran) {
        usage::add(transaction, &new.owner, share).await?;
    }
    if new.end_reason.is_some() && new.ready_at.is_none() {
        idempotency::release(transaction, &new.id).await?;
    }
    ledger::post(transaction, &new.owner.account, old.meter.reserved - new.meter.reserved, Reason::Sandbox(&new.id))
        .await
}

pub(crate) async fn find(store: &Store, id: &SandboxId) -> Result<Option<Record>> {
    Ok(store::query_as("SELECT * FROM sandboxes WHERE id = $1")
        .bind(id.as_str())
        .fetch_optional(store.reader())
        .await?)
}

pub(super) async fn unended(executor: impl Executor<'_>, node: Option<&str>) -> Result<Vec<Record>> {
    let records = store::query_as("SELECT * FROM sandboxes WHERE ended_at IS NULL AND node IS NOT DISTINCT FROM $1");
    Ok(records.bind(node).fetch_all(executor).await?)
}

pub(crate) async fn unended_of(executor: impl Executor<'_>, account: &AccountId) -> Result<Vec<Record>> {
    let records =
        store::query_as("SELECT * FROM sandboxes INDEXED BY sandboxes_live WHERE account_id = $1 AND ended_at IS NULL");
    Ok(records.bind(account.as_str()).fetch_all(executor).await?)
}

/// What the account's sandboxes store, by their records, apart from those of `node`.
pub(super) async fn bytes_elsewhere(store: &Store, account: &AccountId, node: &str) -> Result<u64> {
    let bytes = store::query_scalar(
        "SELECT CAST(COALESCE(SUM(CASE status WHEN 'paused' THEN paused_bytes ELSE disk_bytes END), 0) AS BIGINT)
         FROM sandboxes WHERE account_id = $1 AND ended_at IS NULL AND node IS DISTINCT FROM $2",
    );
    Ok(bytes.bind(account.as_str()).bind(node).fetch_one(store.reader()).await.map(i64::cast_unsigned)?)
}

/// Deletes some of the records that ended before `cutoff`, with all that refers to them. Tells whether more may be left.
pub(super) async fn purge(store: &Store, cutoff: Millis) -> Result<bool> {
    let purge =
        store::query("DELETE FROM sandboxes WHERE id IN (SELECT id FROM sandboxes WHERE ended_at < $1 LIMIT $2)");
    Ok(purge.bind(cutoff).bind(PURGE_BATCH).execute(store.writer()).await?.rows_affected() == u64::from(PURGE_BATCH))
}

fn word<T: Copy>(text: &str, all: &[T], spelling: fn(T) -> &'static str) -> sqlx::Result<T> {
    let found = all.iter().copied().find(|candidate| spelling(*candidate) == text);
    found.ok_or_else(|| sqlx::Error::Decode(format!("a sandbox's record holds the unknown word {text:?}").into()))
}

impl FromRow for Owner {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
        Ok(Self { account: store::id_column(row, "account_id")?, project: store::id_column(row, "project_id")? })
    }
}

impl FromRow for Record {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
        let end_reason: Option<&str> = row.try_get("end_reason")?;
        let pause_reason: Option<&str> = row.try_get("pause_reason")?;
        Ok(Self {
            id: store::id_column(row, "id")?,
            owner: Owner::from_row(row)?,
            spec: store::json_column(row, "spec")?,
            parent: store::optional_id_column(row, "parent_id")?,
            snapshot: store::optional_id_column(row, "snapshot_id")?,
            status: word(row.try_get("status")?, Status::ALL, Status::as_str)?,
            created_at: row.try_get("created_at")?,
            ready_at: row.try_get("ready_at")?,
            paused_at: row.try_get("paused_at")?,
            ended_at: row.try_get("ended_at")?,
            lifetime: row.try_get("lifetime_ms")?,
            pause_reason: pause_reason.map(|reason| word(reason, PauseReason::ALL, PauseReason::as_str)).transpose()?,
            clock_stopped_at: row.try_get("clock_stopped_at")?,
            stopped: row.try_get("stopped_ms")?,
            kept_until: row.try_get("kept_until")?,
            disk_bytes: row.try_get("disk_bytes").map(i64::cast_unsigned)?,
            end_reason: end_reason.map(|reason| word(reason, EndReason::ALL, EndReason::as_str)).transpose()?,
            end_detail: row.try_get("end_detail")?,
            memory_lost: row.try_get("memory_lost")?,
            ordinal: row.try_get("ordinal")?,
            backend: row.try_get("backend")?,
            pause_snapshot: store::optional_id_column(row, "pause_snapshot_id")?,
            paused_bytes: row.try_get("paused_bytes").map(i64::cast_unsigned)?,
            meter: Meter {
                hourly_rate: row.try_get("hourly_rate")?,
                prepaid: row.try_get("prepaid")?,
                reserved: row.try_get("reserved")?,
                ran: row.try_get("ran_ms")?,
                running_since: row.try_get("running_since")?,
            },
        })
    }
}
