//! Images from sandboxes' disks.
//!
//! The disk is read from a copy of the sandbox that has no processes, so the image is of one moment, and the sandbox
//! itself carries on.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use sandlot_accounts::{Access, Caller};
use sandlot_api::SandboxId;
use sandlot_api::images::{CommitSandbox, Image, ImageSource};
use sandlot_core::{Error, Result};
use sandlot_image::{Config, Progress};
use sandlot_sandboxes::{Kind, SandboxImage};

use super::import::{blocking_reader, tag};
use super::{Images, scope};

impl Images {
    /// Once the disk is being read, the image is finished even if the caller leaves.
    pub async fn commit_sandbox(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        request: CommitSandbox,
        progress: &Progress,
    ) -> Result<Image> {
        let live = self.sandboxes.live(caller, id, Access::Manage).await?;
        let (account, name) = (caller.whole_account()?.clone(), tag("name", &request.name)?);
        // The image has the files that only root may read.
        caller.require_root()?;
        let record = live.record();
        if record.kind != Kind::Standard {
            // Their disks hold a build's secrets, or a benchmark's data.
            return Err(Error::invalid("a build's sandbox or a local sandbox cannot be kept as an image"));
        }
        let config = self.config_of(&record.spec.image);
        // Without the image on this node, the whole disk becomes one layer.
        let base = self.node.images().get(&record.spec.image.id).ok().filter(|_| record.owner.account == account);
        let slot = self.admit_job(&account).await?;
        let copy = self.builders.start_copy(live).await?;
        progress.say("Reading the sandbox's disk");
        let disk = match copy.guest.download_disk().await {
            // Passed on, this would say that the caller's own sandbox has ended.
            Err(sandlot_node::guest::Error::Node(sandlot_node::Error::Ended(death))) => {
                return Err(Error::unavailable(format!("the copy that was being read has ended: {}", death.detail)));
            }
            disk => disk?.map_err(io::Error::other).boxed(),
        };
        let images = self.clone();
        let operation = async move {
            let _slot = slot;
            let job = async {
                let image =
                    images.node.images().import_disk(blocking_reader(disk), base, config, &scope(&account)).await;
                copy.end().await;
                images.name_all(&account, vec![(name, image?)], ImageSource::Built).await
            };
            images.within_deadline(job).await
        };
        Ok(self.tasks.detach(operation).await?.remove(0).view())
    }

    /// The settings of the sandbox's image. The sandbox's own variables are left out, since they may be secrets.
    fn config_of(&self, image: &SandboxImage) -> Config {
        // The sandbox may have come from another node, or have outlived a built-in image.
        self.node.images().get(&image.id).map(|image| image.config).unwrap_or_else(|_| {
            let SandboxImage { env, user, workdir, .. } = image.clone();
            Config { env, user: Some(user), workdir, ..Config::default() }
        })
    }
}
