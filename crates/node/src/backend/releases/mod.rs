//! Official releases of the runtimes, each pinned to one version and checksum.
//!
//! A download is checked before anything is unpacked and is published by renaming its directory, so
//! the cache holds a whole, verified release or nothing.

mod archive;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandlot_image::Progress;
use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};

use self::archive::{Archive, Compression};
use super::vm::Series;
use crate::host::blocking;
use crate::{Context, Error, Result};

/// Short, so that a host with no route out starts without much delay.
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
const SILENCE_DEADLINE: Duration = Duration::from_secs(30);
const MAX_BYTES: u64 = 512 << 20;

#[derive(Clone, Copy)]
pub struct Release<'a> {
    /// Also its directory in the cache.
    pub name: &'a str,
    pub url: &'a str,
    /// SHA-256 or SHA-512, whichever its makers publish.
    checksum: &'a str,
    archive: Archive,
}

pub const FIRECRACKER_SERIES: Series = (1, 16);
pub const FIRECRACKER: Release = Release {
    name: "firecracker-v1.16.1",
    url: "https://github.com/firecracker-microvm/firecracker/releases/download/v1.16.1/firecracker-v1.16.1-x86_64.tgz",
    checksum: "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6",
    archive: Archive {
        compression: Compression::Gzip,
        programs: &[
            ("firecracker", "release-v1.16.1-x86_64/firecracker-v1.16.1-x86_64"),
            ("jailer", "release-v1.16.1-x86_64/jailer-v1.16.1-x86_64"),
        ],
    },
};

pub const GVISOR_DATE: u32 = 20260817;
pub const GVISOR: Release = Release {
    name: "gvisor-20260817",
    url: "https://storage.googleapis.com/gvisor/releases/release/20260817.0/x86_64/gvisor.tar.bz2",
    checksum: "bd8271a7742f90e53373b2a8613f37f3ae2c765ff5e2e611a75a47167a323cab\
               7519b149c50273307743491713525a14ad1b3e398651c93b16f3e248dfeff3dd",
    archive: Archive {
        compression: Compression::Bzip2,
        programs: &[
            ("runsc", "runsc"),
            ("gvisor-bin/checkpointgofer", "gvisor-bin/checkpointgofer"),
            ("gvisor-bin/gvisor-sentry-prewarmer", "gvisor-bin/gvisor-sentry-prewarmer"),
            ("gvisor-bin/gvisor_sentry", "gvisor-bin/gvisor_sentry"),
            ("gvisor-bin/runsc-metric-server", "gvisor-bin/runsc-metric-server"),
        ],
    },
};

pub const PINNED: [Release; 2] = [GVISOR, FIRECRACKER];

/// Puts a file that was downloaded elsewhere into the cache, if it is one of `releases`. Returns its directory there.
pub async fn import(releases: &[Release<'_>], file: &Path, cache_dir: &Path) -> Result<PathBuf> {
    // A private copy, so that the bytes that are unpacked are the ones that were checked.
    let mut copy = scratch_file(cache_dir)?;
    File::open(file)
        .and_then(|file| io::copy(&mut file.take(MAX_BYTES), &mut copy))
        .context(format!("reading {}", file.display()))?;
    for release in releases {
        if release.checksum_of(&mut copy).context("computing a checksum")? == release.checksum {
            let _lock = release.lock(cache_dir).await?;
            return release.unpack(copy, cache_dir).await;
        }
    }
    let urls: String = releases.iter().map(|release| format!("\n  {}", release.url)).collect();
    Err(Error::Unavailable(format!(
        "{} does not have the checksum of a pinned release. Give one of these files, whole and still packed:{urls}",
        file.display()
    )))
}

impl Release<'_> {
    fn dir(&self, cache_dir: &Path) -> PathBuf {
        cache_dir.join("runtimes").join(self.name)
    }

    /// The directory of its programs, if it has been downloaded or imported.
    pub fn cached(&self, cache_dir: &Path) -> Option<PathBuf> {
        Some(self.dir(cache_dir)).filter(|dir| dir.is_dir())
    }

    /// Returns the directory of its programs.
    pub async fn download(&self, cache_dir: &Path, progress: &Progress) -> Result<PathBuf> {
        let _lock = self.lock(cache_dir).await?;
        if let Some(dir) = self.cached(cache_dir) {
            return Ok(dir);
        }
        progress.say(format!("Downloading {}", self.name));
        let mut download = scratch_file(cache_dir)?;
        self.receive(&mut download).await.map_err(|cause| {
            Error::Unavailable(format!("{} could not be downloaded from {}: {cause}", self.name, self.url))
        })?;
        self.unpack(download, cache_dir).await
    }

    async fn lock(&self, cache_dir: &Path) -> Result<File> {
        lock(self.dir(cache_dir).with_added_extension("lock")).await
    }

    async fn receive(&self, into: &mut File) -> Result<(), String> {
        let client = reqwest::Client::builder().connect_timeout(CONNECT_DEADLINE).read_timeout(SILENCE_DEADLINE);
        let reply = client.build().map_err(innermost)?.get(self.url).send().await;
        let mut reply = reply.and_then(reqwest::Response::error_for_status).map_err(innermost)?;
        let mut received = 0;
        let cut_off = |error| format!("the transfer broke off ({})", innermost(error));
        while let Some(chunk) = reply.chunk().await.map_err(cut_off)? {
            received += chunk.len() as u64;
            if received > MAX_BYTES {
                return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
            }
            into.write_all(&chunk).map_err(|error| error.to_string())?;
        }
        let found = self.checksum_of(into).map_err(|error| error.to_string())?;
        if found != self.checksum {
            return Err(format!("its checksum is {found}, not the pinned {}", self.checksum));
        }
        Ok(())
    }

    fn checksum_of(&self, file: &mut File) -> io::Result<String> {
        const SHA256_DIGITS: usize = 64;
        let mut hash: Box<dyn DynDigest> =
            if self.checksum.len() == SHA256_DIGITS { Box::<Sha256>::default() } else { Box::<Sha512>::default() };
        let mut buffer = vec![0; 1 << 20];
        file.rewind()?;
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
        }
        Ok(hex::encode(hash.finalize()))
    }

    /// The caller has checked the file and holds the lock.
    async fn unpack(&self, file: File, cache_dir: &Path) -> Result<PathBuf> {
        let (archive, dir) = (self.archive, self.dir(cache_dir));
        if dir.is_dir() {
            return Ok(dir);
        }
        blocking(move || archive.unpack(file, &dir).map(|()| dir).context("unpacking a runtime")).await
    }
}

fn scratch_file(cache_dir: &Path) -> Result<File> {
    let made = fs::create_dir_all(cache_dir).and_then(|()| tempfile::tempfile_in(cache_dir));
    made.context(format!("making a file in {}", cache_dir.display()))
}

/// The outer layers of an HTTP error say only that a request failed.
fn innermost(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// Keeps other servers that share the cache waiting until the file is dropped.
pub async fn lock(path: PathBuf) -> Result<File> {
    blocking(move || {
        let open = || {
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            let file = File::create(&path)?;
            file.lock().map(|()| file)
        };
        open().context(format!("locking {}", path.display()))
    })
    .await
}
