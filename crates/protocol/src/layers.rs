//! What image builds need of a guest: the changes that it made to its image, its whole disk, and a step's mounts.
//!
//! The agent notes the state of the root file system at numbered marks. Keeping the mark that a
//! layer started from, as well as the one it leads to, is what makes a replay give the same layer.

use serde::{Deserialize, Serialize};

use crate::Call;
use crate::transfers::{Sink, Source};

/// The longest that noting a file system may take.
pub const MAX_SCAN_MS: u64 = 600_000;

/// Makes mark 0, unless there is a mark already.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    /// Leaves unread the directories that are as the image has them, which is far quicker. The agent then cannot know
    /// what one loses, so its layer has a [`KEEP_LIST`] there, and fits only that very image.
    #[serde(default)]
    pub skips_image: bool,
}

/// In a layer's directory, in place of whiteouts: a file of all the names that stay, each ended by a NUL.
pub const KEEP_LIST: &str = ".wh..wh..keep";

impl Call for Mark {
    const ROUTE: &'static str = "/v1/layers/mark";
    type Reply = ();
}

/// Kills every user process, makes mark `since + 1`, and yields the difference as an OCI layer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Changes {
    pub since: u32,
}

impl Source for Changes {
    const ROUTE: &'static str = "/v1/layers/changes";
}

/// Kills every user process, and yields the whole root file system as a plain tar, without the agent's own files
/// and without what is mounted on it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReadDisk {}

impl Source for ReadDisk {
    const ROUTE: &'static str = "/v1/layers/disk";
}

/// Lays an image's top layers over the root: tar archives, end to end, that each begin with the root and list every
/// directory before what it holds. A character device is a whiteout.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ApplyLayers {}

impl Sink for ApplyLayers {
    const ROUTE: &'static str = "/v1/layers/apply";
}

/// The one top-level entry, a file or a directory, in the tar of a mount's files.
pub const MOUNT_ENTRY: &str = "data";

/// Unpacks the files for the mount at `index` of the next [`MountAll`]. Owners and modes are kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FillMount {
    pub index: usize,
}

impl Sink for FillMount {
    const ROUTE: &'static str = "/v1/layers/mounts/fill";
}

/// Mounts these in order for a build step, unless there are mounts already. Missing mount points are made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MountAll {
    pub mounts: Vec<Mount>,
}

impl Call for MountAll {
    const ROUTE: &'static str = "/v1/layers/mounts/mount";
    type Reply = ();
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    /// An absolute path.
    pub target: String,
    pub read_only: bool,
    pub kind: MountKind,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MountKind {
    /// What [`FillMount`] brought.
    Files,
    Tmpfs {
        bytes: Option<u64>,
    },
}

/// Kills every user process, and yields a mount's files in the form that [`FillMount`] takes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReadMount {
    pub index: usize,
}

impl Source for ReadMount {
    const ROUTE: &'static str = "/v1/layers/mounts/read";
}

/// Kills every user process, and removes the mounts, their files and the mount points that were made for them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UnmountAll {}

impl Call for UnmountAll {
    const ROUTE: &'static str = "/v1/layers/mounts/unmount";
    type Reply = ();
}
