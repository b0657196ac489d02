//! Images from registries.
//!
//! The layers that the scope lacks download a few at a time into nameless files. Each is applied, in order, as soon as
//! its digest is verified, so memory does not grow with the image and a failure leaves nothing behind.

mod access;
mod registry;
mod url_file;

use std::fs::File;
use std::io::Seek;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reqwest::StatusCode;
use sandlot_core::KeyGuard;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

pub use access::{Ceiling, ListedRegistry, Mirror, Outbound, Registries};
pub(crate) use url_file::UrlFile;

use self::access::{Access, Purpose};
use self::registry::{MAX_ATTEMPTS, Repository, transport};
use crate::draft::{Draft, Steps};
use crate::error::Context;
use crate::oci::{self, Configuration, Descriptor, MAX_INDEX_DEPTH, Manifest};
use crate::{Error, Image, Progress, Reference, Result, Scope, Store, files};

const PARALLEL_DOWNLOADS: usize = 3;
/// A smaller layer is not worth waiting for another pull that is downloading it.
const LARGE_LAYER_BYTES: u64 = 1 << 20;
const WRITE_BUFFER_BYTES: usize = 1 << 20;
const REPORT_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

pub struct Pull {
    pub reference: Reference,
    pub credentials: Option<Credentials>,
    pub scope: Scope,
    pub outbound: Outbound,
}

impl Store {
    /// Asks the registry every time, and downloads only if the scope lacks what it names.
    pub async fn pull(&self, pull: Pull, progress: &Progress) -> Result<Image> {
        let subject = format!("image {}", pull.reference);
        self.fetch(pull, progress).await.map_err(|error| error.about(subject))
    }

    async fn fetch(&self, pull: Pull, progress: &Progress) -> Result<Image> {
        let Pull { reference, credentials, scope, outbound } = pull;
        let registries = self.rules.registries.clone();
        let endpoint = registries.endpoint(reference.registry(), credentials.is_some())?;
        progress.say(format!("Pulling {reference}"));
        let repository = Arc::new(Repository {
            access: Access::new(registries, outbound, Purpose::Pull).await?,
            endpoint,
            name: reference.repository().to_owned(),
            credentials,
            progress: progress.clone(),
            authorization: Default::default(),
        });
        let (config, layers) = manifest(&repository, &reference).await?.into_parts()?;
        let config = verified(&repository, "blobs", &config.digest).await?;
        let config = oci::parse::<Configuration>("configuration", &config)?.into_config()?;
        let id = oci::id_of(&scope, layers.iter().map(|layer| &layer.digest), &config);
        if let Ok(image) = self.get(&id) {
            return Ok(image);
        }
        self.limits(&scope).check_bytes(layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size)))?;
        let _downloading = self.lock_first_missing(&layers, &scope).await;
        let draft = self.apply_layers(&repository, &layers, &scope).await?;
        files::blocking(move || draft.publish(id, config)).await
    }

    /// Of several pulls on one new base, the first downloads it, and the others wait here and then find it.
    async fn lock_first_missing(&self, layers: &[Descriptor], scope: &Scope) -> Option<KeyGuard> {
        let ids = steps_of(layers, scope).ids();
        let first_missing = || {
            let stored = ids.iter().rposition(|id| self.layers_up_to(id).is_some()).map_or(0, |last| last + 1);
            (stored..ids.len()).find(|&index| layers[index].size >= LARGE_LAYER_BYTES)
        };
        loop {
            let missing = first_missing()?;
            let guard = self.index.pulling.lock(ids[missing].as_str()).await;
            if first_missing() == Some(missing) {
                return Some(guard);
            }
        }
    }

    async fn apply_layers(&self, repository: &Arc<Repository>, layers: &[Descriptor], scope: &Scope) -> Result<Draft> {
        let (store, all, owner) = (self.clone(), layers.to_vec(), scope.clone());
        let mut draft = files::blocking(move || store.draft(&steps_of(&all, &owner))).await?;
        let (stored, missing) = (draft.stored_steps, &layers[draft.stored_steps..]);
        if stored > 0 {
            repository.progress.say(format!("{stored} of {} layers are here already", layers.len()));
        }
        let (permits, received) = (Arc::new(Semaphore::new(PARALLEL_DOWNLOADS)), Arc::new(AtomicU64::new(0)));
        let mut downloads = Vec::new();
        for layer in missing {
            let (repository, layer, permits, received) =
                (Arc::clone(repository), layer.clone(), Arc::clone(&permits), Arc::clone(&received));
            let directory = self.directory(scope);
            downloads.push(AbortOnDropHandle::new(tokio::spawn(async move {
                let _permit = permits.acquire().await;
                download(&repository, &layer, files::nameless(&directory)?, &received).await
            })));
        }
        let total = missing.iter().map(|layer| layer.size).sum();
        let _reporter = AbortOnDropHandle::new(tokio::spawn(report(repository.progress.clone(), received, total)));

        for (index, download) in (stored..).zip(downloads) {
            let subject = format!("layer {} of {}", index + 1, layers.len());
            let file = download.await.context("downloading")?.map_err(|error| error.about(&subject))?;
            repository.progress.say(format!("Unpacking {subject}"));
            let digest = layers[index].digest.clone();
            draft = files::blocking(move || {
                let applied = draft.tree.apply_layer(file).and_then(|()| draft.end_step(&digest));
                applied.map(|()| draft).map_err(|error| error.about(subject))
            })
            .await?;
        }
        Ok(draft)
    }
}

