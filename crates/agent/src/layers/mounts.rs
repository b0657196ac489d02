//! The mounts of a build step. Their files lie below `/.sandlot`, which is in no layer.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, mount_remount, unmount};
use sandlot_protocol::layers::{MOUNT_ENTRY, Mount, MountKind};

use crate::error::{About, Result};

const DIRECTORY: &str = "/.sandlot/mounts";

#[derive(Default)]
pub struct Mounts {
    /// Oldest first.
    to_undo: Vec<Action>,
}

enum Action {
    MadeDirectory(PathBuf),
    MadeFile(PathBuf),
    Mounted(PathBuf),
}

pub fn directory_of(index: usize) -> PathBuf {
    Path::new(DIRECTORY).join(index.to_string())
}

pub fn fill(index: usize, archive: impl Read) -> Result<()> {
    let directory = directory_of(index);
    DirBuilder::new().recursive(true).mode(0o700).create(&directory).about(DIRECTORY)?;
    let mut archive = tar::Archive::new(archive);
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(true);
    // The outer error names the file, and only the innermost says why.
    archive.unpack(&directory).map_err(with_root_cause).about("the files of a mount")
}

fn with_root_cause(error: io::Error) -> io::Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    io::Error::new(error.kind(), causes.last().map(ToString::to_string).unwrap_or_default())
}

/// Where anything is mounted, by whomever.
pub fn mount_points() -> Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mounts").about("/proc/self/mounts")?;
    let unescape = |path: &str| path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n");
    let point = |line: &str| Some(unescape(line.split(' ').nth(1)?).replace(r"\134", r"\").into());
    Ok(String::from_utf8_lossy(&table).lines().filter_map(point).collect())
}

impl Mounts {
    pub fn mount_all(&mut self, mounts: &[Mount]) -> Result<()> {
        if !self.to_undo.is_empty() {
            return Ok(());
        }
        for (index, wanted) in mounts.iter().enumerate() {
            self.mount(index, wanted).about(format!("mounting {}", wanted.target))?;
        }
        // Only now, because one mount may need a mount point made inside another.
        for Mount { target, .. } in mounts.iter().filter(|wanted| wanted.read_only) {
            mount_remount(target, MountFlags::BIND | MountFlags::RDONLY, "").about(format!("mounting {target}"))?;
        }
        Ok(())
    }

    fn mount(&mut self, index: usize, wanted: &Mount) -> io::Result<()> {
        let source = directory_of(index).join(MOUNT_ENTRY);
        let target = self.mount_point(wanted.target.as_ref(), source.is_file())?;
        match wanted.kind {
            MountKind::Files => mount_bind(&source, &target)?,
            MountKind::Tmpfs { bytes } => {
                let size = bytes.map(|bytes| format!(",size={bytes}")).unwrap_or_default();
                let options = CString::new(format!("mode=1777{size}"))?;
                mount("tmpfs", &target, "tmpfs", MountFlags::NOSUID, options.as_c_str())?;
            }
        }
        self.to_undo.push(Action::Mounted(target));
        Ok(())
    }

    /// Makes what is missing of `target`, and returns its path with no link in it.
    fn mount_point(&mut self, target: &Path, is_file: bool) -> io::Result<PathBuf> {
        let missing: Vec<_> = target.ancestors().take_while(|path| !path.exists()).collect();
        for path in missing.into_iter().rev() {
            self.to_undo.push(if is_file && path == target {
                File::create_new(path).map(|_| Action::MadeFile(path.to_owned()))?
            } else {
                fs::create_dir(path).map(|()| Action::MadeDirectory(path.to_owned()))?
            });
        }
        target.canonicalize()
    }

    pub fn unmount_all(&mut self) -> Result<()> {
        while let Some(action) = self.to_undo.last() {
            match action {
                // This must not fail unseen, or the mount's files would end up in the layer.
                Action::Mounted(path) => {
                    unmount(path, UnmountFlags::DETACH).about(format!("unmounting {}", path.display()))?;
                }
                // These fail where the step put files of its own beside the mount, or inside a read-only one.
                Action::MadeDirectory(path) => _ = fs::remove_dir(path),
                Action::MadeFile(path) => _ = fs::remove_file(path),
            }
            self.to_undo.pop();
        }
        match fs::remove_dir_all(DIRECTORY) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.about(DIRECTORY),
        }
    }
}
