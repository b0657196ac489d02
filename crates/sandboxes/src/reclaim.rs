//! What becomes of a lost node's sandboxes, in the records alone.

use sandlot_accounts::Charges;
use sandlot_api::SandboxId;
use sandlot_api::sandboxes::{EndReason, Status};
use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};
use sandlot_peers::cluster::shared_among;
use sandlot_store::Transaction;

use crate::record::Ending;
use crate::{SandboxRecord, table};

pub const DETAIL: &str = "the node that it was on stopped answering";

pub struct Reclaimed {
    pub ended: Vec<SandboxId>,
    /// How many were paused in the bucket, and are now free for any node to take.
    pub freed: usize,
}

/// Frees those that another node can wake, and ends the rest, billed until `last_seen`. The node must be unable to
/// write until the transaction ends.
pub async fn from_lost_node(
    transaction: &mut Transaction,
    node: &str,
    last_seen: Millis,
    charges: &mut Charges,
) -> Result<Reclaimed> {
    fn snapshot(record: &SandboxRecord) -> Option<&str> {
        Some(record.pause_snapshot.as_ref().filter(|_| record.status == Status::Paused)?.as_str())
    }
    let all = table::unended(&mut *transaction, Some(node)).await?;
    let shared = shared_among(transaction, &Vec::from_iter(all.iter().filter_map(snapshot))).await?;
    let ending = Ending { at: last_seen, ..Ending::now(EndReason::NodeLost).with_detail(DETAIL) };
    let mut ended = Vec::new();
    for old in all.iter().filter(|record| snapshot(record).is_none_or(|id| !shared.iter().any(|known| known == id))) {
        let mut new = old.clone();
        new.begin_ending(&ending);
        new.finish_ending(clock::now());
        table::update(transaction, old, &new, Some(node), charges).await?;
        ended.push(new.id);
    }
    table::unassign_all(transaction, &Vec::from_iter(all.iter().map(|record| record.id.as_str()))).await?;
    Ok(Reclaimed { freed: all.len() - ended.len(), ended })
}
