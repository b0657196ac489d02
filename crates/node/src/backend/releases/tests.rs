use std::os::unix::fs::PermissionsExt;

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

/// An archive laid out like the official one, in which each program holds its own name, and its checksum.
fn imitate(release: &Release) -> (Vec<u8>, String) {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, inside) in release.archive.programs.iter().chain(&[("unwanted", "containerd-shim-runsc-v1")]) {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        tar.append_data(&mut header, inside, name.as_bytes()).unwrap();
    }
    let (tar, mut body) = (tar.into_inner().unwrap(), Vec::new());
    let checksum = match release.archive.compression {
        Compression::Gzip => {
            flate2::read::GzEncoder::new(&tar[..], Default::default()).read_to_end(&mut body).unwrap();
            hex::encode(<Sha256 as sha2::Digest>::digest(&body))
        }
        Compression::Bzip2 => {
            bzip2::read::BzEncoder::new(&tar[..], Default::default()).read_to_end(&mut body).unwrap();
            hex::encode(<Sha512 as sha2::Digest>::digest(&body))
        }
    };
    assert_eq!(checksum.len(), release.checksum.len());
    (body, checksum)
}

fn assert_holds_its_programs(dir: &Path, release: &Release) {
    for (name, _) in release.archive.programs {
        assert_eq!(fs::read_to_string(dir.join(name)).unwrap(), *name);
        assert_eq!(dir.join(name).metadata().unwrap().permissions().mode() & 0o777, 0o755);
    }
    assert!(!dir.join("containerd-shim-runsc-v1").exists());
}

#[tokio::test]
async fn an_imported_file_is_known_by_its_checksum_and_then_needs_no_download() {
    let (cache, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let imitations = PINNED.map(|official| imitate(&official));
    let releases = [0, 1].map(|index| Release { url: "unused", checksum: &imitations[index].1, ..PINNED[index] });
    for (release, (body, _)) in releases.iter().zip(&imitations) {
        fs::write(&file, &body[1..]).unwrap();
        let error = import(&releases, file.path(), cache.path()).await.unwrap_err().to_string();
        assert!(error.contains("checksum") && release.cached(cache.path()).is_none(), "{error}");

        fs::write(&file, body).unwrap();
        let dir = import(&releases, file.path(), cache.path()).await.unwrap();

        assert_holds_its_programs(&dir, release);
        assert_eq!(import(&releases, file.path(), cache.path()).await.unwrap(), dir);
        assert_eq!(release.download(cache.path(), &Progress::default()).await.unwrap(), dir);
    }
}

#[tokio::test]
async fn a_release_is_unpacked_once_and_then_comes_from_the_cache() {
    for official in PINNED {
        let cache = tempfile::tempdir().unwrap();
        let (body, checksum) = imitate(&official);
        let url = serve_once(&body, body.len()).await;
        let release = Release { url: &url, checksum: &checksum, ..official };

        let dir = release.download(cache.path(), &Progress::default()).await.unwrap();

        assert_holds_its_programs(&dir, &release);
        assert_eq!(release.download(cache.path(), &Progress::default()).await.unwrap(), dir);
    }
}

#[tokio::test]
async fn a_wrong_checksum_is_refused_and_nothing_is_kept() {
    for official in PINNED {
        let cache = tempfile::tempdir().unwrap();
        let (body, _) = imitate(&official);
        let url = serve_once(&body, body.len()).await;
        let release = Release { url: &url, ..official };

        let error = release.download(cache.path(), &Progress::default()).await.unwrap_err().to_string();

        assert!(error.contains("checksum") && error.contains(official.checksum), "{error}");
        assert_eq!(release.cached(cache.path()), None);
    }
}

#[tokio::test]
async fn a_cut_connection_keeps_nothing_and_the_next_try_succeeds() {
    for official in PINNED {
        let cache = tempfile::tempdir().unwrap();
        let (body, checksum) = imitate(&official);
        let (cut, whole) = (serve_once(&body, body.len() / 2).await, serve_once(&body, body.len()).await);
        let release = Release { url: &cut, checksum: &checksum, ..official };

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
