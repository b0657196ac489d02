//! The images on disk.
//!
//! Built-in images can be made again, so they live in the cache directory, which servers may share.
//! An account's images are its data and live in the data directory. In both, an image is a directory
//! `images/ID` that appears whole, by a rename, and never changes. It holds a record and the image's [`Layer`]s.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::digest::Key;
use crate::error::Context;
use crate::layers::{Index, Layer, file_name};
use crate::tree::Tree;
use crate::{Config, Error, ImageId, Limits, Registries, Result, files};

/// The record in an image's directory.
pub const METADATA_FILE: &str = "image.json";
/// Part of every id. Changes when the same layers would give another tree.
const TREE_FORMAT: u32 = 1;
/// The record of an image that is one file, as all in the cache are, and all that release 0.1.0 stored.
const FLAT_FORMAT: u32 = 1;
const LAYERED_FORMAT: u32 = 2;
/// Another server may be at work in the cache, so only scratch this old is taken as abandoned.
const SHARED_SCRATCH_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone)]
pub struct Settings {
    pub cache_dir: PathBuf,
    pub data_dir: PathBuf,
    /// Put into each new image as its init.
    pub agent: &'static [u8],
}

/// What the operator allows accounts.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub registries: Registries,
    pub limits: Limits,
}

/// Part of every image id and cache key, so that accounts share nothing, even of equal content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Scope {
    BuiltIn,
    Account(String),
}

#[derive(Clone, Debug)]
pub struct Image {
    pub id: ImageId,
    pub directory: PathBuf,
    /// Lowest first.
    pub layers: Vec<Layer>,
    pub config: Config,
    /// The disk space of its layers, which other images may share.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    format: u32,
    config: Config,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    layers: Vec<Layer>,
}

/// The images of one server.
#[derive(Clone)]
pub struct Store {
    pub(crate) settings: Settings,
    pub(crate) rules: Rules,
    pub(crate) index: Arc<Index>,
}

/// An image that a build's sandbox starts from. It is removed when dropped.
pub(crate) struct Temporary {
    pub image: Image,
    index: Arc<Index>,
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.index.remove(&self.image.id);
        // What stays after a failure has no record in the database, and is removed at the next start.
        let _ = fs::remove_dir_all(&self.image.directory);
    }
}

impl Store {
    pub fn open(settings: Settings) -> Result<Self> {
        let (shared, own) = (settings.cache_dir.join("images"), settings.data_dir.join("images"));
        fs::create_dir_all(&shared).context(format!("making {}", shared.display()))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&own).context(format!("making {}", own.display()))?;
        files::sweep(&shared, SHARED_SCRATCH_LIFE);
        files::sweep(&own, Duration::ZERO);
        let store = Self { settings, rules: Rules::default(), index: Arc::default() };
        // An image that cannot be read says so when it is asked for.
        store
            .account_images()
            .iter()
            .filter_map(|id| store.get_own(id).ok()?)
            .for_each(|image| store.index.add(&image));
        Ok(store)
    }

    pub fn with_rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    pub(crate) fn limits(&self, scope: &Scope) -> Limits {
        if *scope == Scope::BuiltIn { Limits::default() } else { self.rules.limits }
    }

    pub fn get(&self, id: &ImageId) -> Result<Image> {
        match read(&self.directory(&Scope::BuiltIn).join(id.as_str()), id, true)? {
            Some(image) => Ok(image),
            None => self.get_own(id)?.ok_or_else(|| missing(id)),
        }
    }

    pub(crate) fn get_own(&self, id: &ImageId) -> Result<Option<Image>> {
        read(&self.own_directory().join(id.as_str()), id, false)
    }

    /// Every image in the data directory, whoever owns it.
    pub fn account_images(&self) -> Vec<ImageId> {
        let entries = fs::read_dir(self.own_directory()).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// Takes in an account's image from another server: a copy of its directory, on the data disk.
    pub async fn insert(&self, id: &ImageId, directory: &Path) -> Result<Image> {
        let (store, id, directory) = (self.clone(), id.clone(), directory.to_owned());
        files::blocking(move || {
            let Image { layers, config, .. } = read(&directory, &id, false)?.ok_or_else(|| missing(&id))?;
            store.publish(&directory, &layers, &id, &config)
        })
        .await
    }

    /// Takes in a built-in image from another server. The cache may be on another disk, so its files are copied.
    pub async fn insert_built_in(&self, id: &ImageId, directory: &Path) -> Result<Image> {
        let (store, id, directory) = (self.clone(), id.clone(), directory.to_owned());
        files::blocking(move || {
            let scratch = files::scratch(store.directory(&Scope::BuiltIn))?;
            for name in [&file_name(0), METADATA_FILE] {
                fs::copy(directory.join(name), scratch.path().join(name)).context("copying an image")?;
            }
            store.publish_built_in(scratch.path(), &id)
        })
        .await
    }

    /// Removes an account's image. An unknown id is no error.
    pub async fn remove(&self, id: &ImageId) -> Result<()> {
        self.index.remove(id);
        files::discard(self.own_directory().join(id.as_str()), &self.own_directory()).await
    }

    pub(crate) fn directory(&self, scope: &Scope) -> PathBuf {
        match scope {
            Scope::BuiltIn => self.settings.cache_dir.join("images"),
            Scope::Account(_) => self.own_directory(),
        }
    }

    /// That of the images which no other server shares.
    pub(crate) fn own_directory(&self) -> PathBuf {
        self.settings.data_dir.join("images")
    }

    /// A tree that will not become an image.
    pub(crate) fn loose_tree(&self, scope: &Scope) -> Result<Tree> {
        Ok(Tree::new(files::nameless(&self.directory(scope))?, self.limits(scope)))
    }

    /// For what a build is sent before it begins. Not even a crash leaves it behind.
    pub fn nameless_file(&self, scope: &Scope) -> Result<fs::File> {
        files::nameless(&self.directory(scope))
    }

    /// Turns a directory that holds an account's image into that image, with the layers that others have stored meanwhile.
    pub(crate) fn publish(&self, directory: &Path, layers: &[Layer], id: &ImageId, config: &Config) -> Result<Image> {
        // Before the lock, since this can take long.
        sync_files(directory)?;
        let _publishing = self.index.publishing.lock();
        let shared = self.with_stored_layers(layers);
        if let Some((directory, layers)) = &shared {
            write_metadata(directory.path(), config, layers)?;
            sync_files(directory.path())?;
        }
        let directory = shared.as_ref().map_or(directory, |(directory, _)| directory.path());
        rename_into(&self.own_directory(), directory, id, false).inspect(|image| self.index.add(image))
    }

    pub(crate) fn publish_built_in(&self, directory: &Path, id: &ImageId) -> Result<Image> {
        sync_files(directory)?;
        rename_into(&self.directory(&Scope::BuiltIn), directory, id, true)
    }

    pub(crate) fn publish_temporary(&self, directory: &Path) -> Result<Temporary> {
        let id = ImageId(Key::default().with(directory.as_os_str().as_encoded_bytes()).finish());
        fs::rename(directory, self.own_directory().join(id.as_str())).context("writing an image")?;
        let image = self.get_own(&id)?.ok_or_else(|| missing(&id))?;
        self.index.add(&image);
        Ok(Temporary { image, index: Arc::clone(&self.index) })
    }
}

