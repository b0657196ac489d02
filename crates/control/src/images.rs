//! Images.

use crate::hooks::Hooks;
use crate::store::Store;
use crate::{Result, Settings};

pub(crate) struct State;

impl State {
    pub(crate) async fn open(_settings: &Settings, _store: &Store) -> Result<Self> {
        Ok(Self)
    }
}

impl Hooks for State {}

pub(crate) async fn resolve(
    control: &std::sync::Arc<crate::Control>,
    _caller: &crate::Caller,
    _name: Option<&str>,
    progress: &sandlot_image::Progress,
) -> Result<crate::SandboxImage> {
    let image = control.node.images().default_image(progress.clone()).await;
    let image = image.map_err(|cause| crate::Error::internal("preparing the default image", cause))?;
    Ok(crate::SandboxImage {
        name: "default".to_owned(),
        id: image.id.clone(),
        env: image.config.env.clone(),
        user: image.config.user.clone().unwrap_or_else(|| "root".to_owned()),
        workdir: image.config.workdir.clone(),
    })
}

/// What a sandbox of this image and size starts from.
pub(crate) async fn origin(
    _control: &std::sync::Arc<crate::Control>,
    _owner: &crate::Owner,
    image: &crate::SandboxImage,
    resources: sandlot_node::Resources,
) -> Result<sandlot_node::Origin> {
    Ok(sandlot_node::Origin::Image { id: image.id.clone(), resources })
}
