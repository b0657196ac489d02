//! Makes a write through a memory map show in a scan, on a kernel that leaves the file's times as they were.
//!
//! Opening a file of the image for writing copies it up, which a scan sees. So only files that the guest has already
//! copied up or made are at risk, and those lie in directories that the last scan read.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, utimensat};
use rustix::io::Errno;

use super::scan::Directory;
use crate::error::{About, Result};

const DOING: &str = "watching for writes";
const BUFFER_BYTES: usize = 16 << 10;

pub struct MappedWrites {
    inotify: OwnedFd,
    /// By watch descriptor.
    directories: HashMap<i32, PathBuf>,
}

impl MappedWrites {
    pub fn new() -> Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).about(DOING)?;
        Ok(Self { inotify, directories: HashMap::new() })
    }

    /// `contents` is a scan of `path`.
    pub fn watch(&mut self, path: &Path, contents: &Directory) -> Result<()> {
        let descriptor = inotify::add_watch(&self.inotify, path, WatchFlags::CLOSE_WRITE).about(path.display())?;
        self.directories.insert(descriptor, path.to_owned());
        for (name, entry) in contents {
            if let Some(contents) = entry.contents.as_ref().filter(|_| !entry.is_from_image) {
                self.watch(&path.join(name), contents)?;
            }
        }
        Ok(())
    }

    /// Gives a new change time to each file that was open for writing since the last call.
    pub fn touch_written(&self) -> Result<()> {
        let (mut buffer, mut written) = ([MaybeUninit::uninit(); BUFFER_BYTES], HashSet::new());
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            let event = match events.next() {
                Err(Errno::AGAIN) => break,
                event => event.about(DOING)?,
            };
            let place = self.directories.get(&event.wd()).zip(event.file_name());
            written.extend(place.map(|(directory, name)| directory.join(OsStr::from_bytes(name.to_bytes()))));
        }
        // No layer holds access times, so this changes nothing else.
        let time = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
        let times = Timestamps { last_access: time(UTIME_NOW), last_modification: time(UTIME_OMIT) };
        for path in written {
            // A scan sees by itself that a file was moved or removed.
            let _ = utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW);
        }
        Ok(())
    }
}
