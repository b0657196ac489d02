//! What the guest's kernel does by itself, and so what the agent must do in its place.

use sandlot_protocol::system::Setup;

pub struct Kernel {
    pub cgroups: CgroupVersion,
    /// It kills a process when memory runs out, and counts those kills for each cgroup.
    pub has_oom_killer: bool,
    /// It keeps its own time, which stands still in a snapshot. Otherwise it reads the host's clock.
    pub has_own_clock: bool,
    /// It has its own random generator, whose state the copies of a snapshot would share.
    pub has_own_randomness: bool,
    /// After a restore, a new connection can take the local port of one that closed just before the snapshot.
    pub reuses_ports_after_restore: bool,
    /// It sends `SIGWINCH` when a terminal changes size.
    pub signals_terminal_resize: bool,
    /// When a directory of the image is renamed, its overlay copies up all that the directory holds.
    pub copies_up_moved_directories: bool,
    /// A write through a memory map changes none of the file's times.
    pub hides_mapped_writes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CgroupVersion {
    V1,
    V2,
}

const LINUX: Kernel = Kernel {
    cgroups: CgroupVersion::V2,
    has_oom_killer: true,
    has_own_clock: true,
    has_own_randomness: true,
    reuses_ports_after_restore: true,
    signals_terminal_resize: true,
    copies_up_moved_directories: false,
    hides_mapped_writes: false,
};

const GVISOR: Kernel = Kernel {
    cgroups: CgroupVersion::V1,
    has_oom_killer: false,
    has_own_clock: false,
    has_own_randomness: false,
    reuses_ports_after_restore: false,
    signals_terminal_resize: false,
    copies_up_moved_directories: true,
    hides_mapped_writes: true,
};

impl Kernel {
    pub fn of(setup: &Setup) -> &'static Self {
        if setup.is_vm { &LINUX } else { &GVISOR }
    }
}
