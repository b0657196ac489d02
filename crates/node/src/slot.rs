//! The part of the host that one guest lives in: a directory, a control group and a network.
//!
//! The directory is made first and removed last, and everything else is found from its name. So one
//! idempotent [`Slots::remove`] undoes a slot however far it got, in this daemon or the next.

use parking_lot::Mutex;
use sandlot_core::failpoints;
use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use crate::host::memory::{self, Memory};
use crate::host::{Cgroup, Cgroups, Limits, blocking, files};
use crate::network::{Gateway, Network, Wire};
use crate::retry::with_retries;
use crate::{Context, Resources, Result, console};

/// Processes and threads of all commands in one guest.
pub const MAX_GUEST_PROCESSES: u32 = 1024;
/// Above the ranges of logins and containers, and so wide that two servers do not meet in it.
const UIDS: Range<u32> = 0x7000_0000..0x7F00_0000;

pub struct Slot {
    /// Private to this guest, on the same file system as snapshots and pinned files.
    pub dir: PathBuf,
    pub resources: Resources,
    /// Holds every process of the runtime, with the backend's limits set.
    pub cgroup: Cgroup,
    pub network: Arc<Network>,
    /// A user and group id that no other guest on this host has.
    pub uid: u32,
}

impl Slot {
    /// Where the runtime's and the guest's console output goes. Open it for appending: the node
    /// trims it and quotes from it when the guest dies.
    pub fn console(&self) -> PathBuf {
        self.dir.join(console::FILE)
    }

    pub fn console_excerpt(&self) -> String {
        console::read_excerpt(&self.console())
    }

    pub(crate) fn name(&self) -> String {
        self.dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// The slots of one server.
pub(crate) struct Slots {
    dir: PathBuf,
    cgroups: Cgroups,
    gateway: Arc<Gateway>,
    uids: Mutex<HashSet<u32>>,
    /// Slots that could not be removed, with their user ids.
    leftovers: Mutex<Vec<(String, u32)>>,
}

impl Slots {
    pub fn open(dir: PathBuf, cgroups: Cgroups, gateway: Arc<Gateway>) -> Result<Self> {
        // A slot may be open to its runtime's user, so this is what keeps the host's other users out.
        fs::create_dir_all(&dir)
            .and_then(|()| fs::set_permissions(&dir, PermissionsExt::from_mode(0o700)))
            .context("making the directory of sandboxes")?;
        Ok(Self { dir, cgroups, gateway, uids: Mutex::default(), leftovers: Mutex::default() })
    }

    pub async fn create(&self, resources: Resources, limits: Limits, wire: Wire) -> Result<Slot> {
        let name = hex::encode(rand::random::<[u8; 8]>());
        let dir = self.dir(&name);
        failpoints::reach("make directory")?;
        DirBuilder::new().mode(0o700).create(&dir).context("making a sandbox's directory")?;
        let uid = std::iter::repeat_with(|| rand::random_range(UIDS)).find(|uid| self.uids.lock().insert(*uid));
        let uid = uid.unwrap_or(UIDS.start);
        let (cgroups, group) = (self.cgroups.clone(), name.clone());
        let network = async {
            failpoints::reach("make network")?;
            Network::create(&self.gateway, &dir, wire, uid).await
        };
        let cgroup = async {
            failpoints::reach("make cgroup")?;
            blocking(move || cgroups.create(&group, limits)).await
        };
        let made = tokio::join!(cgroup, network);
        match made {
            (Ok(cgroup), Ok(network)) => Ok(Slot { dir, resources, cgroup, network, uid }),
            (Err(error), network) => {
                network.inspect(|network| network.close()).ok();
                self.undo(name, uid).await.and(Err(error))
            }
            (_, Err(error)) => self.undo(name, uid).await.and(Err(error)),
        }
    }

    pub async fn adopt(&self, name: &str, resources: Resources, wire: Wire, uid: u32) -> Result<Slot> {
        let dir = self.dir(name);
        let network = Network::adopt(&self.gateway, &dir, wire).await?;
        self.uids.lock().insert(uid);
        Ok(Slot { dir, resources, cgroup: self.cgroup(name), network, uid })
    }

    pub async fn release(&self, slot: &Slot) -> Result<()> {
        slot.network.close();
        self.undo(slot.name(), slot.uid).await
    }

    async fn undo(&self, name: String, uid: u32) -> Result<()> {
        let removed = with_retries(|| self.remove(&name)).await;
        match removed {
            Ok(()) => drop(self.uids.lock().remove(&uid)),
            Err(_) => self.leftovers.lock().push((name, uid)),
        }
        removed
    }

    /// Tries again to remove the slots that would not go.
    pub async fn clean_up(&self) {
        let leftovers = std::mem::take(&mut *self.leftovers.lock());
        for (name, uid) in leftovers {
            if let Err(error) = self.undo(name, uid).await {
                tracing::error!(%error, "an old guest is still not cleaned up");
            }
        }
    }

    /// Kills whatever runs in the slot and removes all of it.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let (dir, cgroup) = (self.dir(name), self.cgroup(name));
        blocking(move || {
            failpoints::reach("remove cgroup")?;
            cgroup.remove()?;
            failpoints::reach("remove network")?;
            Network::remove(&dir)?;
            console::unmount_for_vm(&dir).context("unmounting a console")?;
            failpoints::reach("remove directory")?;
            files::remove_directory(&dir).context("removing a sandbox's directory")
        })
        .await
    }

    /// Every slot of which anything exists.
    pub fn names(&self) -> Result<HashSet<String>> {
        let directories = fs::read_dir(&self.dir).context("listing sandboxes")?.flatten();
        Ok(directories.filter_map(|entry| entry.file_name().into_string().ok()).chain(self.cgroups.names()).collect())
    }

    pub fn dir(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn cgroup(&self, name: &str) -> Cgroup {
        self.cgroups.get(name)
    }

    /// The memory that all slots share.
    pub fn memory(&self) -> Memory {
        memory::read(&self.cgroups.memory_dirs())
    }

    pub fn close(&self) {
        self.cgroups.remove_if_empty();
    }
}
