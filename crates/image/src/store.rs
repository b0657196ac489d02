//! The images on disk.
//!
//! Built-in images can be made again, so they live in the cache directory, which servers may share.
//! An account's images are its data and live in the data directory. In both, an image is a directory
//! `images/ID` that appears whole, by a rename, and never changes.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::digest::Key;
use crate::error::Context;
use crate::tree::{Attributes, Inode, ROOT, Tree};
use crate::{Config, Error, ImageId, Limits, Registries, Result, erofs, files};

const ROOT_FILE: &str = "root.erofs";
const METADATA_FILE: &str = "image.json";
/// Changes when the same layers would give another tree, or the metadata another shape.
const FORMAT: u32 = 1;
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
    /// An uncompressed EROFS file.
    pub root: PathBuf,
    pub config: Config,
    /// The disk space that `root` takes.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    format: u32,
    config: Config,
}

/// The images of one server.
#[derive(Clone)]
pub struct Store {
    pub(crate) settings: Settings,
    pub(crate) rules: Rules,
}

/// An image being put together. Dropping it leaves nothing behind.
pub(crate) struct Draft {
    pub tree: Tree,
    directory: TempDir,
    agent: &'static [u8],
}

/// An image that a build's sandbox starts from. It is removed when dropped.
pub(crate) struct Temporary(pub Image);

impl Drop for Temporary {
    fn drop(&mut self) {
        // What stays after a failure has no metadata, and is swept at the next start.
        let _ = self.0.root.parent().map(fs::remove_dir_all);
    }
}

