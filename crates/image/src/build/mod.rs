//! Images from Dockerfiles.
//!
//! A build first makes a plan, in which all is expanded and checked, and then carries it out.
//!
//! Only `RUN` executes anything, and only in a sandbox that the caller's [`Host`] provides. Each
//! `RUN` yields a layer, which is cached. `COPY` and the rest just extend a [`Blueprint`].
//!
//! Consecutive `RUN`s share one sandbox. A step that changes files without it (a `COPY`, or a `RUN`
//! from the cache) makes it stale, and the next `RUN` gets a new one from a temporary image.
//! Dropping a build drops its sandbox and that image. Each step that changes files becomes a layer of the image.

mod blueprint;
mod budget;
mod cache;
mod context;
mod copy;
mod dockerfile;
mod flags;
mod lines;
mod mode;
mod mounts;
mod pattern;
mod plan;
mod platform;
mod request;
mod run;
mod secrets;
mod select;
mod stages;
mod words;

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use serde::Serialize;

pub use blueprint::Blueprint;
pub use context::{Context, DockerfileSource};

use crate::{ByteStream, Error, Image, Outbound, Progress, Scope};

pub struct Build {
    pub context: Context,
    pub scope: Scope,
    /// Values for `ARG`s.
    pub arguments: BTreeMap<String, String>,
    /// The stage to build; by default the last.
    pub target: Option<String>,
    /// Runs every step again.
    pub no_cache: bool,
    pub progress: Progress,
}

/// One `RUN`, with all that decides its result besides the files.
#[derive(Clone, Serialize)]
pub struct Run {
    pub argv: Vec<String>,
    /// To be written to a file outside the layer, whose path is appended to `argv`.
    pub script: Option<String>,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub workdir: String,
    /// It may reach no other host.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_offline: bool,
    /// Secrets and proxies: variables over `env` that are not part of the cache key.
    #[serde(skip)]
    pub uncached_env: BTreeMap<String, String>,
}

/// What a sandbox shows at a path for one `RUN`. It is in no layer.
pub struct GuestMount {
    pub target: String,
    pub read_only: bool,
    pub content: MountContent,
}

pub enum MountContent {
    /// A tar archive of one file or directory, named [`Sandbox::MOUNT_ENTRY`].
    Archive(ByteStream),
    Tmpfs {
        bytes: Option<u64>,
    },
}

/// What a build needs from the server around it.
#[async_trait]
pub trait Host: Send + Sync {
    type Error: From<Error> + Send + 'static;
    type Sandbox: Sandbox<Error = Self::Error>;

    /// The image that a `FROM` or `--from` names.
    async fn image(&self, name: &str) -> Result<Image, Self::Error>;

    async fn start(&self, image: &Image) -> Result<Self::Sandbox, Self::Error>;

    /// What the downloads of `ADD` may reach.
    fn outbound(&self) -> Outbound;
}

/// Ends by itself if it is dropped.
#[async_trait]
pub trait Sandbox: Send + Sync + Sized {
    type Error;

    const MOUNT_ENTRY: &'static str;

    /// Makes a directory for `user` if it is missing.
    async fn make_directory(&self, path: &str, user: Option<&str>) -> Result<(), Self::Error>;

    /// Mounts these in order. The inner error says why the guest refused.
    async fn mount(&self, mounts: Vec<GuestMount>) -> Result<Result<(), String>, Self::Error>;

    /// Ends all processes, and gives the files of one mount as [`MountContent::Archive`] holds them.
    async fn mounted_files(&self, index: usize) -> Result<BoxStream<'static, Result<Bytes, Self::Error>>, Self::Error>;

    /// Ends all processes, and leaves no trace of the mounts.
    async fn unmount(&self) -> Result<(), Self::Error>;

    /// Sends the command's output to `log`. The inner error says how the command failed.
    async fn run(&self, run: &Run, log: &Progress) -> Result<Result<(), String>, Self::Error>;

    /// Ends all processes, and gives as a layer what changed since the start or the last call.
    async fn changes(&self) -> Result<BoxStream<'static, Result<Bytes, Self::Error>>, Self::Error>;

    async fn end(self);
}
