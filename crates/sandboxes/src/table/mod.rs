//! The tables `sandboxes` and `sandbox_labels`. What a write means for credit and usage is added to its [`Charges`].

mod assignment;
mod search;
mod volumes;

use std::sync::Arc;

use sandlot_accounts::{Charges, Owner};
use sandlot_api::sandboxes::{EndReason, PauseReason, Status};
use sandlot_api::{AccountId, SandboxId, SnapshotId};
use sandlot_core::clock::Millis;
use sandlot_core::{Error, Result};
use sandlot_store::{self as store, Executor, FromRow, Row, Store, Transaction};

pub use self::assignment::*;
pub(crate) use self::search::{Filter, LabelFilter, search};
pub use self::volumes::*;
use crate::groups::Membership;
use crate::live::moved;
use crate::meter::Meter;
use crate::{Kind, SandboxRecord, idempotency};

/// Old records go in batches of this many, between which other writers have their turn.
const PURGE_BATCH: u32 = 200;

/// Stores a provisioning sandbox and takes its reservation.
pub(crate) async fn insert(
    transaction: &mut Transaction,
    record: &SandboxRecord,
    node: Option<&str>,
    charges: &mut Charges,
) -> Result<()> {
    store::query(
        "INSERT INTO sandboxes (id, ordinal, account_id, project_id, parent_id, snapshot_id, image_id, backend, spec,
                                status, lifetime_ms, created_at, hourly_rate, prepaid, reserved, node, disk_bytes, kind,
                                group_name, hostnames)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)",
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
    .bind(record.kind.as_str())
    .bind(record.group.as_ref().map(|membership| membership.group.as_str()))
    .bind(record.group.as_ref().map(|membership| membership.hostnames.join(" ")))
    .execute(&mut *transaction)
    .await?;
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
    charges.reserve(&record.owner.account, &record.id, record.meter.reserved);
    Ok(())
}

/// Replaces `old` with `new`. Fails if `node` has lost the sandbox.
pub(crate) async fn update(
    transaction: &mut Transaction,
    old: &SandboxRecord,
    new: &SandboxRecord,
    node: Option<&str>,
    charges: &mut Charges,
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
        return Err(moved(&new.id));
    }
    for share in old.meter.shares(new.meter.ran) {
        charges.add_usage(&new.owner, share);
    }
    if new.end_reason.is_some() && new.ready_at.is_none() {
        idempotency::release(transaction, &new.id).await?;
    }
    charges.reserve(&new.owner.account, &new.id, new.meter.reserved - old.meter.reserved);
    Ok(())
}

pub async fn find(store: &Store, id: &SandboxId) -> Result<Option<SandboxRecord>> {
    store::query_as("SELECT * FROM sandboxes WHERE id = $1").bind(id.as_str()).fetch_optional(store.reader()).await
}

pub async fn unended(executor: impl Executor<'_>, node: Option<&str>) -> Result<Vec<SandboxRecord>> {
    let records = store::query_as("SELECT * FROM sandboxes WHERE ended_at IS NULL AND node IS NOT DISTINCT FROM $1");
    records.bind(node).fetch_all(executor).await
}

pub async fn unended_of(executor: impl Executor<'_>, account: &AccountId) -> Result<Vec<SandboxRecord>> {
    let records =
        store::query_as("SELECT * FROM sandboxes INDEXED BY sandboxes_live WHERE account_id = $1 AND ended_at IS NULL");
    records.bind(account.as_str()).fetch_all(executor).await
}

/// The ids of the account's sandboxes of one kind that have not ended.
pub async fn unended_ids(store: &Store, account: &AccountId, kind: Kind) -> Result<Vec<String>> {
    let ids = store::query_scalar(
        "SELECT id FROM sandboxes INDEXED BY sandboxes_live WHERE account_id = $1 AND ended_at IS NULL AND kind = $2",
    );
    ids.bind(account.as_str()).bind(kind.as_str()).fetch_all(store.reader()).await
}