impl Store {
    pub fn open(settings: Settings) -> Result<Self> {
        let (shared, own) = (settings.cache_dir.join("images"), settings.data_dir.join("images"));
        fs::create_dir_all(&shared).context(format!("making {}", shared.display()))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&own).context(format!("making {}", own.display()))?;
        files::sweep(&shared, SHARED_SCRATCH_LIFE);
        files::sweep(&own, Duration::ZERO);
        Ok(Self { settings, rules: Rules::default() })
    }

    pub fn with_rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    pub(crate) fn limits(&self, scope: &Scope) -> Limits {
        if *scope == Scope::BuiltIn { Limits::default() } else { self.rules.limits }
    }

    pub fn get(&self, id: &ImageId) -> Result<Image> {
        for base in [&self.settings.cache_dir, &self.settings.data_dir] {
            if let Some(image) = read(&base.join("images"), id)? {
                return Ok(image);
            }
        }
        Err(missing(id))
    }

    /// Every image in the data directory, whoever owns it.
    pub fn account_images(&self) -> Vec<ImageId> {
        let entries = fs::read_dir(self.settings.data_dir.join("images")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// Takes in an account's image from another server: a copy of its directory, on the data disk.
    pub fn insert(&self, id: &ImageId, directory: &Path) -> Result<()> {
        files::publish(directory, &self.settings.data_dir.join("images").join(id.as_str()))
    }

    /// Takes in a built-in image from another server. The cache may be on another disk, so its files are copied.
    pub async fn insert_built_in(&self, id: &ImageId, directory: &Path) -> Result<Image> {
        let (images, id, directory) = (self.directory(&Scope::BuiltIn), id.clone(), directory.to_owned());
        files::blocking(move || {
            let scratch = files::scratch(&images)?;
            for name in [ROOT_FILE, METADATA_FILE] {
                fs::copy(directory.join(name), scratch.path().join(name)).context("copying an image")?;
            }
            publish(&scratch, &id)
        })
        .await
    }

    /// Removes an account's image. An unknown id is no error.
    pub async fn remove(&self, id: &ImageId) -> Result<()> {
        files::discard(self.settings.data_dir.join("images").join(id.as_str()), &self.settings.data_dir.join("images"))
            .await
    }

    pub(crate) fn directory(&self, scope: &Scope) -> PathBuf {
        match scope {
            Scope::BuiltIn => self.settings.cache_dir.join("images"),
            Scope::Account(_) => self.settings.data_dir.join("images"),
        }
    }

    pub(crate) fn draft(&self, scope: &Scope) -> Result<Draft> {
        self.draft_in(&self.directory(scope), self.limits(scope))
    }

    /// For [`Draft::publish_temporary`].
    pub(crate) fn temporary_draft(&self, scope: &Scope) -> Result<Draft> {
        self.draft_in(&self.settings.data_dir.join("images"), self.limits(scope))
    }

    /// A tree that will not become an image.
    pub(crate) fn loose_tree(&self, scope: &Scope) -> Result<Tree> {
        Ok(Tree::new(files::nameless(&self.directory(scope))?, self.limits(scope)))
    }

    fn draft_in(&self, images: &Path, limits: Limits) -> Result<Draft> {
        let directory = files::scratch(images)?;
        let file = File::create_new(directory.path().join(ROOT_FILE)).context("making an image")?;
        // Runtimes read it under other user ids. An account's is guarded by the directory above.
        file.set_permissions(PermissionsExt::from_mode(0o644)).context("making an image")?;
        Ok(Draft { tree: Tree::new(file, limits), directory, agent: self.settings.agent })
    }
}

/// The id of the image that `layers`, a hash of its content, would give.
pub(crate) fn image_id(scope: &Scope, layers: &str, config: &Config) -> ImageId {
    ImageId(Key::default().with(FORMAT.to_le_bytes()).with_json(scope).with(layers).with_json(config).finish())
}

fn missing(id: &ImageId) -> Error {
    Error::NotFound(format!("image {id} does not exist"))
}

fn read(images: &Path, id: &ImageId) -> Result<Option<Image>> {
    let directory = images.join(id.as_str());
    let doing = || format!("reading {}", directory.display());
    let text = match fs::read(directory.join(METADATA_FILE)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.context(doing())?,
    };
    let metadata: Metadata = serde_json::from_slice(&text).context(doing())?;
    if metadata.format > FORMAT {
        return Err(Error::Unavailable(format!("image {id} was made by a newer version of Sandlot")));
    }
    let root = directory.join(ROOT_FILE);
    let bytes = fs::metadata(&root).context(doing())?.blocks() * 512;
    Ok(Some(Image { id: id.clone(), root, config: metadata.config, bytes }))
}

/// Turns a scratch directory that holds an image's files into the image.
fn publish(directory: &TempDir, id: &ImageId) -> Result<Image> {
    for name in [ROOT_FILE, METADATA_FILE] {
        File::open(directory.path().join(name)).and_then(|file| file.sync_all()).context("writing an image")?;
    }
    let images = directory.path().parent().unwrap_or(directory.path());
    // If the same image appeared meanwhile, the rename fails and that one serves.
    let published = files::publish(directory.path(), &images.join(id.as_str()));
    read(images, id)?.ok_or_else(|| published.err().unwrap_or_else(|| missing(id)))
}

/// Takes out what [`Draft::add_guest_files`] added that a build should not see.
pub(crate) fn remove_guest_files(tree: &mut Tree) {
    tree.remove(ROOT, b".sandlot");
    if let Some(tmp) = tree.find(b"tmp") {
        tree.remove(tmp, b".sandlot");
    }
}

impl Draft {
    pub fn publish(self, id: ImageId, config: Config) -> Result<Image> {
        publish(&self.write(config)?, &id)
    }

    /// Under an id of its own, and without waiting for the disk.
    pub fn publish_temporary(self, config: Config) -> Result<Temporary> {
        let directory = self.write(config)?;
        let id = ImageId(Key::default().with(directory.path().as_os_str().as_encoded_bytes()).finish());
        let images = directory.path().parent().unwrap_or(directory.path());
        fs::rename(directory.path(), images.join(id.as_str())).context("writing an image")?;
        read(images, &id)?.map(Temporary).ok_or_else(|| missing(&id))
    }

    fn write(mut self, config: Config) -> Result<TempDir> {
        self.add_guest_files(&config)?;
        erofs::write(self.tree)?;
        let metadata = serde_json::to_vec(&Metadata { format: FORMAT, config }).context("writing an image")?;
        fs::write(self.directory.path().join(METADATA_FILE), metadata).context("writing an image")?;
        Ok(self.directory)
    }

    /// Adds what every guest needs, over whatever the layers put there.
    fn add_guest_files(&mut self, config: &Config) -> Result<()> {
        let tree = &mut self.tree;
        let attributes = Attributes::of_root(0o755);
        tree.make_directories(config.workdir.as_bytes(), attributes).map_err(|error| error.about("WORKDIR"))?;
        for name in [&b"proc"[..], b"sys", b"dev", b".sandlot"] {
            tree.remove(ROOT, name);
            tree.add(ROOT, name, Inode::directory(attributes))?;
        }
        tree.make_directories(b"etc", attributes)?;
        let tmp = tree.make_directories(b"tmp", Attributes::of_root(0o1777))?;
        // gVisor mounts memory over a /tmp that is empty.
        let content = tree.keep(std::io::empty(), 0)?;
        tree.add(tmp, b".sandlot", Inode { attributes: Attributes::of_root(0o444), content })?;
        let home = tree.make_directories(b".sandlot", attributes)?;
        let content = tree.keep(self.agent, self.agent.len() as u64)?;
        tree.add(home, b"init", Inode { attributes: Attributes::of_root(0o755), content }).map(drop)
    }
}
