//! Images from a sandbox's disk.

use std::io::Read;

use crate::digest::Hashing;
use crate::store::image_id;
use crate::{Config, Image, Result, Scope, Store, files};

impl Store {
    /// Reads a tar archive of a whole root file system from a blocking reader. No name in it is a whiteout.
    pub async fn import_disk(&self, disk: impl Read + Send + 'static, config: Config, scope: &Scope) -> Result<Image> {
        let (mut draft, scope) = (self.draft(scope)?, scope.clone());
        files::blocking(move || {
            let mut disk = Hashing::new(disk);
            draft.tree.add_archive(&mut disk).map_err(|error| error.about("the sandbox's disk"))?;
            draft.publish(image_id(&scope, &disk.finish().0, &config), config)
        })
        .await
    }
}
