//! How much memory the host has.

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub total_mib: u64,
    /// What can be used without swapping, reclaimable caches included.
    pub available_mib: u64,
}

pub fn read() -> Memory {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let mib = |key: &str| {
        let kib = text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok());
        kib.unwrap_or(0) / 1024
    };
    Memory { total_mib: mib("MemTotal:"), available_mib: mib("MemAvailable:") }
}
