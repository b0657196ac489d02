//! The guest's own cgroups: one that limits all user processes, and one for each command's tree.
//!
//! A VM has cgroup v2, with the trees below the limits. gVisor has v1, and its `pids.current` does
//! not count the groups below it; so there every process joins one flat `pids` group to be counted,
//! and its tree is in the hierarchy of the `job` controller, which does nothing else.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{CStr, CString};
use std::fs;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, Resource, Rlimit, Signal, getpgid, kill_process, kill_process_group, setrlimit};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use sandlot_protocol::system::Setup;
use tokio::sync::Notify;

use super::{keep_trying, memory};
use crate::error::{About, Result};
use crate::kernel::{CgroupVersion, Kernel};

const UNIFIED: &str = "/sys/fs/cgroup";
const UNIFIED_USER: &str = "/sys/fs/cgroup/user";
const PIDS: &str = "/dev/.sandlot/pids";
const PIDS_USER: &str = "/dev/.sandlot/pids/user";
const JOBS: &str = "/dev/.sandlot/job";
const CONTROLLERS: [&str; 3] = ["+pids", "+memory", "+cpu"];
/// The memory of a VM that user processes cannot take from the agent and the kernel.
const RESERVED_BYTES: u64 = 24 << 20;
/// How many released trees are tried, for being empty, before a new one is made.
const REUSE_ATTEMPTS: usize = 4;
/// How often a kill looks for processes that were forked while it stopped the others.
const STOP_ROUNDS: usize = 100;

/// Where the groups are under one version of cgroups.
struct Layout {
    /// The group whose `pids.current` counts every user process.
    counted: &'static str,
    /// The group that holds the trees.
    trees: &'static str,
    /// Whether a write to `cgroup.kill` ends a whole group.
    has_kill_file: bool,
}

const V1: Layout = Layout { counted: PIDS_USER, trees: JOBS, has_kill_file: false };
const V2: Layout = Layout { counted: UNIFIED_USER, trees: UNIFIED_USER, has_kill_file: true };

pub struct Cgroups {
    pub(super) kernel: &'static Kernel,
    layout: Layout,
    trees: Mutex<Trees>,
    /// Told of every new command, for the memory watcher.
    pub(super) started: Notify,
}

/// Trees are numbered and reused, because making and removing a cgroup costs more than a short command.
#[derive(Default)]
struct Trees {
    made: u32,
    /// No execution refers to these any more, but processes may linger in them.
    released: VecDeque<u32>,
    /// The memory watcher's kills. A VM's kernel keeps that count itself.
    kills: HashMap<u32, u64>,
}

/// Every process that one command started, wherever its session or parent went.
pub struct Tree {
    cgroups: Arc<Cgroups>,
    number: u32,
    kills_before: u64,
}

impl Cgroups {
    pub(super) fn mount(setup: &Setup) -> Result<Self> {
        let kernel = Kernel::of(setup);
        let layout = match kernel.cgroups {
            CgroupVersion::V1 => Self::mount_v1(setup)?,
            CgroupVersion::V2 => Self::mount_v2(setup)?,
        };
        Ok(Self { kernel, layout, trees: Mutex::default(), started: Notify::new() })
    }

    fn mount_v2(setup: &Setup) -> Result<Layout> {
        // Without this option, moving a process waits for an RCU grace period.
        mount_at(UNIFIED, "cgroup2", c"favordynmods")?;
        fs::create_dir(UNIFIED_USER).about(UNIFIED_USER)?;
        for group in [UNIFIED, UNIFIED_USER] {
            write(group, "cgroup.subtree_control", &CONTROLLERS.join(" "))?;
        }
        write(UNIFIED_USER, "pids.max", &setup.max_processes.to_string())?;
        write(UNIFIED_USER, "memory.max", &memory::available().saturating_sub(RESERVED_BYTES).to_string())?;
        Ok(V2)
    }

    fn mount_v1(setup: &Setup) -> Result<Layout> {
        mount_at(PIDS, "cgroup", c"pids")?;
        mount_at(JOBS, "cgroup", c"job")?;
        fs::create_dir(PIDS_USER).about(PIDS_USER)?;
        limit_each_user(setup.max_processes).about("limiting processes")?;
        Ok(V1)
    }

    /// The processes and threads of all commands.
    pub fn process_count(&self) -> u32 {
        read(self.layout.counted, "pids.current").trim().parse().unwrap_or(0)
    }

    /// An empty tree for a new command.
    pub fn new_tree(self: &Arc<Self>) -> Result<Tree> {
        let number = match self.reuse() {
            Some(number) => number,
            None => {
                let mut trees = self.trees.lock();
                let directory = self.directory(trees.made);
                fs::create_dir(&directory).about(&directory)?;
                trees.made += 1;
                trees.made - 1
            }
        };
        Ok(Tree { cgroups: self.clone(), number, kills_before: self.kills(number) })
    }