const COUNT_UNENDED: &str =
    "SELECT COUNT(*) FROM sandboxes INDEXED BY sandboxes_live WHERE account_id = $1 AND ended_at IS NULL";

pub(crate) async fn count_unended(executor: impl Executor<'_>, account: &AccountId) -> Result<u64> {
    store::query_scalar(COUNT_UNENDED).bind(account.as_str()).fetch_one(executor).await.map(i64::cast_unsigned)
}

/// [`count_unended`], which fails if the owner's project has been deleted. It is one statement for a short lock.
pub(crate) async fn count_if_project_exists(transaction: &mut Transaction, owner: &Owner) -> Result<u64> {
    let mut count = store::query_scalar::<i64>("SELECT (");
    count.push(COUNT_UNENDED).push(") FROM projects WHERE id = $2 AND deleted_at IS NULL");
    let count = count.bind(owner.account.as_str()).bind(owner.project.as_str()).fetch_optional(transaction).await?;
    count.map(i64::cast_unsigned).ok_or_else(|| Error::not_found(format!("project {} has been deleted", owner.project)))
}

/// Any one sandbox that has not ended and has this image.
pub async fn using_image(store: &Store, image: &str) -> Result<Option<String>> {
    let id = store::query_scalar("SELECT id FROM sandboxes WHERE ended_at IS NULL AND image_id = $1 LIMIT 1");
    id.bind(image).fetch_optional(store.reader()).await
}

/// What the account's sandboxes store, by their records, apart from those of `node`.
pub(crate) async fn bytes_elsewhere(store: &Store, account: &AccountId, node: Option<&str>) -> Result<u64> {
    let bytes = store::query_scalar(
        "SELECT CAST(COALESCE(SUM(CASE status WHEN 'paused' THEN paused_bytes ELSE disk_bytes END), 0) AS BIGINT)
         FROM sandboxes INDEXED BY sandboxes_live
         WHERE account_id = $1 AND ended_at IS NULL AND node IS DISTINCT FROM $2",
    );
    bytes.bind(account.as_str()).bind(node).fetch_one(store.reader()).await.map(i64::cast_unsigned)
}

/// Deletes some of the records that ended before `cutoff`, with all that refers to them. Tells whether more may be left.
pub async fn purge(store: &Store, cutoff: Millis) -> Result<bool> {
    let purge =
        store::query("DELETE FROM sandboxes WHERE id IN (SELECT id FROM sandboxes WHERE ended_at < $1 LIMIT $2)");
    Ok(purge.bind(cutoff).bind(PURGE_BATCH).execute(store.writer()).await?.rows_affected() == u64::from(PURGE_BATCH))
}

fn word<T: Copy>(text: &str, all: &[T], spelling: fn(T) -> &'static str) -> Result<T> {
    let found = all.iter().copied().find(|candidate| spelling(*candidate) == text);
    found.ok_or_else(|| store::damaged(format!("a sandbox's record holds the unknown word {text:?}")))
}

impl FromRow for SandboxRecord {
    fn from_row(row: &Row) -> Result<Self> {
        let end_reason: Option<&str> = row.try_get("end_reason")?;
        let pause_reason: Option<&str> = row.try_get("pause_reason")?;
        let (group, hostnames): (Option<&str>, Option<&str>) = (row.try_get("group_name")?, row.try_get("hostnames")?);
        let hostnames = hostnames.unwrap_or_default().split_whitespace().map(str::to_owned).collect();
        Ok(Self {
            id: store::id_column(row, "id")?,
            owner: Owner::from_row(row)?,
            kind: word(row.try_get("kind")?, &Kind::ALL, Kind::as_str)?,
            spec: store::json_column(row, "spec")?,
            group: group.map(|group| Arc::new(Membership { group: group.to_owned(), hostnames })),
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
