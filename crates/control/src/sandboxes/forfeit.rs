//! What becomes of a lost node's sandboxes, in the records alone.

use sandlot_api::sandboxes::EndReason;

use super::record::Ending;
use super::{Record, rows};
use crate::Result;
use crate::clock::{self, Millis};
use crate::store::{self, Transaction};

const DETAIL: &str = "the node that it was on stopped answering";

/// Frees those that are on the shelf and ends the rest, billed until `seen_at`. Returns how many ended and were freed.
pub(crate) async fn forfeit(transaction: &mut Transaction, node: &str, seen_at: Millis) -> Result<(usize, u64)> {
    let free = store::query(
        "UPDATE sandboxes SET node = NULL WHERE node = $1 AND ended_at IS NULL AND status = 'paused'
         AND EXISTS (SELECT 1 FROM shelf_files WHERE kind = 'snapshot' AND folder = pause_snapshot_id)",
    );
    let freed = free.bind(node).execute(&mut *transaction).await?.rows_affected();

    let (rest, now) = (rows::unended(&mut *transaction, Some(node)).await?, clock::now());
    let ending = Ending { at: seen_at, ..Ending::now(EndReason::NodeLost).with_detail(DETAIL) };
    for old in &rest {
        let mut new = Record::clone(old);
        new.begin_ending(&ending);
        new.finish_ending(now);
        rows::update(transaction, old, &new, Some(node)).await?;
    }
    // What the hooks of an ending would have done on the node.
    let clear = store::query(
        "WITH ended AS (UPDATE sandboxes SET node = NULL WHERE id = ANY(string_to_array($1, ' ')) RETURNING id),
              ports AS (DELETE FROM previews WHERE sandbox_id IN (SELECT id FROM ended)),
              servers AS (DELETE FROM local_sandboxes WHERE id IN (SELECT id FROM ended))
         UPDATE executions SET status = 'cancelled', message = $2, finished_at = $3, duration_ms = GREATEST($4 - started_at, 0)
         WHERE sandbox_id IN (SELECT id FROM ended) AND finished_at IS NULL",
    );
    let ids = rest.iter().map(|record| record.id.as_str()).collect::<Vec<_>>().join(" ");
    let message = format!("its sandbox has ended ({}): {DETAIL}", ending.reason);
    clear.bind(ids).bind(message).bind(now).bind(seen_at).execute(transaction).await?;
    Ok((rest.len(), freed))
}
