//! Limits, freezing and killing through control groups, v1 or v2.
//!
//! Groups sit under `sandlot/<server>` at the top of each hierarchy, not under the daemon's own
//! group, so that restarting the daemon's service leaves sandboxes running.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::{Context, Error, Result};

const MOUNT: &str = "/sys/fs/cgroup";
const V1_CONTROLLERS: [&str; 5] = ["cpu", "cpuacct", "memory", "pids", "freezer"];
/// Where a v1 host also has the v2 hierarchy, with no controllers. Only that one counts pressure.
const HYBRID: &str = "unified";
const CPU_PERIOD_MICROS: u64 = 100_000;
/// A process in disk wait can take this long to die.
const REMOVE_DEADLINE: Duration = Duration::from_secs(60);
/// Where a container's own processes are moved. Scripts that run Docker in Docker use the same name.
const CONTAINER_PROCESSES: &str = "init";
/// A process may start another between our listing the processes and moving them.
const MOVE_ATTEMPTS: usize = 100;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub cpus: u32,
    pub memory_bytes: u64,
    /// Host processes and threads.
    pub tasks: u32,
}

/// A guest's share of the CPU when the host has too little for all of its guests.
#[derive(Clone, Copy, Debug)]
pub enum Priority {
    /// In proportion to its size.
    Cpus(u32),
    /// A tenth of one CPU's share, for a guest that nobody waits for.
    Background,
}

/// In a Kubernetes pod, the files that join the top of each v1 hierarchy that we do not use. A pod's end
/// kills whatever is in its group of any hierarchy, and guests are to outlive it.
fn unused_hierarchy_join_files() -> Vec<PathBuf> {
    if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Vec::new();
    }
    let used: Vec<_> = V1_CONTROLLERS.iter().flat_map(|name| Path::new(MOUNT).join(name).canonicalize()).collect();
    let tops = fs::read_dir(MOUNT).into_iter().flatten().flatten().flat_map(|entry| entry.path().canonicalize());
    let join_file =
        |top: PathBuf| ["tasks", "cgroup.procs"].map(|name| top.join(name)).into_iter().find(|file| file.exists());
    tops.filter(|top| !used.contains(top)).filter_map(join_file).collect()
}

/// The groups of one server.
#[derive(Clone, Debug)]
pub struct Cgroups(Cgroup);

impl Cgroups {
    pub fn open(server: &str) -> Result<Self> {
        let unified = Path::new(MOUNT).join("cgroup.controllers").exists();
        let top = Cgroup { unified, name: PathBuf::new() };
        let ours = top.child("sandlot").child(server);
        let make = |group: &Cgroup| group.make().and_then(|()| group.delegate());
        let made = top.delegate_from_top().and_then(|()| make(&top.child("sandlot"))).and_then(|()| make(&ours));
        made.map_err(|cause| {
            Error::Unavailable(format!(
                "cannot use the cpu, memory and pids control groups under {MOUNT} ({cause}); run as root, with \
                 them mounted writable (a container needs --privileged)"
            ))
        })?;
        Ok(Self(ours))
    }

    pub fn create(&self, name: &str, limits: Limits) -> Result<Cgroup> {
        let group = self.get(name);
        group.make().and_then(|()| group.limit(limits)).context("making a control group")?;
        Ok(group)
    }

    /// The group need not exist.
    pub fn get(&self, name: &str) -> Cgroup {
        self.0.child(name)
    }

    pub fn names(&self) -> Vec<String> {
        let entries = self.0.dirs().into_iter().filter_map(|dir| fs::read_dir(dir).ok()).flatten().flatten();
        let mut names: Vec<_> = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        names.sort();
        names.dedup();
        names
    }

    /// The memory controller's directories of this server's group and of those above it, whose limits bind its guests.
    /// In a container, the topmost is the container's own group.
    pub fn memory_dirs(&self) -> Vec<PathBuf> {
        self.0
            .name
            .ancestors()
            .map(|name| Cgroup { unified: self.0.unified, name: name.to_owned() }.dir("memory"))
            .collect()
    }

