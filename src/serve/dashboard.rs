//! What the dashboard needs from the daemon's start: its terminal's script, and a first way in.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sandlot_api::accounts::CreateKey;
use sandlot_control::Control;
use sandlot_image::{Progress, debian};
use sandlot_server::XTERM_FILES;

pub fn xterm_dir(cache_dir: &Path) -> PathBuf {
    cache_dir.join("xterm-1")
}

/// Only the terminal needs this, so the server neither waits for it nor fails without it.
pub async fn fetch_xterm(cache_dir: PathBuf) {
    let target = xterm_dir(&cache_dir);
    let fetch = async {
        let scratch = tempfile::tempdir_in(&cache_dir)?;
        let (package, files) = (scratch.path().join("package"), scratch.path().join("files"));
        debian::unpack_package("node-xterm", &package, &Progress::silent()).await?;
        fs::create_dir(&files)?;
        for (name, path) in XTERM_FILES {
            fs::copy(package.join(path), files.join(name))?;
        }
        anyhow::Ok(fs::rename(files, &target)?)
    };
    // The second look is for another server that shares the cache and was quicker.
    if !target.exists()
        && let Err(error) = fetch.await
        && !target.exists()
    {
        tracing::warn!("the dashboard has no terminal until the next start: fetching xterm.js failed: {error:#}");
    }
}

/// The dashboard revokes the link's key as it signs in. It has no expiry, which
/// every key made from it would inherit. In the fragment, it reaches no log.
pub async fn sign_in_link(control: &Control, admin_key: &str, public_url: &str) -> Result<String> {
    let request = CreateKey { name: Some("first sign-in link".to_owned()), admin: Some(true), ..CreateKey::default() };
    let link = control.sandboxes.create_key(&control.accounts.authenticate(admin_key).await?, request).await?;
    Ok(format!("{public_url}/#/welcome/{}", link.key))
}
