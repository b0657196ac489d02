//! How the guests of one backend differ from those of another.
//!
//! This is data and not part of the `Backend` trait, because a node may adopt a guest of a backend that it does not
//! run.

use std::path::{Path, PathBuf};

use crate::network::Wire;

pub struct GuestTraits {
    pub wire: Wire,
    /// Linux itself runs the guest. The agent is told so, and derives from it what it must do in the kernel's place.
    pub runs_linux: bool,
    pub freezer: Freezer,
    /// A sandbox with no user process is frozen. Neither its runtime nor the questions of its supervisor then cost any CPU.
    pub freeze_when_idle: bool,
    /// The guest's clock stands still while it is frozen or saved, and must be set afterwards.
    pub clock_stops: bool,
    /// The runtime may stop the guest at a write that meets a full data disk, and must then be told to resume it.
    pub stops_on_full_disk: bool,
    /// A snapshot's disk can be booted without its memory, by any backend for which this is true. The guest's file
    /// caches are therefore flushed before a snapshot that is kept.
    pub disk_boots_alone: bool,
    /// The guest's TCP connections die when it is saved, although it runs on.
    pub snapshot_drops_connections: bool,
    /// The file in the slot that the guest's memory started from, which a snapshot copies too.
    pub memory_file: Option<&'static str>,
    /// The names that the write layer's file, or its directory of files, may have in a slot.
    pub write_layer_files: &'static [&'static str],
    /// Given that file and the runtime's process id, finds the file that the guest's writes reach first, if there is
    /// one.
    pub find_write_cache: fn(&Path, u32) -> Option<PathBuf>,
    /// Given the slot's directory, says whether a process that serves the guest's disk has died.
    pub has_lost_disk: fn(&Path) -> bool,
    /// Given the slot's directory, frees space that the runtime cannot. It blocks.
    pub reclaim_disk: Option<fn(&Path)>,
}

/// How a guest is made to stand still.
#[derive(Clone, Copy)]
pub enum Freezer {
    /// The cgroup freezer stops every process in the slot.
    Cgroup,
    /// `SIGSTOP` stops the runtime's main process alone.
    Signal,
}
