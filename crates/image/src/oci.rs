//! The JSON documents of OCI and Docker images, as far as a root file system needs them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest::{Key, is_hash};
use crate::store::image_id;
use crate::{Config, Error, ImageId, Result, Scope};

pub(crate) const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
pub(crate) const MAX_INDEX_DEPTH: usize = 4;
const MAX_LAYERS: usize = 256;

/// This machine's architecture, by its OCI name.
pub(crate) const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// An image's manifest, or an index of several.
#[derive(Deserialize)]
pub(crate) struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Descriptor {
    pub digest: String,
    pub size: u64,
    platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Execution>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Execution {
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    shell: Option<Vec<String>>,
    on_build: Option<Vec<String>>,
}

impl From<Config> for Execution {
    fn from(config: Config) -> Self {
        let list = |items: Vec<String>| Some(items).filter(|items| !items.is_empty());
        Self {
            env: list(config.env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            user: Some(config.user.unwrap_or_default()),
            working_dir: Some(config.workdir),
            entrypoint: list(config.entrypoint),
            cmd: list(config.cmd),
            shell: list(config.shell),
            on_build: list(config.on_build),
        }
    }
}

pub(crate) fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| Error::Invalid(format!("the {what} is malformed ({cause:.200})")))
}

pub(crate) fn hash_of(digest: &str) -> Result<&str> {
    let hash = digest.strip_prefix("sha256:").filter(|hash| is_hash(hash));
    hash.ok_or_else(|| Error::Invalid(format!("{digest:.80} is not a SHA-256 digest")))
}

pub(crate) fn verify(digest: &str, actual_hash: &str) -> Result<()> {
    if hash_of(digest)? != actual_hash {
        return Err(Error::Invalid(format!("corrupt: its content does not match the digest {digest}")));
    }
    Ok(())
}

/// The id of the image that layers with these digests give, once each is verified.
pub(crate) fn id_of<'a>(scope: &Scope, digests: impl Iterator<Item = &'a String>, config: &Config) -> ImageId {
    image_id(scope, &digests.fold(Key::default(), Key::with).finish(), config)
}

pub(crate) fn check_layer_count(count: usize) -> Result<()> {
    if count > MAX_LAYERS {
        return Err(Error::TooLarge(format!("{count} layers are more than the limit of {MAX_LAYERS}")));
    }
    Ok(())
}

impl Platform {
    fn runs_here(&self) -> bool {
        matches!(self.os.as_str(), "linux" | "") && (self.architecture == ARCHITECTURE || self.architecture.is_empty())
    }
}

fn wrong_platform<'a>(offered: impl Iterator<Item = &'a Platform>) -> Error {
    let offered: Vec<_> = offered
        .filter(|platform| platform.os != "unknown")
        .take(16)
        .map(|platform| format!("{:.20}/{:.20}", platform.os, platform.architecture))
        .collect();
    Error::Invalid(format!("wrong architecture: it is for [{}], and this is linux/{ARCHITECTURE}", offered.join(", ")))
}

/// The entries of an index that run on this machine, the most portable first.
pub(crate) fn for_this_machine(index: &[Descriptor]) -> Result<Vec<Descriptor>> {
    let mut fitting: Vec<_> =
        index.iter().filter(|entry| entry.platform.as_ref().is_none_or(Platform::runs_here)).cloned().collect();
    fitting.sort_by_key(|entry| (entry.platform.is_none(), entry.platform.as_ref().map(|it| it.variant.clone())));
    if fitting.is_empty() {
        return Err(wrong_platform(index.iter().filter_map(|entry| entry.platform.as_ref())));
    }
    Ok(fitting)
}

impl Manifest {
    /// Its configuration and layers.
    pub fn into_parts(self) -> Result<(Descriptor, Vec<Descriptor>)> {
        let config = self.config.ok_or_else(|| Error::Invalid("not an OCI or Docker schema 2 image".into()))?;
        let layers = self.layers.unwrap_or_default();
        check_layer_count(layers.len())?;
        layers.iter().try_for_each(|layer| hash_of(&layer.digest).map(drop))?;
        Ok((config, layers))
    }
}

impl Configuration {
    /// The digests of the layers, uncompressed.
    pub fn diff_ids(&self) -> Vec<String> {
        self.rootfs.diff_ids.clone().unwrap_or_default()
    }

    pub fn into_config(self) -> Result<Config> {
        if !self.platform.runs_here() {
            return Err(wrong_platform([&self.platform].into_iter()));
        }
        let (given, mut config) = (self.config.unwrap_or_default(), Config::default());
        let pairs = given.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        config.env.extend(pairs.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (name.into(), value.into())));
        config.user = given.user.filter(|user| !user.is_empty());
        config.workdir = config.absolute(&given.working_dir.unwrap_or_default());
        config.entrypoint = given.entrypoint.unwrap_or_default();
        config.cmd = given.cmd.unwrap_or_default();
        config.shell = given.shell.filter(|shell| !shell.is_empty()).unwrap_or(config.shell);
        config.on_build = given.on_build.unwrap_or_default();
        config.check().map(|()| config)
    }
}
