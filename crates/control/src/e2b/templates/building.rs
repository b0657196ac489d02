//! Running a build: its uploads, its steps, its start command and its log.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::Stream;
use parking_lot::Mutex;
use sandlot_accounts::Caller;
use sandlot_api::Timestamp;
use sandlot_api::images::{BuildImage, ImageSource, PullImage, RegistryLogin, StartCommand};
use sandlot_core::clock::{self, Millis};
use sandlot_core::{Error, Result, input};
use sandlot_image::{Progress, Reference};
use sandlot_sandboxes::sizes;
use serde_json::json;
use tokio::sync::Semaphore;

use super::recipe::{
    Action, BaseImage, DEFAULT_USER, NEWLINE, Recipe, START_DIRECTORY, Step, has_workdir, in_login_shell,
};
use super::uploads::{self, Archive};
use super::{BUILT_IN, Build, BuildFailure, E2bTemplates, KEPT_FOR, no_such, table, word};

const MAX_STEPS: usize = 250;
/// An account's further builds wait, since harnesses start more at once than its limit of jobs on images.
const BUILDS_AT_ONCE: usize = 4;
const MAX_LOG_BYTES: usize = 256 << 10;
/// About the memory that a line takes besides its text.
const LINE_COST: usize = 64;
const LOG_PAGE: usize = 100;
/// The logs that are kept of builds that have ended.
const MAX_ENDED_LOGS: usize = 256;
const READY_SECONDS: u32 = 600;
/// As in E2B, for a start command that has no check.
const DEFAULT_READY: &str = "sleep 20";

pub enum Base {
    Image { name: String, login: Option<RegistryLogin> },
    Template(String),
}

pub struct Definition {
    pub base: Base,
    pub steps: Vec<Step>,
    pub start_command: Option<String>,
    pub ready_command: Option<String>,
    /// Every step runs even if it is cached, and a base that came from a registry is pulled again.
    pub force: bool,
}

#[derive(Clone)]
pub struct LogLine {
    pub at: Timestamp,
    pub text: String,
}

#[derive(Default)]
pub(super) struct Log {
    lines: Vec<LogLine>,
    bytes: usize,
    pub ended_at: Option<Millis>,
}

impl Log {
    fn add(&mut self, text: &str) {
        if self.bytes <= MAX_LOG_BYTES {
            self.bytes += text.len() + LINE_COST;
            let text = if self.bytes <= MAX_LOG_BYTES { text } else { "(the rest of the log is left out)" };
            self.lines.push(LogLine { at: clock::timestamp(clock::now()), text: text.to_owned() });
        }
    }
}

fn failed_at(step: &str) -> impl Fn(Error) -> BuildFailure {
    move |error| BuildFailure { message: error.to_string(), step: Some(step.to_owned()) }
}

/// Names the client's step in place of a line in a Dockerfile that the client has never seen.
fn blame(recipe: &Recipe, error: &Error) -> BuildFailure {
    let located = error.message().split_once("Dockerfile line ").and_then(|(_, rest)| rest.split_once(": "));
    match located.and_then(|(line, cause)| Some((recipe.step_at(line.parse().ok()?)?, cause))) {
        Some((step, cause)) => BuildFailure { message: format!("step {step}: {cause}"), step: Some(step) },
        None => BuildFailure { message: error.to_string(), step: None },
    }
}

