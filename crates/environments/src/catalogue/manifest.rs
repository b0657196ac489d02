//! The files of a catalogue, as operators write them.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use sandlot_api::local::ServerOrigin;
use serde::{Deserialize, Serialize};

/// `servers/NAME.toml`, and also what a benchmark changes in it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ServerManifest {
    pub description: Option<String>,
    pub unavailable: Option<String>,
    package: Option<String>,
    version: Option<String>,
    stand_in: Option<String>,
    environments: Option<Vec<String>>,
    command: Option<Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    folders: Option<Vec<String>>,
    serial: Option<bool>,
    mail: Option<Mail>,
}

/// One server as one benchmark has it. Sandboxes store it, so it must stay readable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    pub origin: ServerOrigin,
    pub environments: Vec<String>,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Made before its first start.
    pub folders: Vec<String>,
    pub serial: bool,
    pub mail: Option<Mail>,
}

/// Marks a server that runs once per mailbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    /// Serves the data routes, given `initialize FILE` or `dump FILE`.
    pub command: Vec<String>,
    pub imap_port: u16,
    pub smtp_port: u16,
}

impl ServerManifest {
    /// Variables are merged; every other key of `changes` replaces this one's.
    pub fn resolve(&self, name: &str, changes: &Self) -> Result<Server, String> {
        fn pick<T: Clone>(changed: &Option<T>, base: &Option<T>) -> Option<T> {
            changed.as_ref().or(base.as_ref()).cloned()
        }
        let missing = |key| format!("`{key}` is missing or empty");
        let note = pick(&changes.stand_in, &self.stand_in);
        let server = Server {
            name: name.into(),
            origin: ServerOrigin {
                package: pick(&changes.package, &self.package).ok_or_else(|| missing("package"))?,
                version: pick(&changes.version, &self.version).ok_or_else(|| missing("version"))?,
                stand_in: note.is_some(),
                note,
            },
            environments: pick(&changes.environments, &self.environments).unwrap_or_default(),
            command: pick(&changes.command, &self.command).unwrap_or_default(),
            env: self.env.clone().into_iter().chain(changes.env.clone()).collect(),
            folders: pick(&changes.folders, &self.folders).unwrap_or_default(),
            serial: changes.serial.or(self.serial).unwrap_or(false),
            mail: pick(&changes.mail, &self.mail),
        };
        if server.command.is_empty() {
            return Err(missing("command"));
        }
        if server.mail.as_ref().is_some_and(|mail| mail.command.is_empty()) {
            return Err(missing("mail.command"));
        }
        Ok(server)
    }
}

/// `benchmarks/NAME.toml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BenchmarkManifest {
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub servers: BTreeMap<String, ServerManifest>,
    #[serde(default)]
    pub data: Vec<DataSource>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DataSource {
    /// A URL, or the name of a git bundle beside the manifest.
    pub git: String,
    commit: String,
    /// Takes this directory's files, and not the repository.
    folder: Option<String>,
    /// Below `/data`.
    to: Option<String>,
}

impl DataSource {
    pub fn check(&self) -> Result<(), String> {
        if ![40, 64].contains(&self.commit.len()) || !self.commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(format!("`commit` must be a full commit id, not {:?}", self.commit));
        }
        for (key, path) in [("folder", &self.folder), ("to", &self.to)] {
            let mut parts = Path::new(path.as_deref().unwrap_or_default()).components();
            if !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                return Err(format!("`{key}` must be a relative path without `..`"));
            }
        }
        Ok(())
    }
}

/// `environments/NAME/environment.toml`. The build sandbox acts on it; here it is only checked.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EnvironmentManifest {
    #[serde(default)]
    debian: Vec<String>,
    #[serde(default)]
    setup: Vec<Vec<String>>,
}

impl EnvironmentManifest {
    pub fn check(&self) -> Result<(), String> {
        if self.debian.iter().any(|package| package.is_empty() || package.contains(char::is_whitespace)) {
            return Err("each entry of `debian` must name one package".into());
        }
        if self.setup.iter().any(Vec::is_empty) {
            return Err("`setup` has an empty command".into());
        }
        Ok(())
    }
}
