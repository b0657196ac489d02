//! An image's layers in a slot or a snapshot. The first has a name of each backend's own, as when it was the only one.

use std::io;
use std::path::{Path, PathBuf};

use crate::host::files;

/// A VMM has room for about twenty devices, and each layer is one.
pub const MAX_MOUNTED: usize = 12;

fn name(index: usize) -> String {
    format!("layer-{index}")
}

/// The names of those above the first, lowest first.
pub fn upper_names(dir: &Path) -> Vec<String> {
    (1..).map(name).take_while(|name| dir.join(name).exists()).collect()
}

/// Gives a slot the layers that it is to boot from.
pub fn link_new(layers: &[PathBuf], first_name: &str, to: &Path) -> io::Result<()> {
    let names = [first_name.to_owned()].into_iter().chain((1..).map(name));
    layers.iter().zip(names).try_for_each(|(layer, name)| files::link_or_copy(layer, &to.join(name)))
}

/// Shares those above the first between a slot and a snapshot.
pub fn link_upper(from: &Path, to: &Path) -> io::Result<()> {
    upper_names(from).iter().try_for_each(|name| files::link_or_copy(&from.join(name), &to.join(name)))
}
