//! An image booted once per size and saved, so that no later start has to boot.
//!
//! A template is named by the topmost layer that it mounts, so all images with that layer share it.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sandlot_core::KeyedLock;
use sandlot_image::{ImageId, Layer, merge, small_layers};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::host::{Pins, blocking};
use crate::launcher::Launcher;
use crate::machine::Machine;
use crate::snapshots::{Reading, Snapshots};
use crate::{Error, Purpose, Resources, Result};

const MAX_TEMPLATES: usize = 32;
/// For the copies that templates hold in place of layers which the backend cannot mount one by one.
const MAX_MERGED_BYTES: u64 = 16 << 30;
const UNUSED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Templates {
    snapshots: Snapshots,
    launcher: Arc<Launcher>,
    images: Arc<sandlot_image::Store>,
    pins: Arc<Pins>,
    /// Covers all that a template holds besides its image and size.
    fingerprint: String,
    /// One lock per template in the making, so that twenty creates boot it once.
    making: KeyedLock,
}

impl Templates {
    pub fn new(
        snapshots: Snapshots,
        launcher: Arc<Launcher>,
        images: Arc<sandlot_image::Store>,
        pins: Arc<Pins>,
        agent: &[u8],
    ) -> Self {
        let traits = launcher.backend.traits();
        let trust = launcher.gateway.trust_bundle();
        let fingerprint = digest(&[traits.name.as_bytes(), traits.fingerprint.as_bytes(), agent, trust.as_bytes()]);
        Self { snapshots, launcher, images, pins, fingerprint, making: KeyedLock::default() }
    }

    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    pub async fn get(&self, image: &ImageId, resources: Resources, for_volumes: bool) -> Result<Reading> {
        let Resources { cpus, memory_mib, disk_gib } = resources;
        let variant = if for_volumes { "v" } else { "" };
        let name = format!("{}-{cpus}x{memory_mib}x{disk_gib}{variant}-{image}", self.fingerprint);
        if !self.snapshots.contains(&name) {
            let _making = self.making.lock(&name).await;
            if !self.snapshots.contains(&name) {
                self.make(&name, image, resources, for_volumes).await?;
            }
        }
        let template = self.snapshots.read(&name).await?;
        // The directory's time says when it was last used.
        let _ = File::open(&template.dir).and_then(|dir| dir.set_modified(SystemTime::now()));
        Ok(template)
    }

    async fn make(&self, name: &str, image: &ImageId, resources: Resources, for_volumes: bool) -> Result<()> {
        let (images, image) = (self.images.clone(), image.clone());
        let held = blocking(move || images.hold_layers(&image).map_err(from_images)).await?;
        let (mut files, mut pinned) = (Vec::new(), Vec::new());
        let booted = async {
            for run in self.runs(&held.layers) {
                if run.len() == 1 && held.are_on_data_disk() {
                    files.push(held.layers[run.start].path.clone());
                } else {
                    pinned.push(self.pin(&held.layers, run).await?);
                    files.extend(pinned.last().cloned());
                }
            }
            self.launcher.boot(&files, resources, for_volumes).await
        };
        let booted = booted.await;
        let pins = self.pins.clone();
        // It may free a large file.
        let _ = tokio::task::spawn_blocking(move || pinned.iter().for_each(|pin| pins.release(pin))).await;
        let machine = booted?;
        let saved = self.launcher.disk.blame_if_full(self.save(&machine, name)).await;
        self.launcher.dispose(&machine).await;
        saved
    }

    fn runs(&self, layers: &[Layer]) -> Vec<Range<usize>> {
        merge::runs(layers, self.launcher.backend.traits().max_layers)
    }

    /// The file for a run of layers. A merged one lasts as long as a template, a snapshot or a guest links to it.
    async fn pin(&self, layers: &[Layer], run: Range<usize>) -> Result<PathBuf> {
        let (pins, layers) = (self.pins.clone(), layers.to_vec());
        if run.len() == 1 {
            return blocking(move || pins.pin(&layers[run.start].path)).await;
        }
        let identity = identity_of(&layers, &run);
        let _merging = self.making.lock(&identity).await;
        self.launcher.check_room()?;
        blocking(move || pins.pin_new(&identity, |file| merge::write(&layers, run, file).map_err(from_images))).await
    }

    /// The most that each merged copy of these layers takes, by its identity.
    fn merged_copies(&self, layers: &[Layer]) -> HashMap<String, u64> {
        let copy = |run| (identity_of(layers, &run), layers[run].iter().map(|layer| layer.bytes).sum());
        self.runs(layers).into_iter().filter(|run| run.len() > 1).map(copy).collect()
    }

    /// See [`crate::Node::merged_bytes`].
    pub fn merged_bytes(&self, images: &[ImageId]) -> u64 {
        let images = images.iter().flat_map(|id| self.images.get(id));
        let copies: HashMap<_, _> =
            images.flat_map(|image| self.merged_copies(small_layers::split(&image.layers).0)).collect();
        copies.values().sum()
    }

    async fn save(&self, machine: &Machine, name: &str) -> Result<()> {
        machine.warm(self.launcher.deadline()).await?;
        machine.while_alive("flushing the guest's disk", self.launcher.deadline(), machine.guest.flush()).await?;
        self.launcher.save(machine, &self.snapshots, name, Purpose::Pause, &CancellationToken::new()).await.map(drop)
    }

    pub fn has_image(&self, image: &ImageId) -> bool {
        self.images.layers_up_to(image).is_some()
    }

    /// Deletes those of another runtime, agent or a removed image, the long unused, and the oldest above the limits.
    pub async fn evict(&self) -> Result<()> {
        let idle = |name: &str| self.snapshots.path(name).metadata().ok()?.modified().ok()?.elapsed().ok();
        let mut by_use: Vec<_> = self.snapshots.names().into_iter().map(|name| (idle(&name), name)).collect();
        by_use.sort();
        let mut copies = HashMap::new();
        for (rank, (idle, name)) in by_use.into_iter().enumerate() {
            let image: Option<ImageId> =
                name.strip_prefix(&self.fingerprint).and_then(|rest| rest.rsplit('-').next()?.parse().ok());
            let layers = image.as_ref().and_then(|image| self.images.layers_up_to(image));
            let own = self.merged_copies(layers.as_deref().unwrap_or_default());
            let own_bytes: u64 = own.values().sum();
            copies.extend(own);
            let is_too_large = own_bytes > 0 && copies.values().sum::<u64>() > MAX_MERGED_BYTES.max(own_bytes);
            if rank >= MAX_TEMPLATES || idle > Some(UNUSED_FOR) || is_too_large || layers.is_none() {
                self.snapshots.delete(&name).await?;
            }
        }
        let pins = self.pins.clone();
        blocking(move || {
            pins.sweep();
            Ok(())
        })
        .await
    }
}

/// The same for every image that has this run of layers.
fn identity_of(layers: &[Layer], run: &Range<usize>) -> String {
    format!("{:?} to {}", layers[..run.start].last().map(|below| below.id.as_str()), layers[run.end - 1].id)
}

fn from_images(error: sandlot_image::Error) -> Error {
    match error {
        // Its cause tells a full disk from other failures.
        sandlot_image::Error::Host { doing, cause } => Error::host(doing, cause),
        other => Error::Missing(format!("the image ({other})")),
    }
}

fn digest(parts: &[&[u8]]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(Sha256::digest(part)));
    hex::encode(&hash.finalize()[..8])
}
