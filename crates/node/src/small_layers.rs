//! Starts an image without a template of its own, if it differs only by small layers from one that can be shared.

use sandlot_image::small_layers;

use crate::host::blocking;
use crate::launcher::Launcher;
use crate::machine::Machine;
use crate::{Context, Origin, Result};

/// What a guest still lacks of its image.
#[derive(Default)]
pub struct SmallLayers(Vec<u8>);

impl SmallLayers {
    /// The origin then names the topmost layer that is mounted, in place of an image.
    pub async fn split_off(images: &sandlot_image::Store, origin: Origin) -> Result<(Origin, Self)> {
        let Origin::Image { id, resources } = &origin else { return Ok((origin, Self::default())) };
        // The start that follows says what is wrong with the image.
        let Ok(image) = images.get(id) else { return Ok((origin, Self::default())) };
        let (mounted, small) = small_layers::split(&image.layers);
        let origin = Origin::Image { id: mounted.last().map_or(id, |top| &top.id).clone(), resources: *resources };
        if small.is_empty() {
            return Ok((origin, Self::default()));
        }
        let small = small.to_vec();
        Ok((origin, Self(blocking(move || small_layers::pack(&small).context("reading an image")).await?)))
    }

    /// After a failure the guest is gone.
    pub async fn copy_into(self, machine: Machine, launcher: &Launcher) -> Result<Machine> {
        if self.0.is_empty() {
            return Ok(machine);
        }
        let copy = machine.guest.apply_layers(self.0.into());
        let copied = machine.while_alive("copying the image's top layers", launcher.deadline(), copy).await;
        launcher.unless_failed(machine, copied).await
    }
}
