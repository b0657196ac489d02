//! Dockerfile builds: the sandboxes and base images that the image crate's builder asks for.

use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sandlot_api::images::{BuildImage, Image, ImageSource};
use sandlot_api::sandboxes::CreateSandbox;
use sandlot_image::build::{Blueprint, Build, DockerfileSource, Host, Run, Sandbox};
use sandlot_image::{self as image, ImageId, Progress};
use sandlot_node::Resources;
use sandlot_node::guest::{self, Actor, Command, Program};

use super::import::{Upload, blocking_reader, tag};
use super::workshop::{self, MAX_LIFETIME, Workshop, failure, from_guest, kept_bytes, run_to_end};
use super::{lock, names, owner, parse_name};
use crate::{Caller, Control, Error, Owner, Result, input, sizes};

/// Outside every layer.
const SCRIPT_PATH: &str = "/.sandlot/script";
const MAX_LINE_BYTES: usize = 4096;

/// Part of a built-in image.
pub(crate) struct Recipe {
    /// Starts with `FROM default`.
    pub dockerfile: String,
    /// The paths and contents of what `COPY` may use.
    pub files: Vec<(String, Vec<u8>)>,
}

impl Recipe {
    fn context(&self) -> io::Result<Cursor<Vec<u8>>> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, content) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_mode(if content.starts_with(b"#!") { 0o755 } else { 0o644 });
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, &content[..])?;
        }
        archive.into_inner().map(Cursor::new)
    }
}

impl Control {
    /// `context` is a tar archive, compressed or not. Dropping the future stops the build, unless its steps are done.
    pub async fn build_image(
        self: &Arc<Self>,
        caller: &Caller,
        request: BuildImage,
        context: Upload,
        progress: &Progress,
    ) -> Result<Image> {
        let (account, name) = (caller.whole_account()?, tag("name", &request.name)?);
        caller.require_root()?;
        let arguments: BTreeMap<String, String> = serde_json::from_str(request.args.as_deref().unwrap_or("{}"))
            .map_err(|_| Error::invalid("args must be a JSON object of strings"))?;
        input::env(&arguments).map_err(|error| error.context("args"))?;
        let site = Site::new(self, Some(self.owner(caller, None).await?), request.size, progress)?;
        let dockerfile = DockerfileSource::Path(request.dockerfile.unwrap_or_else(|| "Dockerfile".to_owned()));
        let job = async {
            let slot = self.admit_job(account).await?;
            let (store, owner) = (self.node.images(), owner(account));
            let context = store.read_context(blocking_reader(context), dockerfile, &owner).await?;
            let (target, no_cache, progress) = (request.target, request.no_cache, progress.clone());
            let build = Build { context, owner, arguments, target, no_cache, progress };
            let blueprint = store.build(&build, &site).await;
            // The templates of its temporary images hold a copy of each.
            self.node.tidy().await;
            let blueprint = blueprint?;
            build.progress.say("Writing the image");
            // Writing cannot be stopped, and what it writes must be named.
            let (control, account, name, owner) = (self.clone(), account.clone(), name.clone(), build.owner);
            let operation = async move {
                let _held = (slot, site);
                let write = async {
                    let image = control.node.images().realize(blueprint, &owner).await?;
                    names::give(&control, &account, vec![(name, image)], ImageSource::Built).await
                };
                control.while_allowed(write).await
            };
            self.detach(operation).await
        };
        let built = self.while_allowed(job).await.map_err(|error| error.context(format!("building {name}")));
        Ok(built?.remove(0).view())
    }
}

/// Builds each recipe on the default image, and stacks their files and variables in order.
///
/// Steps and result are kept in the shared cache, so a second call runs nothing.
pub(crate) async fn build_builtin(
    control: &Arc<Control>,
    recipes: &[Recipe],
    progress: &Progress,
) -> Result<image::Image> {
    let store = control.node.images();
    let mut whole = Blueprint::on(Some(store.default_image(progress.clone()).await?));
    for recipe in recipes {
        whole.stack(&build_steps(control, recipe, progress).await?);
    }
    Ok(store.realize(whole, &image::Owner::BuiltIn).await?)
}

/// Runs and caches one recipe's steps, without writing an image.
pub(crate) async fn build_steps(control: &Arc<Control>, recipe: &Recipe, progress: &Progress) -> Result<Blueprint> {
    let (store, owner) = (control.node.images(), image::Owner::BuiltIn);
    let files = recipe.context().map_err(|cause| Error::internal("packing a recipe", cause))?;
    let context = store.read_context(files, DockerfileSource::Text(recipe.dockerfile.clone()), &owner).await?;
    let arguments = BTreeMap::new();
    let build = Build { context, owner, arguments, target: None, no_cache: false, progress: progress.clone() };
    store.build(&build, &Site::new(control, None, None, progress)?).await
}

