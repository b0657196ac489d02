//! Who did what. An entry names a call and never holds its arguments, which may be secrets.
//!
//! Each account's entries are limited in number. Counting them at each call would make an account's calls wait for
//! each other, so the clean-up counts those that are new since it last ran.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sandlot_api::Page;
use sandlot_api::audit::{AuditEntry, ListAudit};
use sandlot_core::clock::{self, Millis, SECOND};
use sandlot_core::paging::Limit;
use sandlot_core::{Result, Tasks, ids};
use sandlot_store::{self as store, Query, Row, Store, Transaction, id_column, json_column, to_json};

use crate::Caller;

/// A target comes from the caller.
const MAX_TARGET_CHARS: usize = 200;
/// So that one account's calls cannot fill the disk.
const MAX_ENTRIES_PER_ACCOUNT: i64 = 1_000_000;
/// The rows of one transaction of the clean-up: few enough that SQLite's other writers do not notice.
const BATCH_ROWS: i64 = 500;
/// An entry is counted once it is this old, when none with a lower id can still be on its way.
const COUNTED_AFTER: Millis = 60 * SECOND;

/// A call, as the door that took it saw it.
#[derive(Clone, Default)]
pub struct AuditEvent {
    pub request_id: String,
    pub address: Option<String>,
    pub action: String,
    pub target: Option<String>,
    pub created: Vec<String>,
    pub status: Option<u16>,
}

pub struct AuditTrail {
    store: Store,
    tasks: Tasks,
    retention: Duration,
}

impl AuditTrail {
    pub fn new(store: Store, tasks: Tasks, retention: Duration) -> Arc<Self> {
        Arc::new(Self { store, tasks, retention })
    }

    /// The entry is written whether or not the result is awaited. The call has been carried out by
    /// now, so an entry that cannot be stored goes to the log and fails nothing.
    pub fn record(&self, caller: &Caller, event: AuditEvent) -> impl Future<Output = ()> + use<> {
        let (store, caller) = (self.store.clone(), caller.clone());
        let written = self.tasks.detach(async move {
            let AuditEvent { request_id, address, action, target, created, status } = event;
            let target = target.map(|target| target.chars().take(MAX_TARGET_CHARS).collect::<String>());
            let (account, key) = caller.identity();
            let insert = store::query("INSERT INTO audit VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)")
                .bind(ids::ordered::<String>("aud_"))
                .bind(clock::now())
                .bind(account.as_str())
                .bind(key.as_str())
                .bind(request_id)
                .bind(address)
                .bind(&action)
                .bind(&target)
                .bind(to_json(&created)?)
                .bind(status);
            if let Err(error) = insert.execute(store.unconfirmed_writer()).await {
                tracing::error!(%error, %account, %key, action, ?target, ?created, status, "not in the audit trail");
            }
            Ok(())
        });
        async { drop(written.await) }
    }