    /// The kernel refuses while a sandbox's group is inside, which is what we want.
    pub fn remove_if_empty(&self) {
        for dir in self.0.all_dirs() {
            let _ = fs::remove_dir(dir);
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cgroup {
    unified: bool,
    name: PathBuf,
}

impl Cgroup {
    fn child(&self, name: &str) -> Self {
        Self { unified: self.unified, name: self.name.join(name) }
    }

    fn dir(&self, controller: &str) -> PathBuf {
        Path::new(MOUNT).join(if self.unified { "" } else { controller }).join(&self.name)
    }

    /// Controllers that share a v1 hierarchy give the same directory twice, which is harmless.
    fn dirs(&self) -> Vec<PathBuf> {
        if self.unified { vec![self.dir("")] } else { V1_CONTROLLERS.iter().map(|name| self.dir(name)).collect() }
    }

    /// [`Self::dirs`], and the one that only counts pressure.
    fn all_dirs(&self) -> Vec<PathBuf> {
        let is_hybrid = !self.unified && Path::new(MOUNT).join(HYBRID).join("cpu.pressure").exists();
        self.dirs().into_iter().chain(is_hybrid.then(|| self.dir(HYBRID))).collect()
    }

    fn make(&self) -> io::Result<()> {
        self.all_dirs().iter().try_for_each(|dir| match fs::create_dir(dir) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        })
    }

    fn delegate(&self) -> io::Result<()> {
        if self.unified { self.write("", "cgroup.subtree_control", "+cpu +memory +pids") } else { Ok(()) }
    }

    /// Under v2, only the host's real top may both hold processes and give controllers to its children.
    /// A container's top is an ordinary group, so its processes move to a child first. They stay under
    /// the container's limits, and `docker exec` follows them there.
    fn delegate_from_top(&self) -> io::Result<()> {
        for _ in 0..MOVE_ATTEMPTS {
            match self.delegate() {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
                result => return result,
            }
            let child = self.child(CONTAINER_PROCESSES);
            child.make()?;
            for pid in self.processes() {
                // It may have ended since it was listed.
                let _ = child.write("", "cgroup.procs", pid.as_raw_pid());
            }
        }
        self.delegate()
    }

    fn write(&self, controller: &str, file: &str, value: impl ToString) -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).open(self.dir(controller).join(file))?;
        io::Write::write_all(&mut file, value.to_string().as_bytes())
    }

    fn read(&self, controller: &str, file: &str) -> String {
        fs::read_to_string(self.dir(controller).join(file)).unwrap_or_default()
    }

    fn counter(&self, controller: &str, file: &str, key: &str) -> u64 {
        let text = self.read(controller, file);
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
    }

    fn limit(&self, limits: Limits) -> io::Result<()> {
        let quota = u64::from(limits.cpus) * CPU_PERIOD_MICROS;
        self.write("pids", "pids.max", limits.tasks)?;
        // The swap files are absent where swap is not accounted.
        if self.unified {
            self.write("cpu", "cpu.max", format!("{quota} {CPU_PERIOD_MICROS}"))?;
            self.write("memory", "memory.max", limits.memory_bytes)?;
            let _ = self.write("memory", "memory.swap.max", 0);
            self.write("memory", "memory.oom.group", 1)
        } else {
            self.write("cpu", "cpu.cfs_quota_us", quota)?;
            self.write("memory", "memory.limit_in_bytes", limits.memory_bytes)?;
            let _ = self.write("memory", "memory.memsw.limit_in_bytes", limits.memory_bytes);
            Ok(())
        }
    }

    /// After a failure the group keeps the share that it had.
    pub fn set_priority(&self, priority: Priority) {
        let (file, one_cpu, most) =
            if self.unified { ("cpu.weight", 100, 10_000) } else { ("cpu.shares", 1024, 262_144) };
        let weight = match priority {
            Priority::Cpus(cpus) => cpus.saturating_mul(one_cpu).min(most),
            Priority::Background => one_cpu / 10,
        };
        if let Err(error) = self.write("cpu", file, weight) {
            tracing::warn!(%error, "could not set a guest's share of the CPU");
        }
    }

