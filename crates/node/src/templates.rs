//! An image booted once per size and saved, so that no later start has to boot.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sandlot_core::KeyedLock;
use sandlot_image::ImageId;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::host::{Pins, blocking};
use crate::launcher::Launcher;
use crate::machine::Machine;
use crate::snapshots::{Reading, Snapshots};
use crate::{Error, Purpose, Resources, Result};

const MAX_TEMPLATES: usize = 32;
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
        let root = self.images.get(image).map_err(|error| Error::Missing(format!("the image ({error})")))?.root;
        let pins = self.pins.clone();
        let root = blocking(move || pins.pin(&root)).await?;
        let booted = self.launcher.boot(&root, resources, for_volumes).await;
        self.pins.release(&root);
        let machine = booted?;
        let saved = self.save(&machine, name).await;
        self.launcher.dispose(&machine).await;
        saved
    }

    async fn save(&self, machine: &Machine, name: &str) -> Result<()> {
        machine.warm(self.launcher.deadline()).await?;
        machine.while_alive("flushing the guest's disk", self.launcher.deadline(), machine.guest.flush()).await?;
        self.launcher.save(machine, &self.snapshots, name, Purpose::Pause, &CancellationToken::new()).await.map(drop)
    }

    pub fn has_image(&self, image: &ImageId) -> bool {
        !matches!(self.images.get(image), Err(sandlot_image::Error::NotFound(_)))
    }

    /// Deletes those of another runtime, agent or a removed image, the long unused, and the oldest above the limit.
    pub async fn evict(&self) -> Result<()> {
        let idle = |name: &str| self.snapshots.path(name).metadata().ok()?.modified().ok()?.elapsed().ok();
        let mut by_use: Vec<_> = self.snapshots.names().into_iter().map(|name| (idle(&name), name)).collect();
        by_use.sort();
        for (rank, (idle, name)) in by_use.into_iter().enumerate() {
            let image = name.strip_prefix(&self.fingerprint).and_then(|rest| rest.rsplit('-').next()?.parse().ok());
            if rank >= MAX_TEMPLATES || idle > Some(UNUSED_FOR) || !image.is_some_and(|image| self.has_image(&image)) {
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

fn digest(parts: &[&[u8]]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(Sha256::digest(part)));
    hex::encode(&hash.finalize()[..8])
}
