//! What the operator chooses.

use std::path::PathBuf;
use std::time::Duration;

use sandlot_api::sandboxes::Size;

use crate::cluster::NodeSettings;
use crate::{Error, Result, sizes};

const MAX_KEEP_PAUSED: Duration = Duration::from_hours(3650 * 24);
const MAX_QUEUE_TIME: Duration = Duration::from_mins(5);

/// Not `Debug`: it holds a key and a password.
#[derive(Clone)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// PostgreSQL, in place of SQLite in the data folder.
    pub database_url: Option<String>,
    /// The admin's key. Without it, the first start generates one.
    pub admin_key: Option<String>,
    /// The first is the default.
    pub sizes: Vec<Size>,
    /// How long an ended sandbox's record, and an entry of the audit trail, stays readable.
    pub retention: Duration,
    /// How long a sandbox is kept once a pause has stopped its clock.
    pub keep_paused: Duration,
    /// The most that the images for sets of MCP servers may take of the cache, apart from those in use.
    pub local_image_cache_mib: u64,
    /// How long a create waits for room on a full host.
    pub queue_time: Duration,
    /// The operator's own environments for local sandboxes.
    pub catalogue_dir: Option<PathBuf>,
    /// Makes the server one node of many.
    pub cluster: Option<NodeSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: PathBuf::from("/var/lib/sandlot"),
            database_url: None,
            admin_key: None,
            sizes: sizes::standard(),
            retention: Duration::from_hours(30 * 24),
            keep_paused: Duration::from_hours(30 * 24),
            local_image_cache_mib: 6 << 10,
            queue_time: Duration::from_secs(2),
            catalogue_dir: None,
            cluster: None,
        }
    }
}

impl Settings {
    /// Refuses settings that cannot work, naming the one at fault.
    pub fn check(&self) -> Result<()> {
        if self.admin_key().is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::invalid("the admin key must be printable ASCII without spaces"));
        }
        if self.queue_time > MAX_QUEUE_TIME {
            return Err(Error::invalid("queue_time must be at most 5m"));
        }
        if self.keep_paused > MAX_KEEP_PAUSED {
            return Err(Error::invalid("keep_paused must be at most 3650d"));
        }
        if let Some(cluster) = &self.cluster {
            cluster.check()?;
            if self.database_url().is_none() {
                return Err(Error::invalid("a node needs --database-url"));
            } else if self.admin_key().is_none() {
                return Err(Error::invalid("a node needs SANDLOT_ADMIN_KEY, the same on every node"));
            }
        }
        sizes::check(&self.sizes)
    }

    /// The size of a sandbox created with no arguments, on a host with this many CPUs: what the pool should hold.
    pub fn default_resources(&self, host_cpus: u32) -> Result<sandlot_node::Resources> {
        Ok(sizes::choose(&self.sizes, host_cpus, &Default::default())?.resources)
    }

    pub(crate) fn database_url(&self) -> Option<&str> {
        self.database_url.as_deref().map(str::trim).filter(|url| !url.is_empty())
    }

    pub(crate) fn admin_key(&self) -> Option<&str> {
        self.admin_key.as_deref().map(str::trim).filter(|key| !key.is_empty())
    }
}
