//! Volumes, whose files are on the host.

use serde::{Deserialize, Serialize};

use crate::Call;

/// Where a gVisor guest finds a directory for each of its volumes, by id. Snapshots hold it: it can never change.
pub const GVISOR_DIRECTORY: &str = "/.sandlot/volumes";

/// `GET` this, a slash and a volume's id, with `Upgrade:` [`TUNNEL_PROTOCOL`](crate::ports::TUNNEL_PROTOCOL). After
/// the 101 the agent sends one FUSE request at a time, and the node its reply, each as Linux has it. A request that
/// got no reply is sent again on the next connection.
pub const REQUESTS_ROUTE: &str = "/v1/volumes/requests";
/// Of one FUSE read or write.
pub const MAX_DATA_BYTES: usize = 1 << 20;
pub const MAX_MESSAGE_BYTES: usize = MAX_DATA_BYTES + 4096;

/// No volume may be mounted at or below these.
pub const RESERVED_PATHS: [&str; 4] = ["/.sandlot", "/dev", "/proc", "/sys"];

/// Makes the directory `path` if it is missing. A volume that is mounted already is left as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MountVolume {
    pub id: String,
    pub path: String,
    /// The host enforces it. The guest is told so that its programs can tell beforehand.
    pub read_only: bool,
    /// Otherwise it is in [`GVISOR_DIRECTORY`].
    pub uses_fuse: bool,
}

impl Call for MountVolume {
    const ROUTE: &'static str = "/v1/volumes/mount";
    type Reply = ();
}

/// Kills each process that holds a deleted or replaced file of a volume, since gVisor may not save a guest that has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KillHoldersOfDeleted {}

impl Call for KillHoldersOfDeleted {
    const ROUTE: &'static str = "/v1/volumes/kill-holders-of-deleted";
    /// How many there were.
    type Reply = usize;
}
