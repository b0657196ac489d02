//! Which server, key and project the client commands use: from the environment, then from the file `login` wrote.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::Context;
use sandlot_api::client::{Client, DEFAULT_URL, parse_server_url};
use serde::{Deserialize, Serialize};

const URL_VARIABLES: [&str; 3] = ["SANDLOT_URL", "AAS_BASE_URL", "CPS_API_URL"];
const KEY_VARIABLES: [&str; 3] = ["SANDLOT_API_KEY", "AAS_API_KEY", "CPS_TOKEN"];
const PROJECT_VARIABLES: [&str; 2] = ["SANDLOT_PROJECT", "CPS_PROJECT_ID"];

/// What `login` saves. JSON, because the stdio server for Node reads it too and has no dependencies.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub url: String,
    /// Absent after `install.sh`, which knows only the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

/// A client for the server and key in force.
pub fn connect() -> anyhow::Result<Client> {
    let (url, key) = (first_set(&URL_VARIABLES), first_set(&KEY_VARIABLES));
    let saved = if url.is_some() && key.is_some() { None } else { Login::load()? };
    let url = match (url, &saved) {
        (Some((name, url)), _) => parse_server_url(&url).with_context(|| format!("reading {name}"))?,
        (None, Some(saved)) => parse_server_url(&saved.url).context("reading the saved login")?,
        (None, None) => parse_server_url(DEFAULT_URL)?,
    };
    // A saved key is never sent to another server than the one it was saved for.
    let saved_key =
        saved.filter(|saved| parse_server_url(&saved.url).is_ok_and(|own| own == url)).and_then(|it| it.key);
    Ok(Client::new(url.as_str(), key.map(|(_, key)| key).or(saved_key).as_deref())?)
}

/// The project that the environment names. Without one the server uses the key's own, or the account's default.
pub fn project() -> Option<String> {
    first_set(&PROJECT_VARIABLES).map(|(_, project)| project)
}

/// The variable that names the server, and its value.
pub fn url_from_environment() -> Option<(&'static str, String)> {
    first_set(&URL_VARIABLES)
}

/// The variable that holds the key, and its value.
pub fn key_from_environment() -> Option<(&'static str, String)> {
    first_set(&KEY_VARIABLES)
}

fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|name| {
        let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then_some((*name, value))
    })
}

impl Login {
    pub fn path() -> Option<PathBuf> {
        let configured = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Some(configured.or_else(|| Some(env::home_dir()?.join(".config")))?.join("sandlot/login.json"))
    }

    pub fn load() -> anyhow::Result<Option<Self>> {
        let Some(path) = Self::path() else { return Ok(None) };
        let text = match fs::read_to_string(&path) {
            Ok(text) => text,
            // The second is a home directory that belongs to someone else, as after `su` or `setpriv`.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => return Ok(None),
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
        };
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("cannot read {}; `sandlot login` writes it anew", path.display()))
    }

    /// Replaces the file in one step. It has mode 0600 from the moment it exists.
    pub fn save(&self) -> anyhow::Result<PathBuf> {
        let path =
            Self::path().context("there is no home directory to save the key in; set HOME or XDG_CONFIG_HOME")?;
        let write = || -> anyhow::Result<()> {
            let directory = path.parent().context("it has no directory")?;
            fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
