//! Further names for an image.

use std::sync::Arc;

use sandlot_accounts::Caller;
use sandlot_api::images::{Image, ImageSource, TagImage};
use sandlot_core::Result;
use sandlot_image::build::Blueprint;

use super::import::tag;
use super::names::NamedImage;
use super::{Images, parse_name, scope};

impl Images {
    /// Gives the image `from` one more name, which leaves any image that had it. The start command is not copied.
    pub async fn tag_image(self: &Arc<Self>, caller: &Caller, from: &str, request: TagImage) -> Result<Image> {
        let (images, account) = (self.clone(), caller.whole_account()?.clone());
        let NamedImage { image, source, .. } = self.local_image(&account, parse_name("image", from)?.as_ref()).await?;
        let name = tag("name", &request.name)?;
        let named = match source {
            // The default image is not the account's to keep or remove, so it gets one of its own on that layer.
            ImageSource::BuiltIn => {
                let operation = async move {
                    let job = async {
                        let copy = images.node.images().realize(Blueprint::on(Some(image)), &scope(&account)).await?;
                        images.name_all(&account, vec![(name, copy)], ImageSource::Built).await
                    };
                    images.run_job(&account, job).await
                };
                self.tasks.detach(operation).await
            }
            // No registry has the new name, so a prune must not count on pulling it again.
            ImageSource::Pulled => self.name_all(&account, vec![(name, image)], ImageSource::Imported).await,
            source => self.name_all(&account, vec![(name, image)], source).await,
        };
        Ok(named?.remove(0).view())
    }
}
