//! The columns that only a cluster uses: `node`, which has the sandbox, and `wakes`, for one that is being moved.

use sandlot_api::SandboxId;
use sandlot_core::{Result, clock};
use sandlot_store::{self as store, FromRow, Row, Store, Transaction};

use crate::{SandboxRecord, groups};

fn id(row: Row) -> Result<SandboxId> {
    store::id_column(&row, "id")
}

/// Gives `node` a paused sandbox that has none, unless another node has a part of its group. Returns its record, and
/// whether it is to run again.
pub(crate) async fn assign(store: &Store, found: &SandboxRecord, node: &str) -> Result<Option<(SandboxRecord, bool)>> {
    let (id, mut transaction) = (&found.id, store.begin().await?);
    if let Some(membership) = &found.group
        && !groups::table::lock(&mut transaction, &found.owner.project, &membership.group, Some(node)).await?
    {
        return Ok(None);
    }
    // One that is the node's already counts too, in case an earlier try failed after this write.
    let take = store::query(
        "UPDATE sandboxes SET node = $2 WHERE id = $1 AND COALESCE(node, $2) = $2 AND status = 'paused' RETURNING *",
    );
    let take =
        take.bind(id.as_str()).bind(node).try_map(|row| Ok((SandboxRecord::from_row(&row)?, row.try_get("wakes")?)));
    let taken = take.fetch_optional(&mut transaction).await?;
    transaction.commit().await.map(|()| taken)
}

pub(crate) async fn unassign(store: &Store, id: &SandboxId, node: &str, is_moving: bool) -> Result<()> {
    let free = store::query("UPDATE sandboxes SET node = NULL, wakes = $3 WHERE id = $1 AND node = $2");
    free.bind(id.as_str()).bind(node).bind(is_moving).execute(store.writer()).await.map(drop)
}

pub(crate) async fn unassign_all(transaction: &mut Transaction, ids: &[&str]) -> Result<()> {
    let free = store::query("UPDATE sandboxes SET node = NULL WHERE id = ANY(string_to_array($1, ' '))");
    free.bind(ids.join(" ")).execute(transaction).await.map(drop)
}

pub(crate) async fn stop_moving(store: &Store, id: &SandboxId) -> Result<()> {
    store::query("UPDATE sandboxes SET wakes = FALSE WHERE id = $1")
        .bind(id.as_str())
        .execute(store.writer())
        .await
        .map(drop)
}

pub(crate) async fn moving_on(store: &Store, node: Option<&str>) -> Result<Vec<SandboxId>> {
    let moving = store::query("SELECT id FROM sandboxes WHERE node = $1 AND ended_at IS NULL AND wakes");
    moving.bind(node).try_map(id).fetch_all(store.reader()).await
}

pub(crate) async fn paused_on(store: &Store, node: Option<&str>) -> Result<Vec<SandboxId>> {
    let paused = store::query("SELECT id FROM sandboxes WHERE node = $1 AND ended_at IS NULL AND status = 'paused'");
    paused.bind(node).try_map(id).fetch_all(store.reader()).await
}

/// Those of the ids that are not the node's.
pub(crate) async fn not_on(store: &Store, node: Option<&str>, ids: &[&str]) -> Result<Vec<SandboxId>> {
    let taken =
        store::query("SELECT id FROM sandboxes WHERE id = ANY(string_to_array($1, ' ')) AND node IS DISTINCT FROM $2");
    taken.bind(ids.join(" ")).bind(node).try_map(id).fetch_all(store.reader()).await
}

pub async fn any_on(store: &Store, node: &str) -> Result<bool> {
    let any = store::query("SELECT 1 FROM sandboxes WHERE node = $1 AND ended_at IS NULL LIMIT 1").bind(node);
    Ok(any.fetch_optional(store.reader()).await?.is_some())
}

/// Sandboxes that have no node and need one, each with whether it is to run. Otherwise its time is up, and it is to end.
pub async fn in_need_of_a_node(store: &Store, rows: i64) -> Result<Vec<(String, bool)>> {
    let due = store::query_as(
        "SELECT id, COALESCE(ends_at > $1, TRUE) AS runs FROM (
             SELECT id, wakes, COALESCE(kept_until, ready_at + lifetime_ms + stopped_ms) AS ends_at FROM sandboxes
             WHERE node IS NULL AND ended_at IS NULL
         ) AS free WHERE wakes OR ends_at <= $1
         ORDER BY runs, random() LIMIT $2",
    );
    due.bind(clock::now()).bind(rows).fetch_all(store.reader()).await
}
