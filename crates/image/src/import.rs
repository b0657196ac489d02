//! Images from `docker save` and OCI archives.

use std::io::Read;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::digest::sha256;
use crate::draft::Steps;
use crate::oci::{self, Configuration, Descriptor, MAX_DOCUMENT_BYTES, MAX_INDEX_DEPTH, Manifest};
use crate::tree::{Extent, Tree, decompressed, shown};
use crate::{Config, Error, Image, Limits, Progress, Reference, Result, Scope, Store, files};

const MAX_NAMES: usize = 32;
const NAME_ANNOTATIONS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

/// The checked table of contents of an archive, whose layers wait in a nameless file.
pub struct Archive {
    pub images: Vec<ArchivedImage>,
}

pub struct ArchivedImage {
    /// The archive's tags for it, which may be none.
    pub names: Vec<Reference>,
    config: Config,
    layers: Vec<Layer>,
}

struct Layer {
    data: Extent,
    digest: String,
    /// `docker save` records only the digests of layers before compression.
    digest_is_of_tar: bool,
}

/// An entry of `docker save`'s `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

impl Store {
    /// Reads an archive, compressed or not, from a blocking reader.
    pub async fn read_archive(&self, reader: impl Read + Send + 'static, scope: &Scope) -> Result<Archive> {
        let mut tree = self.loose_tree(scope)?;
        let read = move || {
            tree.add_archive(reader)?;
            let images = match (tree.file(b"manifest.json"), tree.file(b"index.json")) {
                (Some(_), _) => saved_images(&tree)?,
                (None, Some(_)) => oci_images(&tree)?,
                (None, None) => return Err(Error::Invalid("it has no manifest.json or index.json".into())),
            };
            check_count(images.iter().map(|image| image.names.len().max(1)).sum())?;
            Ok(Archive { images })
        };
        files::blocking(read).await.map_err(|error| error.about("the image archive"))
    }

    pub async fn import(&self, image: ArchivedImage, scope: &Scope, progress: &Progress) -> Result<Image> {
        let ArchivedImage { config, layers, .. } = image;
        let id = oci::id_of(scope, layers.iter().map(|layer| &layer.digest), &config);
        if let Ok(image) = self.get(&id) {
            return Ok(image);
        }
        let (store, scope, progress) = (self.clone(), scope.clone(), progress.clone());
        files::blocking(move || {
            let hashes = layers.iter().map(|layer| layer.digest.as_str()).collect();
            let mut draft = store.draft(&Steps { scope: &scope, base: None, hashes })?;
            for (index, layer) in layers.iter().enumerate().skip(draft.stored_steps) {
                let subject = format!("layer {} of {}", index + 1, layers.len());
                progress.say(format!("Unpacking {subject}"));
                let applied =
                    layer.verify(store.limits(&scope)).and_then(|()| draft.tree.apply_layer(layer.data.clone()));
                applied.and_then(|()| draft.end_step(&layer.digest)).map_err(|error| error.about(subject))?;
            }
            draft.publish(id, config)
        })
        .await
    }
}

impl Layer {
    fn verify(&self, limits: Limits) -> Result<()> {
        let data = self.data.clone();
        let content = if self.digest_is_of_tar { decompressed(data)? } else { Box::new(data) };
        let mut content = content.take(limits.bytes.saturating_add(1));
        let hash = sha256(&mut content).map_err(|cause| Error::Invalid(format!("corrupt ({cause})")))?;
        limits.check_bytes(limits.bytes.saturating_add(1) - content.limit())?;
        oci::verify(&self.digest, &hash)
    }
}

fn check_count(count: usize) -> Result<()> {
    match count {
        0 => Err(Error::Invalid("it holds no image".into())),
        1..=MAX_NAMES => Ok(()),
        _ => Err(Error::TooLarge(format!("it holds more than the limit of {MAX_NAMES} images and tags"))),
    }
}

fn member(tree: &Tree, path: &str) -> Result<Extent> {
    tree.file(path.as_bytes()).ok_or_else(|| Error::Invalid(format!("{} is missing", shown(path.as_bytes()))))
}

fn document<T: DeserializeOwned>(what: &str, data: Extent) -> Result<T> {
    oci::parse(what, &data.read_whole(MAX_DOCUMENT_BYTES).map_err(|error| error.about(what))?)
}

fn saved_images(tree: &Tree) -> Result<Vec<ArchivedImage>> {
    let saved: Vec<Saved> = document("manifest", member(tree, "manifest.json")?)?;
    check_count(saved.len())?;
    let read = |saved: Saved| {
        let names: Vec<Reference> = saved.repo_tags.iter().flatten().map(|tag| tag.parse()).collect::<Result<_>>()?;
        let configuration: Configuration = document("configuration", member(tree, &saved.config)?)?;
        let (paths, digests) = (saved.layers.unwrap_or_default(), configuration.diff_ids());
        oci::check_layer_count(paths.len())?;
        if paths.len() != digests.len() {
            return Err(Error::Invalid("its manifest and configuration list different layers".into()));
        }
        let layer =
            |(path, digest): (&String, _)| Ok(Layer { data: member(tree, path)?, digest, digest_is_of_tar: true });
        let layers = paths.iter().zip(digests).map(layer).collect::<Result<_>>()?;
        Ok(ArchivedImage { config: configuration.into_config().map_err(about_first(&names))?, names, layers })
    };
    saved.into_iter().map(read).collect()
}

fn oci_images(tree: &Tree) -> Result<Vec<ArchivedImage>> {
    let index = document::<Manifest>("index", member(tree, "index.json")?)?.manifests.unwrap_or_default();
    check_count(index.len())?;
    let read = |entry: Descriptor| {
        let annotations = entry.annotations.clone().unwrap_or_default();
        let name = NAME_ANNOTATIONS.iter().find_map(|key| annotations.get(*key)).filter(|name| *name != "latest");
        let names = Vec::from_iter(name.and_then(|name| name.parse().ok()));
        let (config, layers) = oci_image(tree, entry).map_err(about_first(&names))?;
        Ok(ArchivedImage { names, config, layers })
    };
    oci::for_this_machine(&index)?.into_iter().map(read).collect()
}

fn oci_image(tree: &Tree, mut entry: Descriptor) -> Result<(Config, Vec<Layer>)> {
    let blob = |entry: &Descriptor| {
        let data = member(tree, &format!("blobs/sha256/{}", oci::hash_of(&entry.digest)?))?;
        Ok(Layer { data, digest: entry.digest.clone(), digest_is_of_tar: false })
    };
    let verified = |entry: &Descriptor| {
        let blob: Layer = blob(entry)?;
        blob.verify(Limits { bytes: MAX_DOCUMENT_BYTES, files: 0 }).map(|()| blob.data)
    };
    for _ in 0..MAX_INDEX_DEPTH {
        let manifest: Manifest = document("manifest", verified(&entry)?)?;
        if let Some(index) = &manifest.manifests {
            entry = oci::for_this_machine(index)?.swap_remove(0);
            continue;
        }
        let (config, layers) = manifest.into_parts()?;
        let config = document::<Configuration>("configuration", verified(&config)?)?.into_config()?;
        return Ok((config, layers.iter().map(blob).collect::<Result<_>>()?));
    }
    Err(Error::Invalid(format!("its indexes nest more than {MAX_INDEX_DEPTH} deep")))
}

fn about_first(names: &[Reference]) -> impl Fn(Error) -> Error {
    move |error| match names.first() {
        Some(name) => error.about(format!("image {name}")),
        None => error,
    }
}