impl E2bTemplates {
    /// Keeps one archive, compressed or not, for the next build of `template` that copies `hash`.
    pub async fn upload(
        &self,
        caller: &Caller,
        template: &str,
        hash: &str,
        body: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<()> {
        let account = caller.whole_account()?;
        let name = (self.get(caller, template).await?.name, word("hash", hash)?);
        self.sandboxes.health().await?;
        self.accounts.check_storage(account, 0).await?;
        let archive = caller.unless_cut_off(self.uploads.receive(account, name, body)).await??;
        self.accounts.check_storage(account, archive.bytes).await?;
        self.uploads.keep(account, archive);
        Ok(())
    }

    /// Returns once the build has begun. Whatever is wrong with its steps is then its failure.
    pub async fn start_build(
        self: &Arc<Self>,
        caller: &Caller,
        template: &str,
        id: &str,
        definition: Definition,
    ) -> Result<()> {
        caller.whole_account()?;
        let (this, caller, build) = (self.clone(), caller.clone(), self.get_build(caller, template, id).await?);
        input::within("the number of steps", Some(definition.steps.len()), 0..=MAX_STEPS)?;
        self.tasks
            .detach(async move {
                if !table::begin(&this.store, &build.id, this.peers.node_name().unwrap_or_default()).await? {
                    return Err(Error::conflict("the build has been started already"));
                }
                let log = this.new_log(&build.id);
                this.tasks.clone().spawn(async move {
                    if let Err(error) = this.run_and_record(&caller, &build, definition, &log).await {
                        tracing::warn!(%error, "could not record the end of a template's build");
                    }
                    log.lock().ended_at = Some(clock::now());
                });
                Ok(())
            })
            .await
    }

    /// One page, from the line numbered `offset`.
    pub fn log(&self, build: &Build, offset: usize) -> Vec<LogLine> {
        let Some(log) = self.logs.lock().get(&build.id).cloned() else { return Vec::new() };
        log.lock().lines.iter().skip(offset).take(LOG_PAGE).cloned().collect()
    }

    fn new_log(&self, id: &str) -> Arc<Mutex<Log>> {
        let mut logs = self.logs.lock();
        let mut ends: Vec<_> = logs.values().filter_map(|log| log.lock().ended_at).collect();
        ends.sort_unstable();
        let oldest = ends.iter().rev().nth(MAX_ENDED_LOGS).copied().unwrap_or(clock::now() - KEPT_FOR);
        logs.retain(|_, log| log.lock().ended_at.is_none_or(|moment| moment > oldest));
        logs.entry(id.to_owned()).or_default().clone()
    }

    async fn run_and_record(
        &self,
        caller: &Caller,
        build: &Build,
        definition: Definition,
        log: &Arc<Mutex<Log>>,
    ) -> Result<()> {
        let log = log.clone();
        let progress = Progress::new(move |line| log.lock().add(line));
        let unplaced = |error: Error| BuildFailure { message: error.to_string(), step: None };
        let failure = match self.run(caller, build, definition, &progress).await {
            Ok(()) => match table::succeed(&self.store, build).await {
                Ok(true) => return Ok(()),
                Ok(false) => unplaced(no_such(&build.template)),
                Err(error) => unplaced(error),
            },
            Err(failure) => failure,
        };
        self.images.release_name(&build.account, &build.image()).await?;
        table::fail(&self.store, &build.id, &failure).await
    }

    async fn run(
        &self,
        caller: &Caller,
        build: &Build,
        Definition { base, steps, start_command, ready_command, force }: Definition,
        progress: &Progress,
    ) -> Result<(), BuildFailure> {
        let archives = self.take_uploads(build, &steps)?;
        let new = || Arc::new(Semaphore::new(BUILDS_AT_ONCE));
        let turns = self.turns.lock().entry(build.account.clone()).or_insert_with(new).clone();
        let _turn = self.tasks.until_shutdown(turns.acquire()).await.map_err(failed_at("base"))?;
        if !table::renew(&self.store, &build.id).await.map_err(failed_at("base"))? {
            return Err(failed_at("base")(Error::conflict("the build waited too long for its turn: build again")));
        }
        let (base, inherited) = self.resolve_base(caller, base).await.map_err(failed_at("base"))?;
        if force {
            self.pull_again(caller, &base.image, progress).await.map_err(failed_at("base"))?;
        }
        let recipe = Recipe::new(&base, &steps, &build.id);
        let recipe = recipe.map_err(|error| BuildFailure { message: error.to_string(), step: None })?;
        let resources = self.sandboxes.choose_size(&build.size()).map_err(failed_at("base"))?.resources;
        let request = BuildImage {
            name: build.image(),
            args: Some(json!({ NEWLINE: "\n" }).to_string()),
            size: self
                .sandboxes
                .sizes()
                .iter()
                .find(|size| sizes::holds(size, resources))
                .map(|size| size.name.clone()),
            no_cache: force,
            ..BuildImage::default()
        };
        let built = self.images.build_image(caller, request, uploads::context(recipe.dockerfile(), archives), progress);
        let built = caller.unless_cut_off(built).await.flatten().map_err(|error| blame(&recipe, &error))?;

        let own = (start_command.is_some() || ready_command.is_some()).then(|| {
            let ready = recipe.start_script(ready_command.as_deref().unwrap_or(DEFAULT_READY));
            StartCommand {
                argv: Some(in_login_shell(&recipe.start_script(start_command.as_deref().unwrap_or("true")))),
                user: Some(recipe.user().to_owned()),
                // The check is a script, so its words go in variables and not in its text.
                ready: Some(r#"exec /bin/bash -l -c "$SANDLOT_READY""#.to_owned()),
                env: [("SANDLOT_READY".to_owned(), ready), (START_DIRECTORY.to_owned(), built.workdir)].into(),
                timeout_seconds: Some(READY_SECONDS),
                ..StartCommand::default()
            }
        });
        if let Some(start) = own.or(inherited) {
            progress.say("Running the start command");
            let image = build.image();
            let set = self.images.set_start_command_at(caller, &image, Some(start), resources);
            set.await.map_err(failed_at("finalize"))?;
        }
        Ok(())
    }

    fn take_uploads(&self, build: &Build, steps: &[Step]) -> Result<Vec<Archive>, BuildFailure> {
        let mut archives = Vec::new();
        for (step, number) in steps.iter().zip(1..) {
            if let Action::Copy { hash, .. } = &step.action {
                let archive = self.uploads.take(&build.account, &build.template, &hash.to_lowercase());
                let missing = || Error::invalid(format!("the files of step {number} were not uploaded: build again"));
                archives.push(archive.ok_or_else(missing).map_err(failed_at(&u32::to_string(&number)))?);
            }
        }
        Ok(archives)
    }

    /// An image that is missing is pulled by the build itself.
    async fn pull_again(&self, caller: &Caller, name: &str, progress: &Progress) -> Result<()> {
        if self.images.get_image(caller, name).await.is_ok_and(|image| image.source == ImageSource::Pulled) {
            let request = PullImage { name: name.to_owned(), ..PullImage::default() };
            self.images.pull_image(caller, &request, progress).await?;
        }
        Ok(())
    }

    /// Also returns the start command of a base that is a template.
    async fn resolve_base(&self, caller: &Caller, base: Base) -> Result<(BaseImage, Option<StartCommand>)> {
        let (image, is_template) = match base {
            Base::Template(name) => {
                let image = self.resolve(caller, &name).await?.and_then(|found| found.image);
                (image.ok_or_else(|| no_such(&name))?, self.find_tagged(caller, &name).await?.is_some())
            }
            Base::Image { name, login } => {
                let reference: Reference = name.parse()?;
                if let Some(login) = login {
                    self.images.save_registry_login(caller, reference.registry(), login).await?;
                }
                let name = reference.to_string();
                let bare = name.strip_suffix(":latest").unwrap_or(&name);
                match BUILT_IN.iter().find(|(_, theirs, _)| *theirs == bare) {
                    Some((.., ours)) if !self.has_image(caller, &name).await? => ((*ours).to_owned(), false),
                    _ => (name, false),
                }
            }
        };
        if !is_template {
            let is_provisioned = BUILT_IN.iter().any(|(.., ours)| *ours == image);
            return Ok((BaseImage { image, is_provisioned, user: DEFAULT_USER.to_owned(), has_workdir: false }, None));
        }
        let parent = self.images.get_image(caller, &image).await?;
        Ok((
            BaseImage {
                image,
                is_provisioned: true,
                user: parent.user,
                has_workdir: has_workdir(&parent.workdir, &parent.env),
            },
            parent.start,
        ))
    }
}
