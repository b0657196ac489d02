//! `sandlot version` and `sandlot update`.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sandlot_api::client::{ClientError, Release};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::output::{self, Format};
use super::settings::connect;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// `version` must answer even when the server does not.
const SERVER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Version {
    #[command(flatten)]
    format: Format,
}

pub async fn version(args: Version) -> anyhow::Result<()> {
    let server = async {
        let client = connect().ok()?;
        let release = tokio::time::timeout(SERVER_TIMEOUT, client.release()).await.ok()?.ok()?;
        Some((client.url().to_owned(), release.version))
    };
    let (server, target) = (server.await, env!("SANDLOT_TARGET"));
    let about_server = server.as_ref().map(|(url, version)| json!({"url": url, "version": version}));
    args.format.print(&json!({"version": VERSION, "target": target, "server": about_server}), |_| {
        output::line(format_args!("sandlot {VERSION} ({target})"))?;
        let Some((url, version)) = &server else { return Ok(()) };
        output::line(format_args!("server {} at {url}", output::printable(version)))
    })
}

/// The new binary is checked and tried beside the old one, and takes its place by a rename.
pub async fn run() -> anyhow::Result<()> {
    let client = connect()?;
    let (url, release) = (client.url(), client.release().await?);
    let (offered, here) = (output::printable(&release.version), Release::this_platform());
    let instead = format!("For MCP, any system with Node can run `npx -y --allow-remote=all {url}/mcp.tgz`");
    if release.platform != here {
        bail!("the server has a binary for {} only, and this machine is {here}. {instead}", release.platform);
    }
    let path = std::env::current_exe().context("cannot find this program's file")?;
    let installed = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    if hex::encode(Sha256::digest(installed)) == release.sha256 {
        return Ok(output::line(format_args!("sandlot {offered} is up to date with {url}"))?);
    }

    let directory = path.parent().context("this program's file has no directory")?;
    let mut partial = tempfile::Builder::new().prefix(".sandlot.").tempfile_in(directory).with_context(|| {
        format!("cannot write to {}; run this as the user who installed sandlot", directory.display())
    })?;
    let progress = output::transfer("Downloading", Some(release.size_bytes));
    let (mut response, mut hash, mut size) = (client.download_release().await?, Sha256::new(), 0);
    while size <= release.size_bytes
        && let Some(chunk) = response.chunk().await.map_err(ClientError::interrupted)?
    {
        partial.write_all(&chunk).context("cannot save the download")?;
        hash.update(&chunk);
        size += chunk.len() as u64;
        progress.set_position(size);
    }
    drop(progress);
    let is_intact = hex::encode(hash.finalize()) == release.sha256;
    ensure!(is_intact, "the download does not match its checksum, so nothing was changed; try again");

    partial.as_file().set_permissions(Permissions::from_mode(0o755))?;
    partial.as_file().sync_all()?;
    // A file that is open for writing cannot be run.
    let partial = partial.into_temp_path();
    let runs = Command::new(&partial).arg("--version").output().is_ok_and(|output| output.status.success());
    ensure!(runs, "the server's binary does not run here, so nothing was changed. {instead}");
    partial.persist(&path).with_context(|| format!("cannot replace {}", path.display()))?;
    Ok(output::line(format_args!("Updated {} to sandlot {offered} from {url}", path.display()))?)
}