    /// Files that move a single-threaded process in when it writes `0` to each. On v1 these are the
    /// per-thread files, which spare it a wait on a lock that every fork on the host takes.
    pub fn join_files(&self) -> Result<Vec<File>> {
        let name = if self.unified { "cgroup.procs" } else { "tasks" };
        let files = self.dirs().into_iter().map(|dir| dir.join(name)).chain(if self.unified {
            Vec::new()
        } else {
            unused_hierarchy_join_files()
        });
        files
            .map(|file| OpenOptions::new().write(true).open(file))
            .collect::<io::Result<_>>()
            .context("opening a control group")
    }

    pub fn processes(&self) -> Vec<Pid> {
        let text = self.read("pids", "cgroup.procs");
        text.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)).collect()
    }

    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        if self.unified {
            self.write("freezer", "cgroup.freeze", u8::from(frozen))
        } else {
            self.write("freezer", "freezer.state", if frozen { "FROZEN" } else { "THAWED" })
        }
        .context("freezing or thawing a control group")
    }

    pub fn cpu_time(&self) -> Duration {
        if self.unified {
            Duration::from_micros(self.counter("cpu", "cpu.stat", "usage_usec"))
        } else {
            Duration::from_nanos(self.read("cpuacct", "cpuacct.usage").trim().parse().unwrap_or(0))
        }
    }

    /// How long all of the group's threads on a CPU were ready and none of them ran. `None` if the kernel does not count it.
    pub fn cpu_pressure(&self) -> Option<Duration> {
        let text = self.read(HYBRID, "cpu.pressure");
        let (_, micros) = text.lines().find(|line| line.starts_with("full "))?.rsplit_once("total=")?;
        micros.parse().ok().map(Duration::from_micros)
    }

    /// How long the group was stopped for having used its own share of the CPU.
    pub fn throttled_time(&self) -> Duration {
        if self.unified {
            Duration::from_micros(self.counter("cpu", "cpu.stat", "throttled_usec"))
        } else {
            Duration::from_nanos(self.counter("cpu", "cpu.stat", "throttled_time"))
        }
    }

    /// On a v1 host, moves the processes to where their pressure is counted. That stalls every fork on the host for
    /// some milliseconds, which is why a start does not do it. It blocks.
    pub fn count_pressure(&self) {
        if self.unified {
            return;
        }
        // Twice, for a process that was started during the first round. After that its parent has moved.
        for pid in (0..2).flat_map(|_| self.processes()) {
            let _ = self.write(HYBRID, "cgroup.procs", pid.as_raw_pid());
        }
    }

    /// Memory that no file is behind.
    pub fn private_memory_bytes(&self) -> u64 {
        let anonymous = if self.unified { "anon" } else { "rss" };
        [anonymous, "shmem"].iter().map(|kind| self.counter("memory", "memory.stat", kind)).sum()
    }

    /// Tells this group's own limit from the host's, as the cause of a kill.
    pub fn reached_memory_limit(&self) -> bool {
        if self.unified {
            return self.counter("memory", "memory.events", "oom") > 0;
        }
        // v1 counts only how often the limit was met, which the page cache may also have done.
        let count = |file| self.read("memory", file).trim().parse::<u64>().unwrap_or(0);
        count("memory.max_usage_in_bytes") >= count("memory.limit_in_bytes")
            || count("memory.failcnt") + count("memory.memsw.failcnt") > 0
    }

    /// Whether the kernel killed a process here for want of memory, the group's or the host's.
    pub fn ran_out_of_memory(&self) -> bool {
        self.counter("memory", if self.unified { "memory.events" } else { "memory.oom_control" }, "oom_kill") > 0
    }

    /// Kills every process inside and removes the group. It blocks until they are gone. An absent group is no error.
    pub fn remove(&self) -> Result<()> {
        let deadline = Instant::now() + REMOVE_DEADLINE;
        let mut pause = Duration::from_millis(1);
        loop {
            if !self.unified || self.write("", "cgroup.kill", 1).is_err() {
                self.kill_each();
            }
            let removed = self.all_dirs().iter().try_for_each(|dir| match fs::remove_dir(dir) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                result => result,
            });
            if removed.is_ok() || Instant::now() > deadline {
                return removed.context("removing a control group");
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(20));
        }
    }

    fn kill_each(&self) {
        // Frozen, no process can exit and pass its id to a stranger between the list and the kill.
        let _ = self.set_frozen(true);
        for pid in self.processes() {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        let _ = self.set_frozen(false);
    }
}
