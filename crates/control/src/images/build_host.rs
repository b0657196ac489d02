//! The sandboxes and base images that the image crate's builder asks for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use sandlot_accounts::Owner;
use sandlot_api::sandboxes::CreateSandbox;
use sandlot_core::{Error, Result};
use sandlot_image::build::{GuestMount, Host, MountContent, Run, Sandbox};
use sandlot_image::{self as image, ImageId, Outbound, Progress};
use sandlot_node::Resources;
use sandlot_node::guest::layers::{MOUNT_ENTRY, Mount, MountKind};
use sandlot_node::guest::{self, Actor, Command, Program};
use sandlot_sandboxes::Spec;

use super::{Images, for_sandbox, parse_name};
use crate::build_sandbox::{BuildSandbox, MAX_LIFETIME, failure, from_guest, kept_bytes, run_to_end};

/// Outside every layer.
const SCRIPT_PATH: &str = "/.sandlot/script";
const MAX_LINE_BYTES: usize = 4096;

/// Serves one build.
pub(super) struct BuildHost {
    images: Arc<Images>,
    /// `None` for a built-in image.
    payer: Option<Owner>,
    size: String,
    resources: Resources,
    progress: Progress,
    /// Keeps its base images from being removed.
    bases: Mutex<Vec<Arc<ImageId>>>,
}

impl BuildHost {
    pub fn new(images: &Arc<Images>, payer: Option<Owner>, size: Option<String>, progress: &Progress) -> Result<Self> {
        let size = images.sandboxes.choose_size(&CreateSandbox { size, ..Default::default() })?;
        let (images, progress) = (images.clone(), progress.clone());
        Ok(Self { images, payer, size: size.name, resources: size.resources, progress, bases: Mutex::default() })
    }
}

#[async_trait]
impl Host for BuildHost {
    type Error = Error;
    type Sandbox = StepRunner;

    async fn image(&self, name: &str) -> Result<image::Image> {
        let named = match (&self.payer, parse_name("FROM", name)?) {
            (Some(payer), name) => self.images.obtain(&payer.account, name, Duration::MAX, &self.progress).await?,
            (None, None) => self.images.default_named(&self.progress).await?,
            (None, Some(name)) => return Err(Error::invalid(format!("a built-in image cannot use {name}"))),
        };
        let base = Arc::new(named.image.id.clone());
        let mut in_builds = self.images.in_builds.lock();
        in_builds.retain(|base| base.strong_count() > 0);
        in_builds.push(Arc::downgrade(&base));
        self.bases.lock().push(base);
        Ok(named.image)
    }

    async fn start(&self, image: &image::Image) -> Result<StepRunner> {
        let sandbox = match &self.payer {
            Some(payer) => {
                self.images.accounts.check_storage(&payer.account, 0).await?;
                let spec = Spec::new(for_sandbox("build".to_owned(), image), self.size.clone(), self.resources);
                self.images.builders.start_listed(payer.clone(), spec).await?
            }
            None => self.images.builders.start_unlisted(None, &image.id, self.resources, false).await?,
        };
        // The layers of a built-in image are also laid over those of other recipes.
        sandbox.guest.mark_files(self.payer.is_some()).await.map_err(from_guest)?;
        Ok(StepRunner { sandbox, mark: AtomicU32::new(0), is_offline: AtomicBool::new(false) })
    }

    fn outbound(&self) -> Outbound {
        self.images.outbound(self.payer.as_ref().map(|payer| payer.account.clone()))
    }
}

/// Runs the steps of one stage.
pub(super) struct StepRunner {
    sandbox: BuildSandbox,
    mark: AtomicU32,
    is_offline: AtomicBool,
}

#[async_trait]
impl Sandbox for StepRunner {
    type Error = Error;

    const MOUNT_ENTRY: &'static str = MOUNT_ENTRY;

    async fn make_directory(&self, path: &str, user: Option<&str>) -> Result<()> {
        let actor = Actor {
            user: user.unwrap_or_default().to_owned(),
            cwd: path.to_owned(),
            make_cwd: true,
            never_root: false,
            ..Actor::default()
        };
        self.sandbox.guest.list_files(&actor, "/", false, 1).await.map(drop).map_err(from_guest)
    }

