//! Official releases of the runtimes, each pinned to one version and checksum.
//!
//! A download is checked before anything is unpacked and is published by renaming its folder, so
//! the cache holds a whole, verified release or nothing.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandlot_image::Progress;
use sha2::{Digest, Sha256};

use super::vm::Series;
use crate::host::{blocking, files};
use crate::{Context, Error, Result};

/// Short, so that a host with no route out starts without much delay.
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
const SILENCE_DEADLINE: Duration = Duration::from_secs(30);
const MAX_BYTES: u64 = 512 << 20;

#[derive(Clone, Copy)]
pub struct Release<'a> {
    /// Also its folder in the cache.
    pub name: &'a str,
    url: &'a str,
    sha256: &'a str,
    contents: Contents,
}

#[derive(Clone, Copy)]
enum Contents {
    Program(&'static str),
    /// A tar.gz: each program's name, and its path inside.
    Archive(&'static [(&'static str, &'static str)]),
}

pub const FIRECRACKER_SERIES: Series = (1, 16);
pub const FIRECRACKER: Release = Release {
    name: "firecracker-v1.16.1",
    url: "https://github.com/firecracker-microvm/firecracker/releases/download/v1.16.1/firecracker-v1.16.1-x86_64.tgz",
    sha256: "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6",
    contents: Contents::Archive(&[
        ("firecracker", "release-v1.16.1-x86_64/firecracker-v1.16.1-x86_64"),
        ("jailer", "release-v1.16.1-x86_64/jailer-v1.16.1-x86_64"),
    ]),
};

pub const GVISOR_DATE: u32 = 20260622;
/// From before July 2026, when releases became several files; a snapshot keeps just the one.
pub const GVISOR: Release = Release {
    name: "gvisor-20260622",
    url: "https://storage.googleapis.com/gvisor/releases/release/20260622/x86_64/runsc",
    sha256: "f18a948bf9c8bbb54eb998549a3a8d719a1c7de2efbe8fdd2ff0ee5fecd06f19",
    contents: Contents::Program("runsc"),
};

impl Release<'_> {
    fn dir(&self, cache_dir: &Path) -> PathBuf {
        cache_dir.join("runtimes").join(self.name)
    }

    /// The folder of its programs, if it has been downloaded.
    pub fn cached(&self, cache_dir: &Path) -> Option<PathBuf> {
        Some(self.dir(cache_dir)).filter(|dir| dir.is_dir())
    }

    /// Returns the folder of its programs.
    pub async fn download(&self, cache_dir: &Path, progress: &Progress) -> Result<PathBuf> {
        let dir = self.dir(cache_dir);
        let _lock = lock(dir.with_added_extension("lock")).await?;
        if dir.is_dir() {
            return Ok(dir);
        }
        progress.say(format!("Downloading {}", self.name));
        let mut download = tempfile::tempfile_in(cache_dir).context("making a file in the cache")?;
        self.receive(&mut download).await.map_err(|cause| {
            Error::Unavailable(format!("{} could not be downloaded from {}: {cause}", self.name, self.url))
        })?;
        let contents = self.contents;
        blocking(move || publish(download, contents, &dir).map(|()| dir).context("unpacking a runtime")).await
    }

    async fn receive(&self, into: &mut File) -> Result<(), String> {
        let client = reqwest::Client::builder().connect_timeout(CONNECT_DEADLINE).read_timeout(SILENCE_DEADLINE);
        let reply = client.build().map_err(innermost)?.get(self.url).send().await;
        let mut reply = reply.and_then(reqwest::Response::error_for_status).map_err(innermost)?;
        let (mut hash, mut received) = (Sha256::new(), 0);
        let cut_off = |error| format!("the transfer broke off ({})", innermost(error));
        while let Some(chunk) = reply.chunk().await.map_err(cut_off)? {
            received += chunk.len() as u64;
            if received > MAX_BYTES {
                return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
            }
            hash.update(&chunk);
            into.write_all(&chunk).map_err(|error| error.to_string())?;
        }
        let found = hex::encode(hash.finalize());
        if found != self.sha256 {
            return Err(format!("its SHA-256 checksum is {found}, not the pinned {}", self.sha256));
        }
        Ok(())
    }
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

fn publish(mut download: File, contents: Contents, dir: &Path) -> io::Result<()> {
    let draft = dir.with_added_extension("draft");
    files::remove_folder(&draft)?;
    fs::create_dir(&draft)?;
    let install = |name: &str, source: &mut dyn io::Read| {
        let mut program = File::create(draft.join(name))?;
        io::copy(source, &mut program)?;
        program.set_permissions(Permissions::from_mode(0o755))
    };
    io::Seek::rewind(&mut download)?;
    match contents {
        Contents::Program(name) => install(name, &mut download)?,
        Contents::Archive(programs) => {
            for entry in tar::Archive::new(flate2::read::GzDecoder::new(download)).entries()? {
                let mut entry = entry?;
                let path = entry.path()?.into_owned();
                if let Some((name, _)) = programs.iter().find(|(_, inside)| path.ends_with(inside)) {
                    install(name, &mut entry)?;
                }
            }
            if let Some((_, inside)) = programs.iter().find(|(name, _)| !draft.join(name).exists()) {
                return Err(io::Error::other(format!("the archive lacks {inside}")));
            }
        }
    }
    files::sync_folder(&draft)?;
    fs::rename(draft, dir)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    /// `reqwest` wants one even for plain HTTP; the binary installs it at start.
    #[expect(deprecated, reason = "ring is the only provider that is built in")]
    fn install_tls_provider() {
        let _ = rustls::crypto::ring::default_provider().install_default();
    }

    /// Answers one request with the first `sent` bytes of `body`, and then is gone.
    async fn serve_once(body: &[u8], sent: usize) -> String {
        install_tls_provider();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/release", listener.local_addr().unwrap());
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
        let reply = [head.as_bytes(), &body[..sent]].concat();
        tokio::spawn(async move {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            lines.get_mut().write_all(&reply).await.unwrap();
        });
        url
    }

    /// A body laid out like the official one, and the programs in it.
    fn imitate(release: &Release) -> (Vec<u8>, Vec<&'static str>) {
        match release.contents {
            Contents::Program(name) => (name.into(), vec![name]),
            Contents::Archive(programs) => {
                let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
                for (name, inside) in programs.iter().chain(&[("symbols", "release/firecracker.debug")]) {
                    let mut header = tar::Header::new_gnu();
                    header.set_size(name.len() as u64);
                    archive.append_data(&mut header, inside, name.as_bytes()).unwrap();
                }
                (archive.into_inner().unwrap().finish().unwrap(), programs.iter().map(|(name, _)| *name).collect())
            }
        }
    }

    #[tokio::test]
    async fn a_release_is_unpacked_once_and_then_comes_from_the_cache() {
        for official in [FIRECRACKER, GVISOR] {
            let cache = tempfile::tempdir().unwrap();
            let (body, programs) = imitate(&official);
            let (url, sha256) = (serve_once(&body, body.len()).await, hex::encode(Sha256::digest(&body)));
            let release = Release { url: &url, sha256: &sha256, ..official };

            let dir = release.download(cache.path(), &Progress::default()).await.unwrap();

            assert_eq!(dir.read_dir().unwrap().count(), programs.len());
            for name in programs {
                assert_eq!(fs::read_to_string(dir.join(name)).unwrap(), name);
                assert_eq!(dir.join(name).metadata().unwrap().permissions().mode() & 0o777, 0o755);
            }
            assert_eq!(release.download(cache.path(), &Progress::default()).await.unwrap(), dir);
        }
    }

    #[tokio::test]
    async fn a_wrong_checksum_is_refused_and_nothing_is_kept() {
        for official in [FIRECRACKER, GVISOR] {
            let cache = tempfile::tempdir().unwrap();
            let (body, _) = imitate(&official);
            let url = serve_once(&body, body.len()).await;
            let release = Release { url: &url, ..official };

            let error = release.download(cache.path(), &Progress::default()).await.unwrap_err().to_string();

            assert!(error.contains("checksum") && error.contains(official.sha256), "{error}");
            assert_eq!(release.cached(cache.path()), None);
        }
    }

    #[tokio::test]
    async fn a_cut_connection_keeps_nothing_and_the_next_try_succeeds() {
        for official in [FIRECRACKER, GVISOR] {
            let cache = tempfile::tempdir().unwrap();
            let (body, _) = imitate(&official);
            let (cut, whole) = (serve_once(&body, body.len() / 2).await, serve_once(&body, body.len()).await);
            let sha256 = hex::encode(Sha256::digest(&body));
            let release = Release { url: &cut, sha256: &sha256, ..official };

            let error = release.download(cache.path(), &Progress::default()).await.unwrap_err().to_string();

            assert!(error.contains("broke off"), "{error}");
            assert_eq!(release.cached(cache.path()), None);
            Release { url: &whole, ..release }.download(cache.path(), &Progress::default()).await.unwrap();
        }
    }

    #[tokio::test]
    async fn a_server_that_cannot_be_reached_is_named_with_the_cause() {
        install_tls_provider();
        let cache = tempfile::tempdir().unwrap();
        let not_listening = tokio::net::TcpSocket::new_v4().unwrap();
        not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}/release", not_listening.local_addr().unwrap());

        let result = Release { url: &url, ..FIRECRACKER }.download(cache.path(), &Progress::default()).await;

        let error = result.unwrap_err().to_string();
        assert!(error.contains(&url) && error.contains("refused"), "{error}");
    }
}