fn steps_of<'a>(layers: &'a [Descriptor], scope: &'a Scope) -> Steps<'a> {
    Steps { scope, base: None, hashes: layers.iter().map(|layer| layer.digest.as_str()).collect() }
}

/// The manifest for this machine, through any indexes.
async fn manifest(repository: &Repository, reference: &Reference) -> Result<Manifest> {
    let mut bytes = match reference.is_digest() {
        true => verified(repository, "manifests", reference.version()).await?,
        false => repository.document(&format!("manifests/{}", reference.version())).await?,
    };
    for _ in 0..MAX_INDEX_DEPTH {
        let manifest: Manifest = oci::parse("manifest", &bytes)?;
        let Some(index) = &manifest.manifests else { return Ok(manifest) };
        bytes = verified(repository, "manifests", &oci::for_this_machine(index)?[0].digest).await?;
    }
    Err(Error::Invalid(format!("its indexes nest more than {MAX_INDEX_DEPTH} deep")))
}

async fn verified(repository: &Repository, kind: &str, digest: &str) -> Result<Vec<u8>> {
    let bytes = repository.document(&format!("{kind}/sha256:{}", oci::hash_of(digest)?)).await?;
    oci::verify(digest, &hex::encode(Sha256::digest(&bytes))).map(|()| bytes)
}

/// Carries on from where a broken connection stopped.
async fn download(repository: &Repository, layer: &Descriptor, file: File, received: &AtomicU64) -> Result<File> {
    let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, tokio::fs::File::from_std(file));
    let (mut hasher, mut kept) = (Sha256::new(), 0);
    'attempts: for attempt in 1.. {
        let mut response = repository.get(&format!("blobs/{}", layer.digest), kept).await?;
        let mut position = if response.status() == StatusCode::PARTIAL_CONTENT { kept } else { 0 };
        loop {
            let chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break 'attempts,
                Err(_) if kept == layer.size => break 'attempts,
                Err(cause) if attempt == MAX_ATTEMPTS => return Err(transport(cause)),
                Err(_) => continue 'attempts,
            };
            let new = &chunk[kept.saturating_sub(position).min(chunk.len() as u64) as usize..];
            position += chunk.len() as u64;
            kept += new.len() as u64;
            if kept > layer.size {
                return Err(Error::Invalid("corrupt: it is longer than the manifest says".into()));
            }
            hasher.update(new);
            writer.write_all(new).await.context("saving a layer")?;
            received.fetch_add(new.len() as u64, Ordering::Relaxed);
        }
    }
    oci::verify(&layer.digest, &hex::encode(hasher.finalize()))?;
    writer.flush().await.context("saving a layer")?;
    let mut file = writer.into_inner().into_std().await;
    file.rewind().context("saving a layer")?;
    Ok(file)
}

async fn report(progress: Progress, received: Arc<AtomicU64>, total: u64) {
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    loop {
        tokio::time::sleep(REPORT_EVERY).await;
        let received = received.load(Ordering::Relaxed);
        if received == total {
            return;
        }
        progress.say(format!("Downloaded {:.1} of {:.1} MiB", mib(received), mib(total)));
    }
}
