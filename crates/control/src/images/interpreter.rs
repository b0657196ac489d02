//! The built-in image `interpreter`: Jupyter kernels and data libraries on the default image.
//!
//! It is built on first use. Its sandboxes start from a template in which a Python kernel has loaded those libraries.

use std::sync::Arc;

use sandlot_api::AccountId;
use sandlot_api::images::ImageSource;
use sandlot_core::{Error, Result};
use sandlot_image::{Image, Progress, Reference};
use sandlot_node::guest::interpreter::WarmUp;
use sandlot_node::guest::{Actor, Guest};
use sandlot_node::{Origin, Resources};
use sandlot_sandboxes::SandboxImage;

use super::names::NamedImage;
use super::{Images, Recipe};
use crate::templates::Template;

/// An account's own names have a tag, so none is equal to this.
pub(super) const NAME: &str = "interpreter";
/// In a smaller sandbox the loaded libraries would leave no room to work, so its kernel starts cold.
const MIN_WARM_MEMORY_MIB: u32 = 512;
const FILES: [(&str, &str); 5] = [
    ("requirements.txt", include_str!("interpreter/requirements.txt")),
    ("package.json", include_str!("interpreter/package.json")),
    ("package-lock.json", include_str!("interpreter/package-lock.json")),
    ("kernel.cjs", include_str!("interpreter/kernel.cjs")),
    ("kernel.json", include_str!("interpreter/kernel.json")),
];

pub(super) fn is_named_by(reference: &Reference) -> bool {
    reference.to_string().strip_suffix(":latest") == Some(NAME)
}

impl Images {
    /// The image, which is built unless this node or another has it. The build goes on if the caller leaves.
    pub(super) async fn interpreter_named(self: &Arc<Self>, progress: &Progress) -> Result<NamedImage> {
        let (images, progress) = (self.clone(), progress.clone());
        let operation = async move { images.within_deadline(images.interpreter_image(&progress)).await };
        let image = self.tasks.detach(operation).await?;
        Ok(NamedImage { name: NAME.to_owned(), image, source: ImageSource::BuiltIn, start: None, created_at: None })
    }

    async fn interpreter_image(self: &Arc<Self>, progress: &Progress) -> Result<Image> {
        let mut known = self.interpreter.lock().await;
        loop {
            if let Some((image, _lease)) = &*known {
                return Ok(image.clone());
            }
            let files = FILES.iter().map(|&(path, text)| (path.to_owned(), text.into())).collect();
            let recipes = [Recipe { dockerfile: include_str!("interpreter/Dockerfile").to_owned(), files }];
            let image = match self.fetch_built_in(&recipes).await? {
                Some(fetched) => fetched,
                None => self.build_built_in(&recipes, progress).await.map_err(|error| {
                    Error::unavailable(format!("the image {NAME} could not be built from PyPI and npm: {error}"))
                })?,
            };
            // The lease keeps it while this server runs, and lets the cache evict one that an upgrade has left behind.
            *known = self.node.images().lease(&image.id).await?.map(|lease| (image, lease));
        }
    }

    pub(super) async fn interpreter_origin(
        &self,
        account: &AccountId,
        image: SandboxImage,
        resources: Resources,
        for_volumes: bool,
    ) -> Result<Origin> {
        if resources.memory_mib < MIN_WARM_MEMORY_MIB {
            return Ok(Origin::Image { id: image.id, resources });
        }
        // A process cannot be barred from gaining rights once it runs, so each rule has a template of its own.
        let never_root = !self.accounts.get(account)?.limits().allow_root;
        let key = format!("{NAME}, never root: {never_root}");
        let actor = Actor { user: image.user, cwd: image.workdir, make_cwd: true, never_root, ..Actor::default() };
        let warm_up = WarmUp { actor, env: image.env };
        let prepare = |guest: Guest| async move { Ok(guest.warm_up_interpreter(&warm_up).await?) };
        let id = self
            .templates
            .ensure(Template { key, image: image.id, resources, account: None, for_volumes }, prepare)
            .await?;
        Ok(Origin::Snapshot { id, processes: true })
    }
}
