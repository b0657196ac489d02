//! The keys that the archive's signatures are checked with.
//!
//! A host such as Ubuntu 22.04 has none for [`SUITE`]. They are then taken from that suite's own keyring package, which
//! nothing on the host can vouch for. So the package is only read, in memory, and nothing is kept of it but the files
//! whose checksums are written here.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{SUITE, mmdebstrap, run_to_end};
use crate::digest::sha256;
use crate::error::Context;
use crate::tree::decompressed;
use crate::{Error, Progress, Result, files};

/// The SHA-256 of the files that hold the keys of the suite's archive and of its security archive. They are the same in
/// the keyring packages of Debian 12 and 13.
const PINNED_KEYS: [&str; 2] = [
    // 04B54C3CDCA79751B16BC6B5225629DF75B188BD, in debian-archive-trixie-automatic.pgp
    "8dbd0029697f8c9b009eeb9a153c6536b62ca031fa0a5b4cec74e8d718fccef6",
    // 5E04A1E3223A19A20706E20F9904613D4CCE68C6, in debian-archive-trixie-security-automatic.pgp
    "be1a7981908ab9010352131fcbf101a9556f6a61db76a19a1c146d31ef2d72d8",
];
const HOST_KEYRINGS: &str = "/usr/share/keyrings";
const PACKAGE: &str = "debian-archive-keyring";
const KEYRING: &str = "debian-archive-keyring.gpg";

const MAX_DOWNLOAD_BYTES: usize = 32 << 20;
const MAX_UNPACKED_BYTES: u64 = 128 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(10);

/// Writes a keyring that knows [`SUITE`] into the empty directory `scratch`.
pub(super) async fn keyring(scratch: &Path, progress: &Progress) -> Result<PathBuf> {
    keyring_from(Path::new(HOST_KEYRINGS), scratch, progress).await
}

async fn keyring_from(host: &Path, scratch: &Path, progress: &Progress) -> Result<PathBuf> {
    // The host's keys stay in. If one were missing, mmdebstrap 0.8 would tell apt to use the host's keyring instead.
    let mut keys = match fs::read(host.join(KEYRING)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other.context("reading Debian's archive keyring")?,
    };
    let keyring = scratch.join(KEYRING);
    let save = |keys: &[u8]| {
        fs::write(&keyring, keys)
            .and_then(|()| fs::set_permissions(&keyring, Permissions::from_mode(0o644)))
            .context("writing a keyring")
    };
    save(&keys)?;
    let has_file = |end| host.join(format!("debian-archive-{SUITE}-automatic.{end}")).exists();
    if keys.is_empty() || !(has_file("gpg") || has_file("pgp")) {
        progress.say(format!("Fetching the keys of Debian {SUITE}"));
        let fetched = fetch_keys(&default_mirror(&keyring).await?, &PINNED_KEYS).await;
        keys.extend(fetched.map_err(|error| error.about(format!("fetching the keys of Debian {SUITE}")))?);
        save(&keys)?;
    }
    Ok(keyring)
}

/// The archive that `mmdebstrap` will use. It has no option to print that, so a hook does, and then stops it.
async fn default_mirror(keyring: &Path) -> Result<String> {
    const HOOK: &str = r#"--setup-hook=APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get indextargets --no-release-info \
        --format 'mirror=$(REPO_URI)' "Release: $SANDLOT_SUITE" >&2; exit 1"#;
    let mut command = mmdebstrap(keyring);
    command.args(["--variant=extract", HOOK, SUITE, "/dev/null"]).env("SANDLOT_SUITE", SUITE);
    let ending = run_to_end(command, &Progress::silent()).await?;
    let mirror = ending.last_lines.iter().find_map(|line| line.strip_prefix("mirror="));
    mirror.map(|url| url.trim_end_matches('/').to_owned()).ok_or_else(|| ending.error())
}

/// The key files with these checksums, joined, from the keyring package at `mirror`.
async fn fetch_keys(mirror: &str, checksums: &[&str]) -> Result<Vec<u8>> {
    let index = download(&format!("{mirror}/dists/{SUITE}/main/binary-all/Packages.xz")).await?;
    let path = files::blocking(move || package_path(&index)).await?;
    let package = download(&format!("{mirror}/{path}")).await?;
    let checksums: Vec<_> = checksums.iter().map(ToString::to_string).collect();
    files::blocking(move || pinned_files(&package, checksums)).await
}