/// The id of the image that `layers`, a hash of its content, would give.
pub(crate) fn image_id(scope: &Scope, layers: &str, config: &Config) -> ImageId {
    ImageId(Key::default().with(TREE_FORMAT.to_le_bytes()).with_json(scope).with(layers).with_json(config).finish())
}

fn missing(id: &ImageId) -> Error {
    Error::NotFound(format!("image {id} does not exist"))
}

/// A flat image lists no `layers`.
pub(crate) fn write_metadata(directory: &Path, config: &Config, layers: &[Layer]) -> Result<()> {
    let format = if layers.is_empty() { FLAT_FORMAT } else { LAYERED_FORMAT };
    let metadata = Metadata { format, config: config.clone(), layers: layers.to_vec() };
    let text = serde_json::to_vec(&metadata).context("writing an image")?;
    fs::write(directory.join(METADATA_FILE), text).context("writing an image")
}

/// Those that a record lists, without their files. None if it cannot be read.
pub(crate) fn read_layers(directory: &Path) -> Vec<Layer> {
    let text = fs::read(directory.join(METADATA_FILE)).unwrap_or_default();
    serde_json::from_slice(&text).map(|metadata: Metadata| metadata.layers).unwrap_or_default()
}

fn read(directory: &Path, id: &ImageId, is_built_in: bool) -> Result<Option<Image>> {
    let doing = || format!("reading {}", directory.display());
    let text = match fs::read(directory.join(METADATA_FILE)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.context(doing())?,
    };
    let Metadata { format, config, mut layers } = serde_json::from_slice(&text).context(doing())?;
    if format > LAYERED_FORMAT {
        return Err(Error::Unavailable(format!("image {id} was made by a newer version of Sandlot")));
    }
    if layers.is_empty() {
        layers.push(Layer { id: id.clone(), is_built_in, copy_cost: None, path: PathBuf::new(), bytes: 0 });
    }
    for (index, layer) in layers.iter_mut().enumerate() {
        layer.path = directory.join(file_name(index));
        layer.bytes = fs::metadata(&layer.path).context(doing())?.blocks() * 512;
    }
    let bytes = layers.iter().map(|layer| layer.bytes).sum();
    Ok(Some(Image { id: id.clone(), directory: directory.to_owned(), layers, config, bytes }))
}

fn sync_files(directory: &Path) -> Result<()> {
    let sync = || fs::read_dir(directory)?.try_for_each(|entry| File::open(entry?.path())?.sync_all());
    sync().context("writing an image")
}

fn rename_into(images: &Path, directory: &Path, id: &ImageId, is_built_in: bool) -> Result<Image> {
    let target = images.join(id.as_str());
    // If the same image appeared meanwhile, the rename fails and that one serves.
    let published = files::publish(directory, &target);
    read(&target, id, is_built_in)?.ok_or_else(|| published.err().unwrap_or_else(|| missing(id)))
}