/// The surroundings of one build.
struct Site {
    control: Arc<Control>,
    /// `None` for a built-in image.
    payer: Option<Owner>,
    size: String,
    resources: Resources,
    progress: Progress,
    /// Keeps its base images from being removed.
    bases: Mutex<Vec<Arc<ImageId>>>,
}

impl Site {
    fn new(control: &Arc<Control>, payer: Option<Owner>, size: Option<String>, progress: &Progress) -> Result<Self> {
        let size = sizes::choose(control.sizes(), control.host.cpus, &CreateSandbox { size, ..Default::default() })?;
        let (control, progress) = (control.clone(), progress.clone());
        Ok(Self { control, payer, size: size.name, resources: size.resources, progress, bases: Mutex::default() })
    }
}

#[async_trait]
impl Host for Site {
    type Error = Error;
    type Sandbox = Bench;

    async fn image(&self, name: &str) -> Result<image::Image> {
        let named = match (&self.payer, parse_name("FROM", name)?) {
            (Some(payer), name) => self.control.obtain(&payer.account, name, Duration::MAX, &self.progress).await?,
            (None, None) => self.control.default_named(&self.progress).await?,
            (None, Some(name)) => return Err(Error::invalid(format!("a built-in image cannot use {name}"))),
        };
        let base = Arc::new(named.image.id.clone());
        let mut in_builds = lock(&self.control.images.in_builds);
        in_builds.retain(|base| base.strong_count() > 0);
        in_builds.push(Arc::downgrade(&base));
        lock(&self.bases).push(base);
        Ok(named.image)
    }

    async fn start(&self, image: &image::Image) -> Result<Bench> {
        let workshop = match &self.payer {
            Some(payer) => {
                self.control.check_storage(&payer.account, 0).await?;
                let spec = workshop::spec(image, self.size.clone(), self.resources);
                Workshop::listed(&self.control, payer.clone(), spec).await?
            }
            None => Workshop::unlisted(&self.control, None, &image.id, self.resources).await?,
        };
        workshop.guest.mark_files().await.map_err(from_guest)?;
        Ok(Bench { workshop, mark: AtomicU32::new(0) })
    }
}

struct Bench {
    workshop: Workshop,
    mark: AtomicU32,
}

#[async_trait]
impl Sandbox for Bench {
    type Error = Error;

    async fn make_folder(&self, path: &str, user: Option<&str>) -> Result<()> {
        let actor = Actor {
            user: user.unwrap_or_default().to_owned(),
            cwd: path.to_owned(),
            make_cwd: true,
            never_root: false,
        };
        self.workshop.guest.list_files(&actor, "/", false, 1).await.map(drop).map_err(from_guest)
    }

    async fn run(&self, run: &Run, log: &Progress) -> Result<Result<(), String>> {
        let (guest, mut argv) = (&self.workshop.guest, run.argv.clone());
        if let Some(script) = run.script.clone() {
            guest.write_file(&Actor::default(), SCRIPT_PATH, Some(0o755), script.into()).await.map_err(from_guest)?;
            argv.push(SCRIPT_PATH.to_owned());
        }
        let actor = Actor {
            user: run.user.clone().unwrap_or_default(),
            cwd: run.workdir.clone(),
            make_cwd: true,
            never_root: false,
        };
        let timeout_ms = Some(MAX_LIFETIME.as_millis() as u64);
        let command = Command { env: run.env.clone(), timeout_ms, ..Command::new(Program::Argv(argv), actor) };
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let exit = run_to_end(guest, command, |output| {
            say_lines(&mut stdout, &kept_bytes(&output.stdout), output.exit.is_some(), log);
            say_lines(&mut stderr, &kept_bytes(&output.stderr), output.exit.is_some(), log);
        });
        match exit.await {
            Ok(exit) => Ok(failure(exit).map_or(Ok(()), Err)),
            Err(guest::Error::Refused(refusal)) => Ok(Err(refusal.message)),
            Err(guest::Error::Node(gone)) => Ok(Err(gone.to_string())),
            Err(other) => Err(from_guest(other)),
        }
    }

    async fn changes(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let layer = self.workshop.guest.changes_since(self.mark.fetch_add(1, Ordering::Relaxed)).await;
        Ok(layer.map_err(from_guest)?.map_err(from_guest).boxed())
    }

    async fn end(self) {
        self.workshop.end().await;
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
