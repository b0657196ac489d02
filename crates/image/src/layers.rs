//! The layers of images, and how images come to share them.
//!
//! A layer is one EROFS file. The first of an image is a root that boots, and each other holds the changes to those
//! below it. An image's directory has a hard link to each of its layers, and there is no other store of them: the file
//! system counts the references, so no removal or crash can take a layer from an image that has it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use sandlot_core::KeyedLock;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::error::Context;
use crate::store::read_layers;
use crate::tree::Tree;
use crate::{Error, Image, ImageId, Result, Store, erofs, files};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    /// Names the root file system that it gives together with those below. An image of one file lends that its own id.
    pub id: ImageId,
    /// It is a built-in image, which no account pays for.
    pub is_built_in: bool,
    /// See [`crate::small_layers`]. `None` if it can only be mounted.
    pub(crate) copy_cost: Option<u64>,
    #[serde(skip)]
    pub path: PathBuf,
    /// The disk space that it takes.
    #[serde(skip)]
    pub bytes: u64,
}

/// Layers that stay at their paths until this is dropped, whichever images are removed.
pub struct HeldLayers {
    pub layers: Vec<Layer>,
    /// `None` for a built-in image, which is in the cache.
    directory: Option<TempDir>,
}

impl HeldLayers {
    pub fn are_on_data_disk(&self) -> bool {
        self.directory.is_some()
    }
}

/// Where the layers in the data directory are. It is only a guide: the images' own records decide.
#[derive(Default)]
pub(crate) struct Index {
    by_image: Mutex<HashMap<ImageId, Vec<ImageId>>>,
    /// Held while an image takes over the layers that are there and is published, so that two do not each keep their own.
    pub publishing: Mutex<()>,
    /// By layer, held by the pull that downloads it.
    pub pulling: KeyedLock,
}

impl Index {
    pub fn add(&self, image: &Image) {
        self.by_image.lock().insert(image.id.clone(), image.layers.iter().map(|layer| layer.id.clone()).collect());
    }

    pub fn remove(&self, image: &ImageId) {
        self.by_image.lock().remove(image);
    }

    fn images_with(&self, layer: &ImageId) -> Vec<ImageId> {
        self.by_image.lock().iter().filter(|(_, layers)| layers.contains(layer)).map(|(id, _)| id.clone()).collect()
    }
}

/// In an image's directory, counting from the lowest.
pub(crate) fn file_name(index: usize) -> String {
    if index == 0 { "root.erofs".to_owned() } else { format!("layer-{index}.erofs") }
}

impl Store {
    /// The layer with this id and all below it, lowest first, from any image that has them.
    pub fn layers_up_to(&self, id: &ImageId) -> Option<Vec<Layer>> {
        // The data directory first: the cache may be on another disk, and a link from there would be a copy.
        self.own_layers_up_to(id).next().or_else(|| Some(self.get(id).ok()?.layers))
    }

    /// From each image in the data directory that has them.
    fn own_layers_up_to(&self, id: &ImageId) -> impl Iterator<Item = Vec<Layer>> {
        self.index.images_with(id).into_iter().filter_map(move |image| {
            let mut layers = self.get_own(&image).ok()??.layers;
            layers.truncate(layers.iter().position(|layer| layer.id == *id)? + 1);
            Some(layers)
        })
    }

    /// The same as [`Self::layers_up_to`], for use. It blocks.
    pub fn hold_layers(&self, id: &ImageId) -> Result<HeldLayers> {
        for layers in self.own_layers_up_to(id) {
            match link_all(&layers, &self.own_directory()) {
                Err(Error::Host { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
                linked => return linked.map(|(directory, layers)| HeldLayers { layers, directory: Some(directory) }),
            }
        }
        Ok(HeldLayers { layers: self.get(id)?.layers, directory: None })
    }

    /// For a directory that has only the record of an image from another server: adds the layers that are here already.
    pub fn link_stored_layers(&self, directory: &Path) {
        let wanted = read_layers(directory);
        let stored = (1..=wanted.len()).rev().find_map(|count| {
            let is_same =
                |found: &Vec<Layer>| found.iter().map(|it| &it.id).eq(wanted[..count].iter().map(|it| &it.id));
            self.layers_up_to(&wanted[count - 1].id).filter(is_same)
        });
        for (index, layer) in stored.iter().flatten().enumerate() {
            // One that does not link is fetched like the rest.
            let _ = fs::hard_link(&layer.path, directory.join(file_name(index)));
        }
    }

    /// The same image in a new scratch directory, if other images have files of their own for its first layers.
    pub(crate) fn with_stored_layers(&self, layers: &[Layer]) -> Option<(TempDir, Vec<Layer>)> {
        let find = |(index, layer): (usize, &Layer)| Some((index, self.layers_up_to(&layer.id)?));
        let (index, stored) = layers.iter().enumerate().rev().find_map(find)?;
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let (theirs, ours) = (identity(&stored.last()?.path)?, identity(&layers[index].path)?);
        if theirs == ours || theirs.0 != ours.0 {
            return None;
        }
        link_all(&[&stored, &layers[index + 1..]].concat(), &self.own_directory()).ok()
    }
}

/// A new scratch directory in `images` that holds these layers, and the layers as they are there.
pub(crate) fn link_all(layers: &[Layer], images: &Path) -> Result<(TempDir, Vec<Layer>)> {
    let directory = files::scratch(images)?;
    let link = |(index, layer): (usize, &Layer)| {
        let path = directory.path().join(file_name(index));
        let linked = match fs::hard_link(&layer.path, &path) {
            Err(cause) if matches!(cause.kind(), ErrorKind::CrossesDevices | ErrorKind::TooManyLinks) => {
                // At once, because other images may take it even from one that is never flushed.
                fs::copy(&layer.path, &path).and_then(|_| File::open(&path)?.sync_all())
            }
            linked => linked,
        };
        linked.context("linking a layer").map(|()| Layer { path, ..layer.clone() })
    };
    let linked = layers.iter().enumerate().map(link).collect::<Result<_>>()?;
    Ok((directory, linked))
}

pub(crate) fn read_all(layers: &[Layer], tree: &mut Tree) -> Result<()> {
    layers.iter().try_for_each(|layer| erofs::read(&layer.path, tree))
}
