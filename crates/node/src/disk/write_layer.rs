//! How much of the data disk one running guest's files take.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::Level;
use crate::backend::GuestTraits;

/// How much a guest may write once the room is short, which is enough to run commands and clean up.
const ALLOWANCE_BYTES: u64 = 8 << 20;
const UNSET: u64 = u64::MAX;

pub struct WriteLayer {
    /// Where it may be. A VM's can move while the guest runs.
    places: Vec<PathBuf>,
    runtime_pid: u32,
    traits: &'static GuestTraits,
    /// The file that the guest's writes reach before they reach the data disk, if the backend has one.
    cached_file: OnceLock<Option<PathBuf>>,
    /// Its size when the room ran short.
    bytes_when_short: AtomicU64,
    unflushed_before: AtomicU64,
    is_flushing: Arc<AtomicBool>,
}

impl WriteLayer {
    pub fn of(slot_dir: &Path, runtime_pid: u32, traits: &'static GuestTraits) -> Self {
        Self {
            traits,
            places: traits.write_layer_files.iter().map(|name| slot_dir.join(name)).collect(),
            runtime_pid,
            cached_file: OnceLock::new(),
            bytes_when_short: AtomicU64::new(UNSET),
            unflushed_before: AtomicU64::new(0),
            is_flushing: Arc::default(),
        }
    }

    pub fn bytes(&self) -> u64 {
        allocated(self.place()).max(allocated(self.cached_file()))
    }

    /// What the guest has written that the host has kept no room for. Only a loop device leaves any.
    pub(super) fn unflushed_bytes(&self) -> u64 {
        match allocated(self.cached_file()) {
            0 => 0,
            cached => cached.saturating_sub(allocated(self.place())),
        }
    }

    /// Gets unflushed writes onto the disk before another program can take their room: at once if the room is short,
    /// and otherwise when the guest has stopped writing, so as not to slow it.
    pub(super) fn flush_if_due(&self, level: Level) {
        let unflushed = self.unflushed_bytes();
        let is_quiet = self.unflushed_before.swap(unflushed, Ordering::Relaxed) == unflushed;
        if unflushed > 0 && (is_quiet || level != Level::Ample) {
            self.start_flush();
        }
    }

    pub(super) fn must_wait(&self, level: Level) -> bool {
        if level == Level::Ample {
            self.bytes_when_short.store(UNSET, Ordering::Relaxed);
            return false;
        }
        let bytes = self.bytes();
        let least = self.bytes_when_short.fetch_min(bytes, Ordering::Relaxed);
        level == Level::Exhausted || bytes.saturating_sub(least) > ALLOWANCE_BYTES
    }

    fn start_flush(&self) {
        let Some(path) = self.cached_file().map(Path::to_owned) else { return };
        if !self.is_flushing.swap(true, Ordering::Relaxed) {
            let is_flushing = self.is_flushing.clone();
            tokio::task::spawn_blocking(move || {
                if let Err(error) = File::open(path).and_then(|file| file.sync_data()) {
                    tracing::warn!(%error, "a guest's files were not flushed");
                }
                is_flushing.store(false, Ordering::Relaxed);
            });
        }
    }

    fn place(&self) -> Option<&Path> {
        self.places.iter().map(PathBuf::as_path).find(|path| path.exists())
    }

    fn cached_file(&self) -> Option<&Path> {
        let find = || (self.traits.find_write_cache)(self.place()?, self.runtime_pid);
        self.cached_file.get_or_init(find).as_deref()
    }
}

/// Of a file, or of the files in a directory.
fn allocated(path: Option<&Path>) -> u64 {
    let Some(path) = path else { return 0 };
    match path.read_dir() {
        Ok(entries) => entries.flatten().flat_map(|entry| entry.metadata()).map(|file| file.blocks() * 512).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.blocks() * 512),
    }
}
