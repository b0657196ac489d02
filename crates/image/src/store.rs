//! The images on disk.
//!
//! Built-in images can be made again, so they live in the cache folder, which servers may share.
//! An account's images are its data and live in the data folder. In both, an image is a folder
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
use crate::{Config, Error, ImageId, Limits, Result, erofs, files};

const ROOT_FILE: &str = "root.erofs";
const RECORD_FILE: &str = "image.json";
/// Changes when the same layers would give another tree, or the record another shape.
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

/// Part of every image id and cache key, so that accounts share nothing, even of equal content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Owner {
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
struct Record {
    format: u32,
    config: Config,
}

/// The images of one server.
#[derive(Clone)]
pub struct Store {
    pub(crate) settings: Settings,
}

/// An image being put together. Dropping it leaves nothing behind.
pub(crate) struct Draft {
    pub tree: Tree,
    folder: TempDir,
    agent: &'static [u8],
}

impl Store {
    pub fn open(settings: Settings) -> Result<Self> {
        let (shared, own) = (settings.cache_dir.join("images"), settings.data_dir.join("images"));
        fs::create_dir_all(&shared).context(format!("making {}", shared.display()))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&own).context(format!("making {}", own.display()))?;
        files::sweep(&shared, SHARED_SCRATCH_LIFE);
        files::sweep(&own, Duration::ZERO);
        Ok(Self { settings })
    }

    pub fn get(&self, id: &ImageId) -> Result<Image> {
        for base in [&self.settings.cache_dir, &self.settings.data_dir] {
            if let Some(image) = read(&base.join("images"), id)? {
                return Ok(image);
            }
        }
        Err(Error::NotFound(format!("image {id} does not exist")))
    }

    pub(crate) fn folder(&self, owner: &Owner) -> PathBuf {
        match owner {
            Owner::BuiltIn => self.settings.cache_dir.join("images"),
            Owner::Account(_) => self.settings.data_dir.join("images"),
        }
    }

    pub(crate) fn draft(&self, owner: &Owner, limits: Limits) -> Result<Draft> {
        let folder = files::scratch(self.folder(owner))?;
        let file = File::create_new(folder.path().join(ROOT_FILE)).context("making an image")?;
        // Runtimes read it under other user ids. An account's is guarded by the folder above.
        file.set_permissions(PermissionsExt::from_mode(0o644)).context("making an image")?;
        Ok(Draft { tree: Tree::new(file, limits), folder, agent: self.settings.agent })
    }
}

/// The id of the image that `layers`, a hash of its content, would give.
pub(crate) fn image_id(owner: &Owner, layers: &str, config: &Config) -> ImageId {
    ImageId(Key::default().with(FORMAT.to_le_bytes()).with_json(owner).with(layers).with_json(config).finish())
}

fn read(images: &Path, id: &ImageId) -> Result<Option<Image>> {
    let folder = images.join(id.as_str());
    let doing = || format!("reading {}", folder.display());
    let text = match fs::read(folder.join(RECORD_FILE)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.context(doing())?,
    };
    let record: Record = serde_json::from_slice(&text).context(doing())?;
    if record.format > FORMAT {
        return Err(Error::Unavailable(format!("image {id} was made by a newer version of Sandlot")));
    }
    let root = folder.join(ROOT_FILE);
    let bytes = fs::metadata(&root).context(doing())?.blocks() * 512;
    Ok(Some(Image { id: id.clone(), root, config: record.config, bytes }))
}

impl Draft {
    pub fn publish(mut self, id: ImageId, config: Config) -> Result<Image> {
        self.furnish(&config)?;
        erofs::write(self.tree)?;
        let draft = self.folder.path();
        let record = serde_json::to_vec(&Record { format: FORMAT, config }).context("writing an image")?;
        fs::write(draft.join(RECORD_FILE), record).context("writing an image")?;
        for name in [ROOT_FILE, RECORD_FILE] {
            File::open(draft.join(name)).and_then(|file| file.sync_all()).context("writing an image")?;
        }
        let images = draft.parent().unwrap_or(draft);
        // If the same image appeared meanwhile, the rename fails and that one serves.
        let published = files::publish(draft, &images.join(id.as_str()));
        match read(images, &id)? {
            Some(image) => Ok(image),
            None => published.and(Err(Error::NotFound(format!("image {id} was removed as it was made")))),
        }
    }

    /// Adds what every guest needs, over whatever the layers put there.
    fn furnish(&mut self, config: &Config) -> Result<()> {
        let tree = &mut self.tree;
        let folder = Attributes::of_root(0o755);
        tree.make_directories(config.workdir.as_bytes(), folder).map_err(|error| error.about("WORKDIR"))?;
        for name in [&b"proc"[..], b"sys", b"dev", b".sandlot"] {
            tree.remove(ROOT, name);
            tree.add(ROOT, name, Inode::directory(folder))?;
        }
        tree.make_directories(b"etc", folder)?;
        let tmp = tree.make_directories(b"tmp", Attributes::of_root(0o1777))?;
        // gVisor mounts memory over a /tmp that is empty.
        let content = tree.keep(std::io::empty(), 0)?;
        tree.add(tmp, b".sandlot", Inode { attributes: Attributes::of_root(0o444), content })?;
        let home = tree.make_directories(b".sandlot", folder)?;
        let content = tree.keep(self.agent, self.agent.len() as u64)?;
        tree.add(home, b"init", Inode { attributes: Attributes::of_root(0o755), content }).map(drop)
    }
}
