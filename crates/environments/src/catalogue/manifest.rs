//! The files of a catalogue, as operators write them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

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
    per_account: Option<bool>,
    mail: Option<Mail>,
    api: Option<Api>,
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
    #[serde(default)]
    per_account: bool,
    pub mail: Option<Mail>,
    pub api: Option<Api>,
}

impl Server {
    /// It runs once for each account that a client names.
    pub(crate) fn is_per_account(&self) -> bool {
        self.per_account || self.mail.is_some()
    }

    /// What serves its data routes.
    pub(crate) fn data_command(&self) -> Option<&[String]> {
        self.mail.as_ref().map(|mail| &mail.command[..]).or(self.api.as_ref().map(|api| &api.command[..]))
    }

    /// Those in the guest that a harness may reach.
    pub(crate) fn ports(&self) -> BTreeSet<u16> {
        let mail = self.mail.iter().flat_map(|mail| [mail.imap_port, mail.smtp_port]);
        mail.chain(self.api.iter().flat_map(|api| api.urls.values().copied())).collect()
    }
}

/// The HTTP API behind a server's tools, which runs in the sandbox too.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    /// Serves the data routes, given `initialize FILE` or `dump FILE`.
    pub command: Vec<String>,
    /// The port behind each key of `auth_data` that holds a URL.
    pub urls: BTreeMap<String, u16>,
    /// Its other keys.
    #[serde(default)]
    pub auth_data: BTreeMap<String, String>,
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
            per_account: changes.per_account.or(self.per_account).unwrap_or(false),
            mail: pick(&changes.mail, &self.mail),
            api: pick(&changes.api, &self.api),
        };
        if server.command.is_empty() {
            return Err(missing("command"));
        }
        if server.mail.as_ref().is_some_and(|mail| mail.command.is_empty()) {
            return Err(missing("mail.command"));
        }
        if server.api.as_ref().is_some_and(|api| api.command.is_empty()) {
            return Err(missing("api.command"));
        }
        if server.mail.is_some() && server.api.is_some() {
            return Err("a server has `mail` or `api`, not both".into());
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
    /// The sets of servers that its client asks for.
    #[serde(default)]
    pub sets: Vec<Vec<String>>,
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
    /// Its place below `/data` and where it is from, if it is a repository with its history in a directory of its own.
    pub fn repository(&self) -> Option<(PathBuf, String)> {
        let place = Path::new(self.to.as_deref()?).components().filter(|part| *part != Component::CurDir);
        self.folder.is_none().then(|| (place.collect(), format!("{} at {}", self.git, self.commit)))
    }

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
