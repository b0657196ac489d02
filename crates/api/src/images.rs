//! Images, their start commands, and credentials for registries.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// A name that sandboxes can be created from.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Image {
    /// A hash of its content. Several names may share one.
    pub id: String,
    /// Always `image`.
    pub object: String,
    pub name: String,
    pub source: ImageSource,
    /// Disk space on the server.
    pub bytes: u64,
    /// Null for a built-in image.
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub created_at: Option<Timestamp>,
    pub user: String,
    pub workdir: String,
    pub env: BTreeMap<String, String>,
    /// `ENTRYPOINT` followed by `CMD`. It runs only as a start command.
    pub entrypoint: Vec<String>,
    #[schema(required)]
    pub start: Option<StartCommand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ImageSource {
    BuiltIn,
    Pulled,
    Imported,
    Built,
}

/// What removing a name would do now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageRemoval {
    /// It is the image's last name, so the image would go too.
    pub deletes_image: bool,
    /// What needs the image, such as `sandbox sbx_…`. If set, the removal would be refused.
    #[schema(required)]
    pub needed_by: Option<String>,
}

/// What is already running in each new sandbox of an image. Give one of `command`, `argv` and `entrypoint`.
///
/// With neither `ready` nor `ready_port`, the image is ready when the command has exited with 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StartCommand {
    /// For the shell.
    pub command: Option<String>,
    pub argv: Option<Vec<String>>,
    /// Runs the image's own `ENTRYPOINT` and `CMD`.
    pub entrypoint: bool,
    /// A shell command, repeated until it exits with 0.
    pub ready: Option<String>,
    /// A TCP port that must be listening.
    pub ready_port: Option<u16>,
    /// For the command and the check; by default the image's.
    pub user: Option<String>,
    /// For the command and the check, over the image's.
    pub env: BTreeMap<String, String>,
    /// How long it may take to be ready: 1 to 600, and 60 by default.
    pub timeout_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PullImage {
    /// An OCI reference, such as `python:3.13` or `registry.example/team/app@sha256:…`.
    pub name: String,
    /// Does not ask the registry if the account has an image of that name.
    #[serde(default)]
    pub if_missing: bool,
    /// Answers with server-sent events: `log`, then `result` or `error`.
    #[serde(default)]
    pub stream: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ImportImage {
    /// In place of the archive's tags. The archive must then hold one image.
    pub name: Option<String>,
    /// Answers with server-sent events: `log`, then `result` or `error`.
    pub stream: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BuildImage {
    pub name: String,
    /// Its path in the context; `Dockerfile` by default.
    pub dockerfile: Option<String>,
    /// The stage to build; by default the last.
    pub target: Option<String>,
    /// Values for `ARG`s, as a JSON object of strings.
    pub args: Option<String>,
    /// The size of the sandboxes that run the steps.
    pub size: Option<String>,
    /// Runs every step again.
    #[serde(default)]
    pub no_cache: bool,
    /// Set it if the context holds secrets. A server too old to keep them out of the image then refuses the build.
    pub has_secrets: Option<bool>,
    /// Answers with server-sent events: `log`, then `result` or `error`.
    #[serde(default)]
    pub stream: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TagImage {
    /// The new name. An image that has it already loses it.
    pub name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitSandbox {
    /// The image's name. An image that has it already loses it.
    pub name: String,
    /// Answers with server-sent events: `log`, then `result` or `error`.
    #[serde(default)]
    pub stream: bool,
}

/// The data of a `log` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImageLog {
    /// Whole lines, each with its newline.
    pub data: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PruneImages {
    /// Also removes built and imported images, which cannot be pulled again.
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pruned {
    /// The names that were removed.
    pub names: Vec<String>,
    pub freed_bytes: u64,
}

/// Not `Debug`: it holds a password.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RegistryLogin {
    pub username: String,
    /// A password or an access token. It is never returned.
    pub password: String,
}

/// A registry that the account has credentials for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Registry {
    /// `HOST` or `HOST:PORT`.
    pub name: String,
    /// Always `registry`.
    pub object: String,
    pub username: String,
}