    /// Call once a command has joined its tree.
    pub fn announce_start(&self) {
        self.started.notify_one();
    }

    fn reuse(&self) -> Option<u32> {
        let mut trees = self.trees.lock();
        for _ in 0..REUSE_ATTEMPTS {
            let number = trees.released.pop_back()?;
            if self.members(number).is_empty() {
                return Some(number);
            }
            trees.released.push_front(number);
        }
        None
    }

    /// Every user process, with the number of its tree.
    pub(super) fn all_members(&self) -> impl Iterator<Item = (u32, Pid)> {
        let made = self.trees.lock().made;
        (0..made).flat_map(|number| self.members(number).into_iter().map(move |pid| (number, pid)))
    }

    pub(super) fn kill_for_memory(&self, number: u32, pid: Pid) {
        *self.trees.lock().kills.entry(number).or_default() += 1;
        let _ = kill_process(pid, Signal::KILL);
    }

    fn kills(&self, number: u32) -> u64 {
        if !self.kernel.has_oom_killer {
            return self.trees.lock().kills.get(&number).copied().unwrap_or(0);
        }
        let events = read(&self.directory(number), "memory.events");
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }

    fn members(&self, number: u32) -> Vec<Pid> {
        let members = read(&self.directory(number), "cgroup.procs");
        members.lines().filter_map(|line| Pid::from_raw(line.parse().ok().filter(|pid| *pid > 1)?)).collect()
    }

    fn directory(&self, number: u32) -> String {
        format!("{}/tree-{number}", self.layout.trees)
    }
}

impl Tree {
    /// The files that a process writes to in order to join.
    pub fn join_files(&self) -> Vec<CString> {
        let Layout { counted, trees, .. } = self.cgroups.layout;
        let flat = (counted != trees).then(|| counted.to_owned());
        let groups = flat.into_iter().chain([self.cgroups.directory(self.number)]);
        groups.filter_map(|group| CString::new(group + "/cgroup.procs").ok()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.cgroups.members(self.number).is_empty()
    }

    pub fn members(&self) -> Vec<Pid> {
        self.cgroups.members(self.number)
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.cgroups.kills(self.number) > self.kills_before
    }

    /// Returns how many processes there were.
    pub fn signal(&self, signal: Signal) -> usize {
        let members = self.cgroups.members(self.number);
        for pid in &members {
            let _ = kill_process(*pid, signal);
        }
        members.len()
    }

    /// Blocks until every process is gone, or plainly will not go.
    pub fn kill(&self) {
        if !self.cgroups.layout.has_kill_file
            || write(&self.cgroups.directory(self.number), "cgroup.kill", "1").is_err()
        {
            self.kill_groups();
            self.stop();
        }
        keep_trying(|| self.signal(Signal::KILL) == 0);
    }

    /// A process group dies in one step, with no time to fork. Most commands have only one.
    fn kill_groups(&self) {
        let mut killed = HashSet::from([Pid::INIT]);
        for pid in self.cgroups.members(self.number) {
            if let Some(group) = getpgid(Some(pid)).ok().filter(|group| killed.insert(*group)) {
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
    }

    /// Each kill makes room for a fork, so a fork bomb that keeps making groups must be stopped whole first.
    fn stop(&self) {
        let mut stopped = HashSet::new();
        for _ in 0..STOP_ROUNDS {
            let before = stopped.len();
            for pid in self.cgroups.members(self.number).into_iter().filter(|pid| stopped.insert(*pid)) {
                let _ = kill_process(pid, Signal::STOP);
            }
            if stopped.len() == before {
                return;
            }
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.cgroups.trees.lock().released.push_back(self.number);
    }
}

/// gVisor charges a fork to one of the parent's cgroups at random, so its `pids.max` lets most forks
/// through. `RLIMIT_NPROC` holds, except for those with either of two capabilities, which commands
/// therefore never get. The agent keeps its own; threads that it starts from now on pass the rest on.
fn limit_each_user(max_processes: u32) -> rustix::io::Result<()> {
    let limit = Some(max_processes.into());
    setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })?;
    [CapabilitySet::SYS_ADMIN, CapabilitySet::SYS_RESOURCE]
        .into_iter()
        .try_for_each(remove_capability_from_bounding_set)
}

fn mount_at(directory: &str, kind: &str, options: &CStr) -> Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    fs::create_dir_all(directory).about(directory)?;
    mount(kind, directory, kind, flags, options).about(format_args!("mounting {directory}"))
}

fn write(group: &str, file: &str, value: &str) -> Result<()> {
    let path = format!("{group}/{file}");
    let mut control = fs::OpenOptions::new().write(true).open(&path).about(&path)?;
    std::io::Write::write_all(&mut control, value.as_bytes()).about(&path)
}

fn read(group: &str, file: &str) -> String {
    fs::read_to_string(format!("{group}/{file}")).unwrap_or_default()
}
