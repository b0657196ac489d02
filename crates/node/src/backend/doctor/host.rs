//! The findings that do not depend on the backend.

use std::fs;
use std::path::Path;

use rustix::fs::StatVfsMountFlags;

use super::{Finding, Status};
use crate::backend::vm_disk;
use crate::host::{files, programs};

/// Each program that a server runs, and its Debian package.
const PROGRAMS: [(&str, &str); 2] = [("mkfs.ext4", "e2fsprogs"), ("mmdebstrap", "mmdebstrap")];
/// Less than the default image, its template and one sandbox's disk can take.
const LOW_DISK_GIB: u64 = 16;

pub fn programs() -> Finding {
    let missing = PROGRAMS.into_iter().filter(|(name, package)| programs::find(name, package).is_err());
    let (names, packages): (Vec<_>, Vec<_>) = missing.unzip();
    if names.is_empty() {
        return Finding::new("programs", Status::Ok, PROGRAMS.map(|(name, _)| name).join(", "));
    }
    Finding::new("programs", Status::Broken, format!("not installed: {}", names.join(", ")))
        .with_remedy(format!("sudo apt-get install {}", packages.join(" ")))
}

pub fn data_disk(data_dir: &Path) -> Vec<Finding> {
    let dir = data_dir.ancestors().find(|dir| dir.exists()).unwrap_or(Path::new("."));
    let shown = data_dir.display();
    let free = files::available_bytes(dir) >> 30;
    let options = rustix::fs::statvfs(dir).map_or(StatVfsMountFlags::empty(), |disk| disk.f_flag);
    let remount = |option| format!("sudo mount -o remount,{option} \"$(findmnt -no TARGET -T {})\"", dir.display());
    let disk = |status, detail: &str| Finding::new("data disk", status, format!("{shown} {detail}"));
    let space = if options.contains(StatVfsMountFlags::NOEXEC) {
        disk(Status::Broken, "is mounted noexec, but runtimes start from it").with_remedy(remount("exec"))
    } else if options.contains(StatVfsMountFlags::NODEV) {
        disk(Status::Weak, "is mounted nodev, where Firecracker's jail cannot work").with_remedy(remount("dev"))
    } else if free < LOW_DISK_GIB {
        disk(Status::Weak, &format!("has only {free} GiB free")).with_remedy("free some space, or move --data-dir")
    } else {
        disk(Status::Ok, &format!("has {free} GiB free"))
    };
    let copiers = if vm_disk::has_fuse() { "snapshots" } else { "snapshots, and forks too for want of /dev/fuse," };
    let reflinks = match files::has_reflinks(dir) {
        Ok(true) => Finding::new("reflinks", Status::Ok, "forks share disk blocks"),
        Ok(false) => {
            Finding::new("reflinks", Status::Weak, format!("none in {shown}, so {copiers} copy what is written"))
                .with_remedy(format!("on an empty disk: sudo mkfs.xfs DEVICE && sudo mount DEVICE {shown}"))
        }
        Err(cause) => Finding::new("reflinks", Status::Weak, format!("could not be tried in {shown}: {cause}")),
    };
    vec![space, reflinks]
}

/// Ways in which one tenant could learn about another. `root` holds `/proc` and `/sys`.
pub fn side_channels(root: &Path) -> [Finding; 4] {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let is_set = |path| read(Path::new(path)).trim() == "1";
    let switch = |topic, is_on, risk: &str, remedy| match is_on {
        true => Finding::new(topic, Status::Weak, format!("on, so {risk}")).with_remedy(remedy),
        false => Finding::new(topic, Status::Ok, "off"),
    };
    let flaws = fs::read_dir(root.join("sys/devices/system/cpu/vulnerabilities")).into_iter().flatten().flatten();
    let flaws = flaws.filter(|flaw| fs::read_to_string(flaw.path()).is_ok_and(|state| state.starts_with("Vulnerable")));
    let mut flaws: Vec<_> = flaws.map(|flaw| flaw.file_name().to_string_lossy().into_owned()).collect();
    flaws.sort();
    [
        switch(
            "smt",
            is_set("sys/devices/system/cpu/smt/active"),
            "two sandboxes can share a core and time each other",
            "echo off | sudo tee /sys/devices/system/cpu/smt/control",
        ),
        switch(
            "ksm",
            is_set("sys/kernel/mm/ksm/run"),
            "merged pages can reveal what another process holds",
            "echo 2 | sudo tee /sys/kernel/mm/ksm/run",
        ),
        switch(
            "swap",
            read(Path::new("proc/swaps")).lines().count() > 1,
            "guests' memory can stay on disk after they end",
            "sudo swapoff -a",
        ),
        match flaws.is_empty() {
            true => Finding::new("cpu flaws", Status::Ok, "the kernel reports none as open"),
            false => Finding::new("cpu flaws", Status::Weak, format!("not mitigated: {}", flaws.join(", ")))
                .with_remedy("update the kernel and the CPU's microcode, and boot without mitigations=off"),
        },
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host_with(files: [(&str, &str); 4]) -> [Finding; 4] {
        let root = tempfile::tempdir().unwrap();
        for (path, contents) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        side_channels(root.path())
    }

    #[test]
    fn each_side_channel_is_weak_with_a_remedy_only_when_it_is_open() {
        let cases = [
            ("sys/devices/system/cpu/smt/active", "0\n", "1\n"),
            ("sys/kernel/mm/ksm/run", "2\n", "1\n"),
            ("proc/swaps", "Filename Type\n", "Filename Type\n/swap file\n"),
            ("sys/devices/system/cpu/vulnerabilities/mds", "Mitigation: Clear CPU buffers\n", "Vulnerable\n"),
        ];
        let closed = host_with(cases.map(|(path, closed, _)| (path, closed)));
        assert!(closed.iter().all(|finding| finding.status == Status::Ok), "{closed:?}");
        let open = host_with(cases.map(|(path, _, open)| (path, open)));
        assert!(open.iter().all(|finding| finding.status == Status::Weak && finding.remedy.is_some()), "{open:?}");
    }
}
