//! Finds and kills the processes that hold deleted files of volumes: open, mapped or as their working directory.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// What `/proc` puts after such a file's path.
const DELETED: &str = " (deleted)";
const DEADLINE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Returns how many there were.
pub fn kill(mount_points: &[PathBuf]) -> usize {
    let is_deleted = |path: &String| {
        path.strip_suffix(DELETED).is_some_and(|path| mount_points.iter().any(|top| Path::new(path).starts_with(top)))
    };
    let (mut killed, began) = (HashSet::new(), Instant::now());
    // Again and again, since one may start another before it is killed, and lets go of its files only as it exits.
    while began.elapsed() < DEADLINE {
        let holders: Vec<_> = processes().filter(|pid| held_paths(*pid).iter().any(is_deleted)).collect();
        if holders.is_empty() {
            break;
        }
        // It fails only for one that has exited.
        holders.iter().for_each(|pid| kill_process(*pid, Signal::KILL).unwrap_or_default());
        killed.extend(holders);
        std::thread::sleep(LOOK_EVERY);
    }
    killed.len()
}

/// All but the agent.
fn processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).filter(|pid| !pid.is_init())
}

fn held_paths(pid: Pid) -> Vec<String> {
    let process = PathBuf::from(format!("/proc/{}", pid.as_raw_pid()));
    let open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten().map(|entry| entry.path());
    let links = open.chain([process.join("cwd")]).filter_map(|link| fs::read_link(link).ok());
    let maps = fs::read(process.join("maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let mapped = maps.lines().filter_map(|line| Some(line[line.find('/')?..].to_owned()));
    links.map(|path| path.to_string_lossy().into_owned()).chain(mapped).collect()
}
