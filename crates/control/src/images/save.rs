//! Images as archives to download.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use sandlot_accounts::Caller;
use sandlot_core::{Error, Result};

use super::{Images, parse_name, scope};
use crate::files::Download;

impl Images {
    /// An OCI archive. It takes one of the account's jobs until the stream is dropped, and no storage.
    pub async fn save_image(self: &Arc<Self>, caller: &Caller, name: &str) -> Result<Download> {
        let (account, reference) = (caller.account()?, parse_name("name", name)?);
        let image = self.local_image(account, reference.as_ref()).await?.image;
        let slot = self.job_slot(account)?;
        // The archive's layer is not the registry's, so a digest would not be true of it.
        let tag = reference.filter(|reference| !reference.is_digest());
        let chunks = self.node.images().export(image, tag, &scope(account)).await?;
        let chunks = stream::try_unfold((chunks, caller.clone(), slot), |(mut chunks, caller, slot)| async move {
            let chunk = caller.unless_cut_off(chunks.try_next()).await?;
            let chunk = chunk.map_err(|cause| Error::internal("saving the image", cause))?;
            Ok(chunk.map(|chunk| (chunk, (chunks, caller, slot))))
        });
        Ok(chunks.boxed())
    }
}
