//! Who did what. An entry names a call and never holds its arguments, which may be secrets.

use std::sync::Arc;

use sandlot_api::Page;
use sandlot_api::audit::{AuditEntry, ListAudit};

use crate::paging::Limit;
use crate::store::{self, Row, id_column, json_column, to_json};
use crate::{Caller, Control, Result, clock, ids};

/// A target comes from the caller.
const MAX_TARGET_CHARS: usize = 200;
/// So that one account's calls cannot fill the disk.
const MAX_ENTRIES_PER_ACCOUNT: i64 = 1_000_000;
/// Few enough that other writers do not notice.
const PURGE_ROWS: i64 = 500;

/// A call, as the door that took it saw it.
#[derive(Clone, Default)]
pub struct Deed {
    pub request_id: String,
    pub address: Option<String>,
    pub action: String,
    pub target: Option<String>,
    pub created: Vec<String>,
    pub status: Option<u16>,
}

impl Control {
    /// The entry is written whether or not the result is awaited. The call has been carried out by
    /// now, so an entry that cannot be stored goes to the log and fails nothing.
    pub fn audit(self: &Arc<Self>, caller: &Caller, deed: Deed) -> impl Future<Output = ()> + use<> {
        let (control, caller) = (self.clone(), caller.clone());
        let written = self.detach(async move {
            let Deed { request_id, address, action, target, created, status } = deed;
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
            // Most calls write nothing else, and need not queue behind a whole cluster for this.
            let side = if control.cluster.is_some() { control.store.out_of_turn() } else { control.store.writer() };
            if let Err(error) = insert.execute(side).await {
                tracing::error!(%error, %account, %key, action, ?target, ?created, status, "not in the audit trail");
            }
            Ok(())
        });
        async { drop(written.await) }
    }

    pub async fn list_audit(&self, caller: &Caller, query: ListAudit) -> Result<Page<AuditEntry>> {
        caller.require_admin()?;
        let limit = Limit::new(query.limit)?;
        let mut select = store::query("SELECT * FROM audit WHERE TRUE");
        if let Some(cursor) = &query.starting_after {
            select.push(" AND id < ").push_bind(cursor);
        }
        if let Some(account) = &query.account_id {
            select.push(" AND account_id = ").push_bind(account);
        }
        if let Some(target) = &query.target {
            select.push(" AND (target = ").push_bind(target);
            // Whether it is in the list, in words that both databases know.
            select.push(" OR replace(created, ").push_bind(to_json(target)?).push(", '') <> created)");
        }
        select.push(" ORDER BY id DESC LIMIT ").push_bind(limit.rows());
        let entries = select.try_map(entry).fetch_all(self.store.reader()).await?;
        Ok(limit.page(entries, |entry| entry.id.clone()))
    }

    pub(crate) async fn purge_audit_trail(&self) -> Result<()> {
        // It looks only at the oldest, so that it needs no index by time.
        let old = "DELETE FROM audit WHERE at < $1 AND id IN (SELECT id FROM audit ORDER BY id LIMIT $2)";
        let before = clock::now().saturating_sub(clock::millis(self.settings.retention));
        while store::query(old).bind(before).bind(PURGE_ROWS).execute(self.store.writer()).await?.rows_affected() > 0 {}
        self.trim_audit_trail(MAX_ENTRIES_PER_ACCOUNT).await
    }

    pub(crate) async fn trim_audit_trail(&self, kept: i64) -> Result<()> {
        let newest_surplus = "SELECT id,
            (SELECT id FROM audit WHERE account_id = accounts.id ORDER BY id DESC LIMIT 1 OFFSET $1) FROM accounts";
        let surplus =
            "DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE account_id = $1 AND id <= $2 LIMIT $3)";
        let found: Vec<(String, Option<String>)> =
            store::query_as(newest_surplus).bind(kept).fetch_all(self.store.reader()).await?;
        for (account, last) in found.iter().filter(|(_, last)| last.is_some()) {
            let purge = || store::query(surplus).bind(account).bind(last).bind(PURGE_ROWS);
            while purge().execute(self.store.writer()).await?.rows_affected() > 0 {}
        }
        Ok(())
    }
}

fn entry(row: Row) -> sqlx::Result<AuditEntry> {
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
