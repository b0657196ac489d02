//! Keeps a full data disk from costing a guest its files, or the database its room.
//!
//! A guest's disk is a sparse file, and some runtimes lose what the guest has written if the host
//! then has no room for it. So guests are held, standing still, before that can happen:
//!
//! | Room | Guests |
//! |---|---|
//! | Below the operator's reserve | One that goes on writing is held. The others can read, and delete files |
//! | Nearly none | All are held |
//!
//! Another program can fill the disk in an instant. For that case a file of ballast keeps room for
//! the writes that are under way, and is given up when the room runs short.

mod write_layer;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use tokio::time::{Instant, sleep};

pub use self::write_layer::WriteLayer;
use crate::host::{blocking, files};
use crate::machine::Machine;
use crate::{Context, Error, Result};

/// The ballast's size, beyond what guests have written that has not reached the disk yet.
const BALLAST_BYTES: u64 = 64 << 20;
/// With less room than this, every guest is held.
const FLOOR_BYTES: u64 = 32 << 20;
/// More than guests can write in a second. It decides how soon the next look is due.
const FILL_BYTES_PER_SECOND: f64 = 2e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How often the disk alone is looked at between full looks, which also measure the guests.
const GLANCE_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Ample,
    Low,
    Exhausted,
}

pub struct DataDisk {
    dir: PathBuf,
    reserve_bytes: u64,
    /// It has no name, so that it goes with the daemon and no backup copies it.
    ballast: File,
    /// What guests had written, at the last look, that was only in the host's memory.
    unflushed_bytes: AtomicU64,
    was_ample: AtomicBool,
    last_short: Mutex<Option<Instant>>,
}

impl DataDisk {
    pub fn open(dir: &Path, reserve_mib: u64) -> Result<Self> {
        Ok(Self {
            dir: dir.to_owned(),
            reserve_bytes: reserve_mib.saturating_mul(1 << 20).saturating_add(BALLAST_BYTES),
            ballast: tempfile::tempfile_in(dir).context("making a file on the data disk")?,
            unflushed_bytes: AtomicU64::new(0),
            was_ample: AtomicBool::new(true),
            last_short: Mutex::default(),
        })
    }

    /// The room beyond the reserve.
    pub fn available_bytes(&self) -> u64 {
        self.room().saturating_sub(self.reserve_bytes)
    }

    pub fn fits_in_reserve(&self, bytes: u64) -> bool {
        self.room().saturating_sub(FLOOR_BYTES) > bytes
    }

    /// Also gives up the ballast if the room is short, so ask before a guest is told to write.
    pub fn level(&self) -> Level {
        let level = match self.room() {
            ..FLOOR_BYTES => Level::Exhausted,
            room if room <= self.reserve_bytes => Level::Low,
            _ => Level::Ample,
        };
        if level != Level::Ample {
            *self.last_short.lock() = Some(Instant::now());
            self.resize_ballast(0);
        }
        level
    }

    /// Reports a failure of `start` as a full disk, if the room was seen to be short while it ran.
    /// A runtime that meets a full disk often dies without a word, and its files are gone before anyone looks.
    pub async fn blame_if_full<T>(&self, start: impl Future<Output = Result<T>>) -> Result<T> {
        let began = Instant::now();
        start.await.map_err(|error| {
            let was_short = self.level() != Level::Ample || self.last_short.lock().is_some_and(|at| at >= began);
            let names_its_cause =
                matches!(error, Error::Missing(_) | Error::Unavailable(_) | Error::AtCapacity(_) | Error::DiskFull);
            if names_its_cause || !was_short {
                return error;
            }
            tracing::warn!(%error, "a guest failed while the data disk was full");
            Error::DiskFull
        })
    }

    /// Holds and releases the `guests` that run, for as long as it is polled.
    pub async fn guard(self: Arc<Self>, guests: impl Fn() -> Vec<Arc<Machine>>) {
        loop {
            let (disk, guests) = (self.clone(), guests());
            let level = blocking(move || Ok(disk.look(&guests))).await.unwrap_or(Level::Low);
            let looked = Instant::now();
            loop {
                sleep(self.pause().min(GLANCE_EVERY)).await;
                // Another program may have taken most of the room since the look, which brings the next one forward.
                if looked.elapsed() >= self.pause() || self.level() != level {
                    break;
                }
            }
        }
    }

    /// How long guests can be left unmeasured. A glance does not see what they have written to the host's cache.
    fn pause(&self) -> Duration {
        let until_low = Duration::from_secs_f64(self.available_bytes() as f64 / FILL_BYTES_PER_SECOND);
        until_low.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    fn look(&self, guests: &[Arc<Machine>]) -> Level {
        let unflushed = guests.iter().map(|guest| guest.write_layer.unflushed_bytes()).sum();
        self.unflushed_bytes.store(unflushed, Ordering::Relaxed);
        let level = self.level();
        let is_ample = level == Level::Ample;
        match (self.was_ample.swap(is_ample, Ordering::Relaxed), is_ample) {
            (true, false) => tracing::warn!("the data disk is full; sandboxes that write must wait for room"),
            (false, true) => tracing::info!("the data disk has room again"),
            _ => {}
        }
        if is_ample {
            self.resize_ballast(BALLAST_BYTES + unflushed);
        }
        for guest in guests {
            guest.write_layer.flush_if_due(level);
            let must_wait = guest.write_layer.must_wait(level);
            guest.held.send_if_modified(|held| std::mem::replace(held, must_wait) != must_wait);
        }
        level
    }

    /// What would be free once all that guests have written was on the disk, with no ballast.
    fn room(&self) -> u64 {
        (files::available_bytes(&self.dir) + self.ballast_bytes())
            .saturating_sub(self.unflushed_bytes.load(Ordering::Relaxed))
    }

    fn ballast_bytes(&self) -> u64 {
        self.ballast.metadata().map_or(0, |file| file.len().min(file.blocks() * 512))
    }

    fn resize_ballast(&self, bytes: u64) {
        // A failure only loses the protection against a disk that fills at once, and the next look tries again.
        let _ = match self.ballast_bytes() {
            now if now < bytes => fallocate(&self.ballast, FallocateFlags::empty(), 0, bytes).map_err(Into::into),
            now if now > bytes => self.ballast.set_len(bytes),
            _ => Ok(()),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_start_that_met_a_shortage_is_told_that_the_disk_is_full() {
        let dir = tempfile::tempdir().unwrap();
        let disk = DataDisk::open(dir.path(), 0).unwrap();
        let silent_death = || Err::<(), _>(Error::host("starting", "exit status 128"));
        let brief_shortage = || {
            disk.unflushed_bytes.store(u64::MAX, Ordering::Relaxed);
            assert_eq!(disk.level(), Level::Exhausted);
            disk.unflushed_bytes.store(0, Ordering::Relaxed);
        };

        let during = disk.blame_if_full(async {
            brief_shortage();
            silent_death()
        });
        assert!(matches!(during.await, Err(Error::DiskFull)));

        let missing = disk.blame_if_full(async {
            brief_shortage();
            Err::<(), _>(Error::Missing("the volume".to_owned()))
        });
        assert!(matches!(missing.await, Err(Error::Missing(_))));

        sleep(Duration::from_millis(1)).await;
        assert!(matches!(disk.blame_if_full(async { silent_death() }).await, Err(Error::Host { .. })));
    }
}