    async fn mount(&self, mounts: Vec<GuestMount>) -> Result<Result<(), String>> {
        let (guest, mut list) = (&self.sandbox.guest, Vec::new());
        let mount = async {
            for GuestMount { target, read_only, content } in mounts {
                let kind = match content {
                    MountContent::Archive(files) => {
                        guest.fill_mount(list.len(), files).await.map(|()| MountKind::Files)?
                    }
                    MountContent::Tmpfs { bytes } => MountKind::Tmpfs { bytes },
                };
                list.push(Mount { target, read_only, kind });
            }
            guest.mount_all(list).await
        };
        mount.await.map_or_else(as_failed_step, |()| Ok(Ok(())))
    }

    async fn mounted_files(&self, index: usize) -> Result<BoxStream<'static, Result<Bytes>>> {
        Ok(self.sandbox.guest.download_mount(index).await.map_err(from_guest)?.map_err(from_guest).boxed())
    }

    async fn unmount(&self) -> Result<()> {
        self.sandbox.guest.unmount_all().await.map_err(from_guest)
    }

    async fn run(&self, run: &Run, log: &Progress) -> Result<Result<(), String>> {
        let (guest, mut argv) = (&self.sandbox.guest, run.argv.clone());
        if let Some(script) = run.script.clone() {
            guest.write_file(&Actor::default(), SCRIPT_PATH, Some(0o755), script.into()).await.map_err(from_guest)?;
            argv.push(SCRIPT_PATH.to_owned());
        }
        let actor = Actor {
            user: run.user.clone().unwrap_or_default(),
            cwd: run.workdir.clone(),
            make_cwd: true,
            never_root: false,
            ..Actor::default()
        };
        let timeout_ms = Some(MAX_LIFETIME.as_millis() as u64);
        let env = run.env.clone().into_iter().chain(run.uncached_env.clone()).collect();
        let command = Command { env, timeout_ms, ..Command::new(Program::Argv(argv), actor) };
        // The network comes back only now, when the processes of the step that went without it are gone.
        if self.is_offline.swap(run.is_offline, Ordering::Relaxed) || run.is_offline {
            self.sandbox.set_offline(run.is_offline).await?;
        }
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let exit = run_to_end(guest, command, |output| {
            say_lines(&mut stdout, &kept_bytes(&output.stdout), output.exit.is_some(), log);
            say_lines(&mut stderr, &kept_bytes(&output.stderr), output.exit.is_some(), log);
        });
        exit.await.map_or_else(as_failed_step, |exit| Ok(failure(exit).map_or(Ok(()), Err)))
    }

    async fn changes(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let layer = self.sandbox.guest.changes_since(self.mark.fetch_add(1, Ordering::Relaxed)).await;
        Ok(layer.map_err(from_guest)?.map_err(from_guest).boxed())
    }

    async fn end(self) {
        self.sandbox.end().await;
    }
}

/// A refusal, or the end of the sandbox, is how the step failed. Anything else is the server's failure.
fn as_failed_step(error: guest::Error) -> Result<Result<(), String>> {
    match error {
        guest::Error::Refused(refusal) => Ok(Err(refusal.message)),
        guest::Error::Node(gone) => Ok(Err(gone.to_string())),
        other => Err(from_guest(other)),
    }
}

/// Says the lines that `bytes` complete, and keeps the rest in `pending`. A long line is cut up.
fn say_lines(pending: &mut Vec<u8>, bytes: &[u8], is_last: bool, log: &Progress) {
    for &byte in bytes {
        let starts_letter = byte & 0xc0 != 0x80;
        if byte == b'\n' || pending.len() >= MAX_LINE_BYTES + if starts_letter { 0 } else { 3 } {
            log.say(String::from_utf8_lossy(pending).trim_end_matches('\r'));
            pending.clear();
        }
        pending.extend(Some(byte).filter(|&byte| byte != b'\n'));
    }
    if is_last && !pending.is_empty() {
        log.say(String::from_utf8_lossy(pending));
    }
}
