//! Images from a sandbox's disk.

use std::io::Read;

use crate::digest::Hashing;
use crate::draft::Steps;
use crate::store::image_id;
use crate::{Config, Image, Result, Scope, Store, files};

impl Store {
    /// Reads a tar archive of a whole root file system from a blocking reader. No name in it is a whiteout.
    /// Only what differs from `base` takes new space.
    pub async fn import_disk(
        &self,
        disk: impl Read + Send + 'static,
        base: Option<Image>,
        config: Config,
        scope: &Scope,
    ) -> Result<Image> {
        let (store, scope) = (self.clone(), scope.clone());
        files::blocking(move || {
            let mut draft = store.draft(&Steps { scope: &scope, base: base.as_ref(), hashes: Vec::new() })?;
            let mut disk = Hashing::new(disk);
            draft.tree.replace_with_archive(&mut disk).map_err(|error| error.about("the sandbox's disk"))?;
            let (hash, _) = disk.finish();
            draft.end_step(&format!("disk {hash}"))?;
            draft.publish(image_id(&scope, &hash, &config), config)
        })
        .await
    }
}
