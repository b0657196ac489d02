//! Carries out a build's plan, and says how far it has come.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::blueprint::Change;
use super::copy::FileCopy;
use super::lines::at_line;
use super::plan::{Action, Origin, Plan, PlannedStep};
use super::request::Request;
use super::run::{RunStep, Runner};
use super::select::Selector;
use super::{Blueprint, Build, Host};
use crate::digest::Key;
use crate::tree::Tree;
use crate::{Error, Image, Progress, Result, Store, files};

const REPORT_EVERY: Duration = Duration::from_secs(15);
/// A step that takes longer than this says how long it took.
const NOTICEABLE: Duration = Duration::from_secs(1);

struct Builder<'a, H: Host> {
    store: &'a Store,
    build: &'a Build,
    host: &'a H,
    runner: Runner<'a, H>,
    selector: Selector,
    images: HashMap<String, Image>,
    /// In the order of the plan.
    built: Vec<Blueprint>,
    /// The files of the stages and images that steps have taken some from.
    sources: HashMap<Origin, Arc<Tree>>,
}

impl Store {
    /// Runs the steps that are not cached. [`Store::realize`] then writes the image.
    pub async fn build<H: Host>(&self, build: &Build, host: &H) -> Result<Blueprint, H::Error> {
        let plan = Plan::of(build, host).await?;
        let (runner, selector) = (Runner::new(self, build, host), Selector::new(self, &build.scope));
        let (images, built, sources) = Default::default();
        let mut builder = Builder { store: self, build, host, runner, selector, images, built, sources };
        let blueprint = builder.all_stages(plan).await;
        builder.runner.end_sandbox().await;
        blueprint
    }
}

impl<H: Host> Builder<'_, H> {
    async fn all_stages(&mut self, plan: Plan) -> Result<Blueprint, H::Error> {
        let (progress, total, mut number) = (&self.build.progress, plan.steps().count(), 0);
        self.images = plan.images;
        for stage in plan.stages {
            let mut blueprint = self.blueprint_of(&stage.base);
            // No quota counts temporary images, so a build holds only that of the stage at hand.
            self.built.iter_mut().for_each(|earlier| earlier.written = None);
            for PlannedStep { line, title, action } in stage.steps {
                number += 1;
                progress.say(format!("[{number}/{total}] line {line}: {title}"));
                reporting(progress, self.step(&mut blueprint, line, action)).await?;
            }
            self.runner.end_sandbox().await;
            blueprint.config = stage.config;
            self.built.push(blueprint);
        }
        Ok(self.built.pop().expect("a plan ends with its target"))
    }

    fn blueprint_of(&self, origin: &Origin) -> Blueprint {
        match origin {
            Origin::Scratch => Blueprint::on(None),
            Origin::Image(name) => Blueprint::on(self.images.get(name).cloned()),
            Origin::Stage(index) => self.built[*index].clone(),
        }
    }

    async fn step(&mut self, blueprint: &mut Blueprint, line: usize, action: Action) -> Result<(), H::Error> {
        match action {
            Action::None => {}
            Action::MakeDirectory { path, user } => {
                blueprint.config.workdir = path.clone();
                // This label is part of stored cache keys and image ids, so it cannot change.
                let hash = Key::default().with_json(&("folder", &path, &user)).finish();
                blueprint.push(line, Change::Directory { path, user }, &hash);
            }
            Action::Run { run, mounts, origins } => {
                let mut trees = Vec::new();
                for origin in origins {
                    trees.push(self.files_of(origin).await?);
                }
                self.runner.run(blueprint, RunStep { line, run, mounts, trees }).await?;
            }
            Action::Copy { request, origin } => {
                self.runner.end_sandbox().await;
                let (copy, hash) = self.copy(request, origin).await.map_err(at_line(line))?;
                blueprint.push(line, Change::FileCopy(copy), &hash);
            }
        }
        Ok(())
    }

    /// Also returns the hash of what is copied.
    async fn copy(&mut self, request: Request, origin: Option<Origin>) -> Result<(FileCopy, String)> {
        let mut items = Vec::new();
        for url in request.urls.clone() {
            let file = self.store.download(&url, self.host.outbound(), &self.build.scope).await?;
            if request.checksum.as_ref().is_some_and(|wanted| *wanted != file.hash) {
                return Err(Error::Invalid(format!("--checksum does not match the download's sha256:{}", file.hash)));
            }
            let (selector, unpacks) = (self.selector.clone(), request.unpacks_urls);
            items.push(files::blocking(move || selector.downloaded(&url, file, unpacks)).await?);
        }
        let (selector, keeps_owners) = (self.selector.clone(), origin.is_some());
        let source = self.files_of(origin).await?;
        files::blocking(move || {
            items.extend(selector.select(&request, &source, keeps_owners)?);
            let copy = FileCopy { items, placement: request.placement };
            copy.hash().map(|hash| (copy, hash))
        })
        .await
    }

    /// `None` is the context.
    async fn files_of(&mut self, origin: Option<Origin>) -> Result<Arc<Tree>> {
        let Some(origin) = origin else { return Ok(Arc::clone(&self.build.context.tree)) };
        if let Some(tree) = self.sources.get(&origin) {
            return Ok(Arc::clone(tree));
        }
        let (blueprint, mut tree) = (self.blueprint_of(&origin), self.store.loose_tree(&self.build.scope)?);
        let tree = files::blocking(move || blueprint.fill(&mut tree).map(|()| Arc::new(tree))).await?;
        self.sources.insert(origin, Arc::clone(&tree));
        Ok(tree)
    }
}

/// Shows that a step is alive even if it prints nothing.
async fn reporting<E>(progress: &Progress, step: impl Future<Output = Result<(), E>>) -> Result<(), E> {
    let (mut step, start) = (pin!(step), Instant::now());
    loop {
        match tokio::time::timeout(REPORT_EVERY, &mut step).await {
            Err(_) => progress.say(format!("(running for {} s)", start.elapsed().as_secs())),
            Ok(Ok(())) if start.elapsed() > NOTICEABLE => {
                progress.say(format!("(done in {:.1} s)", start.elapsed().as_secs_f64()));
                return Ok(());
            }
            Ok(outcome) => return outcome,
        }
    }
}
