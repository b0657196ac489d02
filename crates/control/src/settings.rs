//! What the operator chooses.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use sandlot_core::{Error, Result};
use sandlot_peers::cluster::NodeSettings;
use sandlot_sandboxes::sizes;
use sandlot_store::Role;

const MAX_KEEP_PAUSED: Duration = Duration::from_hours(3650 * 24);
const MAX_QUEUE_TIME: Duration = Duration::from_mins(5);

/// Not `Debug`: it holds a key and a password.
#[derive(Clone)]
pub struct Settings {
    pub database: sandlot_store::Settings,
    /// The admin's key. Without it, the first start generates one.
    pub admin_key: Option<String>,
    /// Its `retention` holds for the audit trail and for kept output too.
    pub sandboxes: sandlot_sandboxes::Settings,
    /// Makes the server one node of many.
    pub cluster: Option<NodeSettings>,
    /// The host's ports that lead into local sandboxes. Guests are refused them on every address.
    pub local_ports: Option<RangeInclusive<u16>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            database: sandlot_store::Settings { data_dir: PathBuf::from("/var/lib/sandlot"), database_url: None },
            admin_key: None,
            sandboxes: sandlot_sandboxes::Settings {
                sizes: sizes::standard(),
                retention: Duration::from_hours(30 * 24),
                keep_paused: Duration::from_hours(30 * 24),
                queue_time: Duration::from_secs(2),
            },
            cluster: None,
            local_ports: None,
        }
    }
}

impl Settings {
    /// Refuses settings that cannot work, naming the one at fault.
    pub fn check(&self) -> Result<()> {
        if self.admin_key().is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::invalid("the admin key must be printable ASCII without spaces"));
        }
        if self.sandboxes.queue_time > MAX_QUEUE_TIME {
            return Err(Error::invalid("queue_time must be at most 5m"));
        }
        if self.sandboxes.keep_paused > MAX_KEEP_PAUSED {
            return Err(Error::invalid("keep_paused must be at most 3650d"));
        }
        if let Some(cluster) = &self.cluster {
            cluster.check()?;
            if self.database.database_url().is_none() {
                return Err(Error::invalid("a node needs --database-url"));
            } else if self.admin_key().is_none() {
                return Err(Error::invalid("a node needs SANDLOT_ADMIN_KEY, the same on every node"));
            }
        }
        sizes::check(&self.sandboxes.sizes)
    }

    /// The size of a sandbox created with no arguments, on a host with this many CPUs: what the pool should hold.
    pub fn default_resources(&self, host_cpus: u32) -> Result<sandlot_node::Resources> {
        Ok(sizes::choose(&self.sandboxes.sizes, host_cpus, &Default::default())?.resources)
    }

    /// Refuses a single server's database if a newer release has written it, or if it does not belong with the data
    /// directory. Call it before anything else opens the directory.
    pub async fn check_database(&self) -> Result<()> {
        sandlot_store::check_database(&self.database, Role::Server).await
    }

    pub(crate) fn admin_key(&self) -> Option<&str> {
        self.admin_key.as_deref().map(str::trim).filter(|key| !key.is_empty())
    }
}