async fn download(url: &str) -> Result<Vec<u8>> {
    let failed = |cause: reqwest::Error| {
        let causes = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source());
        Error::Unavailable(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    };
    let client = reqwest::Client::builder().timeout(DOWNLOAD_TIMEOUT).build().map_err(failed)?;
    let mut response = client.get(url).send().await.and_then(reqwest::Response::error_for_status).map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > MAX_DOWNLOAD_BYTES {
            return Err(Error::Unavailable(format!("{url} is over the limit of {MAX_DOWNLOAD_BYTES} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Where the keyring package lies in the archive, by its compressed index of packages.
fn package_path(index: &[u8]) -> Result<String> {
    let file = format!("/{PACKAGE}_");
    for line in BufReader::new(decompressed(index)?.take(MAX_UNPACKED_BYTES)).lines() {
        if let Some(path) = line.map_err(damaged)?.strip_prefix("Filename: ").filter(|path| path.contains(&file)) {
            return Ok(path.to_owned());
        }
    }
    Err(Error::Unavailable(format!("the archive does not list {PACKAGE}")))
}

/// Joins the package's files that have the `wanted` checksums, whatever their names. All must be there.
fn pinned_files(package: &[u8], mut wanted: Vec<String>) -> Result<Vec<u8>> {
    let data = data_member(package).ok_or_else(|| Error::Unavailable(format!("{PACKAGE} is not a Debian package")))?;
    let mut archive = tar::Archive::new(decompressed(data)?.take(MAX_UNPACKED_BYTES));
    let mut keys = Vec::new();
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        // A sparse entry could unfold to any size.
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content).map_err(damaged)?;
        let checksum = sha256(content.as_slice()).map_err(damaged)?;
        if wanted.contains(&checksum) {
            wanted.retain(|other| *other != checksum);
            keys.extend(content);
        }
    }
    match wanted.first() {
        None => Ok(keys),
        Some(checksum) => Err(Error::Unavailable(format!(
            "{PACKAGE} has no key with the SHA-256 {checksum}, so it may have been tampered with; try again, or install \
             that package from Debian 12 or later on this host"
        ))),
    }
}

/// The member of a `.deb` that holds its files. The format is `ar`: each member has a header of 60 bytes that starts
/// with its name and gives its size in decimal, and is padded to an even length.
fn data_member(package: &[u8]) -> Option<&[u8]> {
    let mut rest = package.strip_prefix(b"!<arch>\n")?;
    loop {
        let (header, after) = rest.split_at_checked(60)?;
        let size: usize = str::from_utf8(&header[48..58]).ok()?.trim().parse().ok()?;
        let content = after.get(..size)?;
        if header.starts_with(b"data.tar") {
            return Some(content);
        }
        rest = after.get(size + size % 2..)?;
    }
}

fn damaged(cause: io::Error) -> Error {
    Error::Unavailable(format!("the download is damaged ({})", cause.to_string().escape_debug()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A package with these files, made by `dpkg-deb`.
    fn package(files: &[(&str, &str)]) -> Vec<u8> {
        let scratch = tempfile::tempdir().unwrap();
        let (root, deb) = (scratch.path().join("root"), scratch.path().join("keys.deb"));
        fs::create_dir_all(root.join("DEBIAN")).unwrap();
        let control = "Package: keys\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: keys\n";
        for (name, content) in [("DEBIAN/control", control)].iter().chain(files) {
            fs::write(root.join(name), content).unwrap();
        }
        let built = std::process::Command::new("dpkg-deb").args(["--nocheck", "--build"]).args([&root, &deb]).output();
        assert!(built.as_ref().unwrap().status.success(), "{built:?}");
        fs::read(deb).unwrap()
    }

    fn checksums() -> Vec<String> {
        ["archive key", "security key"].map(|key| sha256(key.as_bytes()).unwrap()).into()
    }

    #[test]
    fn only_the_pinned_files_of_a_package_are_kept() {
        let package = package(&[("a", "archive key"), ("b", "a stranger's key"), ("c", "security key")]);
        assert_eq!(pinned_files(&package, checksums()).unwrap(), b"archive keysecurity key");
    }

    #[test]
    fn a_package_with_a_tampered_key_is_refused() {
        for tampered in ["security kez", "security key and a stranger's", "archive key", ""] {
            let error = pinned_files(&package(&[("a", "archive key"), ("c", tampered)]), checksums()).unwrap_err();
            assert!(error.to_string().contains("tampered"), "{error}");
        }
    }

    #[test]
    fn a_package_that_is_cut_off_is_refused() {
        let package = package(&[("a", "archive key"), ("c", "security key")]);
        for length in 0..package.len() - 1 {
            assert!(pinned_files(&package[..length], checksums()).is_err(), "{length}");
        }
    }

    #[tokio::test]
    #[ignore = "it downloads from Debian, as root; `scripts/test all` runs it"]
    #[expect(deprecated, reason = "ring is the TLS provider of the binary")]
    async fn a_host_with_only_the_keys_of_debian_11_gets_a_package_of_debian_13() {
        let _ = rustls::crypto::ring::default_provider().install_default();
        let quiet = Progress::silent();
        let [host, scratch, into] = [(); 3].map(|()| super::super::keys_directory().unwrap());
        let old_keys = ["automatic", "security-automatic", "stable"]
            .map(|name| fs::read(format!("{HOST_KEYRINGS}/debian-archive-bullseye-{name}.gpg")).unwrap());
        let old = host.path().join(KEYRING);
        fs::write(&old, old_keys.concat()).unwrap();
        let refusal = super::super::download(&old, "hostname", into.path(), &quiet).await.unwrap_err();
        assert!(refusal.to_string().contains("is not signed"), "{refusal}");

        let keyring = keyring_from(host.path(), scratch.path(), &quiet).await.unwrap();
        super::super::download(&keyring, "hostname", into.path(), &quiet).await.unwrap();
        assert!(into.path().join("usr/bin/hostname").is_file());
    }
}