    pub async fn list(&self, caller: &Caller, query: ListAudit) -> Result<Page<AuditEntry>> {
        caller.require_admin()?;
        let limit = Limit::new(query.limit)?;
        // Each select walks one index in the order of `id`, which is the column that names the entry there.
        let fetch = async |mut select: Query<Row>, id: &'static str| {
            if let Some(cursor) = &query.starting_after {
                select.push(" AND ").push(id).push(" < ").push_bind(cursor);
            }
            if let Some(account) = &query.account_id {
                select.push(" AND account_id = ").push_bind(account);
            }
            select.push(" ORDER BY ").push(id).push(" DESC LIMIT ").push_bind(limit.rows());
            select.try_map(entry).fetch_all(self.store.reader()).await
        };
        let Some(target) = &query.target else {
            let entries = fetch(store::query("SELECT * FROM audit WHERE TRUE"), "id").await?;
            return Ok(limit.page(entries, |entry| entry.id.clone()));
        };
        let aimed_at = store::query("SELECT * FROM audit INDEXED BY audit_by_target WHERE target = $1");
        let making =
            store::query("SELECT audit.* FROM audit_created CROSS JOIN audit WHERE id = audit_id AND created_id = $1");
        let mut entries = fetch(aimed_at.bind(target), "id").await?;
        entries.extend(fetch(making.bind(target), "audit_id").await?);
        entries.sort_by(|one, other| other.id.cmp(&one.id));
        entries.dedup_by(|one, other| one.id == other.id);
        Ok(limit.page(entries, |entry| entry.id.clone()))
    }

    pub fn start(self: &Arc<Self>) {
        self.tasks.every_minute("trim the audit trail", self, |trail| async move {
            trail.trim(MAX_ENTRIES_PER_ACCOUNT, clock::now() - COUNTED_AFTER).await
        });
    }

    /// Deletes entries that are past the retention, and all but the `kept` newest of each account's entries from before
    /// `counted_until`. Its work grows only with the entries that it counts or deletes.
    pub async fn trim(&self, kept: i64, counted_until: Millis) -> Result<()> {
        while self.count_batch(counted_until).await? {}
        // It looks only at the oldest, so that it needs no index by time.
        let old = "DELETE FROM audit WHERE at < $1 AND id IN (SELECT id FROM audit ORDER BY id LIMIT $2) RETURNING id, account_id";
        let before = clock::now().saturating_sub(clock::millis(self.retention));
        while self.delete_batch(store::query_as(old).bind(before).bind(BATCH_ROWS)).await? {}

        let surplus = "DELETE FROM audit WHERE id IN (
                SELECT id FROM audit WHERE account_id = $1 ORDER BY id
                LIMIT (SELECT CASE WHEN entries - $2 > $3 THEN $3 WHEN entries > $2 THEN entries - $2 ELSE 0 END
                       FROM audit_counts WHERE account_id = $1)
            ) RETURNING id, account_id";
        let over = store::query_scalar::<String>("SELECT account_id FROM audit_counts WHERE entries > $1").bind(kept);
        for account in over.fetch_all(self.store.reader()).await? {
            while self.delete_batch(store::query_as(surplus).bind(&account).bind(kept).bind(BATCH_ROWS)).await? {}
        }
        Ok(())
    }

    /// Every node trims, so the counts change under a lock. Also returns the id of the last entry that is counted.
    async fn begin_counting(&self) -> Result<(Transaction, String)> {
        let mut transaction = self.store.begin().await?;
        transaction.lock("audit counts", "").await?;
        let last_counted = store::query_scalar("SELECT last_id FROM audit_counted").fetch_one(&mut transaction).await?;
        Ok((transaction, last_counted))
    }

    /// Returns whether there was anything to count.
    async fn count_batch(&self, until: Millis) -> Result<bool> {
        let (mut transaction, last_counted) = self.begin_counting().await?;
        let next = store::query_as("SELECT id, account_id, at FROM audit WHERE id > $1 ORDER BY id LIMIT $2");
        let next: Vec<(String, String, Millis)> =
            next.bind(last_counted).bind(BATCH_ROWS).fetch_all(&mut transaction).await?;
        let due: Vec<_> = next.into_iter().take_while(|(.., at)| *at <= until).collect();
        let Some((last, ..)) = due.last() else { return Ok(false) };
        store::query("UPDATE audit_counted SET last_id = $1").bind(last).execute(&mut transaction).await?;
        add_to_counts(transaction, due.into_iter().map(|(_, account, _)| account).collect(), 1).await?;
        Ok(true)
    }

    /// `delete` returns each entry's id and account. This returns whether there was any.
    async fn delete_batch(&self, delete: Query<(String, String)>) -> Result<bool> {
        let (mut transaction, last_counted) = self.begin_counting().await?;
        let deleted = delete.fetch_all(&mut transaction).await?;
        if deleted.is_empty() {
            return Ok(false);
        }
        let counted = deleted.into_iter().filter(|(id, _)| *id <= last_counted).map(|(_, account)| account);
        add_to_counts(transaction, counted.collect(), -1).await?;
        Ok(true)
    }
}

/// Adds `step` for each time that an account is named, and commits.
async fn add_to_counts(mut transaction: Transaction, accounts: Vec<String>, step: i64) -> Result<()> {
    let mut changes = BTreeMap::new();
    accounts.into_iter().for_each(|account| *changes.entry(account).or_insert(0) += step);
    for (account, change) in changes {
        let add = store::query(
            "INSERT INTO audit_counts VALUES ($1, $2) ON CONFLICT (account_id) DO UPDATE SET entries = audit_counts.entries + $2",
        );
        add.bind(account).bind(change).execute(&mut transaction).await?;
    }
    transaction.commit().await
}

fn entry(row: Row) -> Result<AuditEntry> {
    Ok(AuditEntry {
        id: row.try_get("id")?,
        object: "audit_entry".to_owned(),
        at: clock::timestamp(row.try_get("at")?),
        account_id: id_column(&row, "account_id")?,
        key_id: id_column(&row, "key_id")?,
        request_id: row.try_get("request_id")?,
        address: row.try_get("address")?,
        action: row.try_get("action")?,
        target: row.try_get("target")?,
        created: json_column(&row, "created")?,
        status: row.try_get::<Option<i32>, _>("status")?.and_then(|status| status.try_into().ok()),
    })
}
