//! The table `sandbox_volumes`, which says what each sandbox mounts.

use sandlot_core::{Error, Result};
use sandlot_store::{self as store, Store, Transaction};

use crate::SandboxRecord;

/// Call it with the account locked, as the deletion of a volume does: one of the two then sees the other.
pub(crate) async fn claim_volumes(transaction: &mut Transaction, record: &SandboxRecord) -> Result<()> {
    for mount in &record.spec.volumes {
        let claim = store::query(
            "INSERT INTO sandbox_volumes (sandbox_id, volume_id)
             SELECT $1, id FROM volumes WHERE id = $2 AND project_id = $3 AND is_live",
        );
        let claim = claim.bind(record.id.as_str()).bind(&mount.id).bind(record.owner.project.as_str());
        if claim.execute(&mut *transaction).await?.rows_affected() == 0 {
            let (name, id) = (&mount.name, &mount.id);
            return Err(Error::not_found(format!("volume {name} ({id}) has been deleted, or is another project's")));
        }
    }
    Ok(())
}

/// `None` on a single host, and for a volume that has been deleted.
pub async fn node_of_volume(store: &Store, volume: &str) -> Result<Option<String>> {
    let node = store::query_scalar("SELECT node FROM volumes WHERE id = $1 AND is_live AND node IS NOT NULL");
    node.bind(volume).fetch_optional(store.reader()).await
}

/// Any one sandbox that mounts the volume and has not ended.
pub async fn using_volume(transaction: &mut Transaction, volume: &str) -> Result<Option<String>> {
    let user = store::query_scalar(
        "SELECT id FROM sandbox_volumes JOIN sandboxes ON id = sandbox_id
         WHERE volume_id = $1 AND ended_at IS NULL LIMIT 1",
    );
    user.bind(volume).fetch_optional(transaction).await
}
