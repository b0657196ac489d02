//! How much memory there is for guests: the host's, or less where a cgroup above them has a limit, as in a container.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    pub total_mib: u64,
    /// What can be used without swapping, reclaimable caches included.
    pub available_mib: u64,
}

/// The files of a cgroup's limit and usage, and the prefix of the figures in its `memory.stat` that include the groups
/// below it. Cgroup v2's come first, then v1's.
const CGROUP_FILES: [(&str, &str, &str); 2] =
    [("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")];

/// `cgroups` are the memory controller's directories of the groups that hold the guests.
pub fn read(cgroups: &[PathBuf]) -> Memory {
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let mib = |key| figure(&meminfo, key) / 1024;
    let host = Memory { total_mib: mib("MemTotal:"), available_mib: mib("MemAvailable:") };
    cgroups.iter().fold(host, |memory, cgroup| memory.within(cgroup))
}

/// A host that can still swap is not out of memory, however little is available.
pub fn has_free_swap() -> bool {
    figure(&fs::read_to_string("/proc/meminfo").unwrap_or_default(), "SwapFree:") >= 1024
}

impl Memory {
    fn within(self, cgroup: &Path) -> Self {
        let text = |file| fs::read_to_string(cgroup.join(file)).unwrap_or_default();
        let bytes = |file| text(file).trim().parse::<u64>().ok();
        for (limit, usage, prefix) in CGROUP_FILES {
            // With no limit, v2 says `max` and v1 gives a number far above any host's memory.
            let Some(limit) = bytes(limit).filter(|limit| *limit < 1 << 62) else { continue };
            let stat = text("memory.stat");
            let cache = ["active_file", "inactive_file"].map(|kind| figure(&stat, &format!("{prefix}{kind} ")));
            let used = bytes(usage).unwrap_or(0).saturating_sub(cache.iter().sum());
            return Self {
                total_mib: self.total_mib.min(limit >> 20),
                available_mib: self.available_mib.min(limit.saturating_sub(used) >> 20),
            };
        }
        self
    }
}

/// The number on the line that starts with `key`, or 0.
fn figure(text: &str, key: &str) -> u64 {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: Memory = Memory { total_mib: 64, available_mib: 32 };

    fn within(files: &[(&str, &str)]) -> Memory {
        let cgroup = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(cgroup.path().join(name), text).unwrap());
        HOST.within(cgroup.path())
    }

    #[test]
    fn a_cgroups_limit_bounds_the_memory_and_its_file_cache_counts_as_available() {
        let v2 = [
            ("memory.max", "8388608\n"),
            ("memory.current", "7340032\n"),
            ("memory.stat", "inactive_file 2097152\nactive_file 1048576\n"),
        ];
        let v1 = [
            ("memory.limit_in_bytes", "8388608\n"),
            ("memory.usage_in_bytes", "7340032\n"),
            ("memory.stat", "active_file 0\ntotal_inactive_file 2097152\ntotal_active_file 1048576\n"),
        ];
        assert_eq!([within(&v2), within(&v1)], [Memory { total_mib: 8, available_mib: 4 }; 2]);
    }

    #[test]
    fn a_cgroup_with_no_limit_or_a_large_one_leaves_the_hosts_figures() {
        for file in [
            ("memory.max", "max\n"),
            ("memory.max", "1073741824\n"),
            ("memory.limit_in_bytes", "9223372036854771712\n"),
        ] {
            assert_eq!(within(&[file]), HOST);
        }
    }
}
