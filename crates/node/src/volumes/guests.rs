//! Gives guests their volumes, and keeps them attached through snapshots and restarts.
//!
//! A slot that has a [`Record`] can have volumes, and so can what is restored from its snapshots. A VM gets one with
//! its first volume. A gVisor guest must have booted with one, because its mounts are fixed from then on.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::gofer::{self, Names};
use super::{Mount, Volumes, fuse};
use crate::backend::GuestTraits;
use crate::guest;
use crate::host::{blocking, files};
use crate::machine::Machine;
use crate::slot::Slot;
use crate::transfer::unless_gone;
use crate::{Context, Error, Result};

const FILE: &str = "volumes.json";
/// The deleted files that a gVisor guest has open may be one part in this many of its memory when it is saved.
const MEMORY_PARTS: u64 = 64;

/// Slots and snapshots store it, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    mounts: Vec<Mount>,
    /// In a gVisor guest's snapshot.
    names: Option<Names>,
}

impl Record {
    fn read(dir: &Path) -> Result<Option<Self>> {
        let text = unless_gone(fs::read(dir.join(FILE))).context("reading a guest's volumes")?;
        text.map(|text| serde_json::from_slice(&text)).transpose().context("reading a guest's volumes")
    }

    fn write(&self, dir: &Path) -> Result<()> {
        let text = serde_json::to_vec(self).context("recording a guest's volumes")?;
        files::replace(&dir.join(FILE), &text).context("recording a guest's volumes")
    }
}

/// Whether the guest in a slot has any volume.
pub fn has_mounts(dir: &Path) -> bool {
    Record::read(dir).is_ok_and(|record| record.is_some_and(|record| !record.mounts.is_empty()))
}

fn journal_file(mount: &Mount) -> String {
    format!("{}.reply", mount.id)
}

impl Volumes {
    /// Runs gVisor's `boot` so that the guest can be given volumes later.
    pub(crate) async fn boot<T>(&self, slot: &Slot, boot: impl Future<Output = Result<T>>) -> Result<T> {
        Record::default().write(&slot.dir)?;
        gofer::replace_during(slot, Vec::new(), None, boot).await
    }

    /// Runs a backend's `restore` with the volumes that the snapshot had.
    pub(crate) async fn restore<T>(
        &self,
        slot: &Slot,
        traits: &GuestTraits,
        snapshot: &Path,
        restore: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(Record { mounts, names }) = Record::read(snapshot)? else { return restore.await };
        let mut trees = Vec::new();
        for mount in &mounts {
            trees.push((mount.id.clone(), self.open(&mount.id, mount.read_only).await?));
            let name = journal_file(mount);
            unless_gone(fs::copy(snapshot.join(&name), slot.dir.join(&name))).context("restoring a volume")?;
        }
        Record { mounts, names: None }.write(&slot.dir)?;
        if traits.runs_linux { restore.await } else { gofer::replace_during(slot, trees, names, restore).await }
    }

    /// gVisor saves the deleted files that a guest has open, and takes some twenty times their size in memory to do
    /// it. Past the slot's limit, the host would kill the guest.
    pub(crate) async fn check_before_save(&self, machine: &Machine) -> Result<()> {
        let (dir, most) =
            (machine.slot.dir.clone(), (u64::from(machine.slot.resources.memory_mib) << 20) / MEMORY_PARTS);
        if !gofer::is_wanted(&dir) || blocking(move || gofer::deleted_bytes(&dir)).await? <= most {
            return Ok(());
        }
        Err(Error::Incompatible(format!(
            "gVisor cannot save a sandbox whose processes hold over {} MiB of deleted files of a volume: close them, \
             and try again. The sandbox still runs",
            most >> 20
        )))
    }

    /// Puts beside a guest that has just been saved what [`Self::restore`] needs.
    pub(crate) async fn save(&self, machine: &Machine, snapshot: &Path) -> Result<()> {
        let Some(mut record) = Record::read(&machine.slot.dir)? else { return Ok(()) };
        let (slot, snapshot, runs_linux) = (machine.slot.dir.clone(), snapshot.to_owned(), machine.traits.runs_linux);
        blocking(move || {
            if !runs_linux {
                record.names = Some(gofer::names(&slot)?);
            }
            for name in record.mounts.iter().map(journal_file) {
                let copy = File::open(slot.join(&name)).and_then(|mut file| {
                    // This waits for a request that is being answered.
                    file.lock_shared()?;
                    io::copy(&mut file, &mut File::create(snapshot.join(&name))?)
                });
                unless_gone(copy).context("saving a guest's volumes")?;
            }
            record.write(&snapshot)
        })
        .await
    }

    /// Mounts in a guest that is about to be claimed what it does not have from its snapshot.
    pub(crate) async fn attach(&self, machine: &Machine, mounts: &[Mount], deadline: Duration) -> Result<()> {
        if mounts.is_empty() {
            return Ok(());
        }
        let (dir, runs_linux) = (&machine.slot.dir, machine.traits.runs_linux);
        let known = Record::read(dir)?.unwrap_or_default().mounts;
        for mount in mounts {
            if !known.contains(mount) {
                let (dir, id, tree) = (dir.clone(), mount.id.clone(), self.open(&mount.id, mount.read_only).await?);
                blocking(move || if runs_linux { Ok(()) } else { gofer::attach(&dir, id, &tree) }).await?;
            }
            // A VM whose memory was lost has a new agent, so even a known volume is asked for.
            let mounted = async {
                match machine.guest.mount_volume(&mount.id, &mount.path, mount.read_only, runs_linux).await {
                    Err(guest::Error::Refused(failure)) => {
                        Err(Error::Incompatible(format!("cannot mount volume {}: {failure}", mount.name)).into())
                    }
                    outcome => outcome,
                }
            };
            machine.while_alive("mounting a volume", deadline, mounted).await?;
        }
        Record { mounts: mounts.to_vec(), names: None }.write(dir)
    }

    /// Answers a VM's requests from now until it ends.
    pub(crate) fn serve(self: &Arc<Self>, machine: &Machine) {
        let record = machine.traits.runs_linux.then(|| Record::read(&machine.slot.dir).ok().flatten());
        for mount in record.flatten().unwrap_or_default().mounts {
            let (volumes, guest) = (self.clone(), machine.guest.clone());
            let journal = machine.slot.dir.join(journal_file(&mount));
            tokio::spawn(async move {
                let tree = volumes.open(&mount.id, mount.read_only).await;
                match tree.and_then(|tree| fuse::Session::new(tree, &journal).context("serving a volume")) {
                    Ok(session) => session.serve(guest, mount.id).await,
                    Err(error) => tracing::error!(%error, volume = mount.id, "a guest's volume is not served"),
                }
            });
        }
    }
}
