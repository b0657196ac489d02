//! From a set of servers to an image that holds them, and a template in which they run.
//!
//! Each environment and each benchmark's data is a layer of its own, built once on the default
//! image. An image is a stack of the layers that a set needs, and a template is per set. A benchmark
//! that was [`prepared`] whole has one image for all its sets.

use std::collections::BTreeSet;
use std::sync::{Arc, Once};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use sandlot_api::local::{self as api};
use sandlot_api::sandboxes::CreateSandbox;
use sandlot_image::{Image, ImageLease, Progress};
use sandlot_node::guest::Guest;
use sandlot_node::{Origin, Resources};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_stream::wrappers::ReceiverStream;
use tracing::Span;

use sandlot_accounts::Caller;
use sandlot_control::images::{Recipe, for_sandbox};
use sandlot_control::templates::Template;
use sandlot_core::{Error, Result, ids};
use sandlot_peers::ArchiveName;
use sandlot_sandboxes::SandboxImage;

use crate::catalogue::{BASE_ENVIRONMENT, Server};
use crate::prepared::{self, PreparedImage};
use crate::startup::Startup;
use crate::table::Setup;
use crate::{Environments, WORKSPACE};

pub(super) const IMAGE_NAME: &str = "local-sandbox";
/// For one set. While one install waits for its registry, the other computes.
const CONCURRENT_INSTALLS: usize = 2;

pub enum Preparation {
    Step(String),
    Done(Result<()>),
}

/// What a local sandbox is restored from.
pub(super) struct Start {
    pub origin: Origin,
    /// Otherwise they have yet to be started.
    pub has_servers: bool,
}

impl Environments {
    pub async fn describe_catalogue(&self, caller: &Caller) -> Result<api::Catalogue> {
        caller.account()?;
        let mut imported = Vec::new();
        for benchmark in self.catalogue.benchmarks().collect::<Vec<_>>() {
            imported.extend(self.import_version(Some(benchmark)).await?.map(|_| benchmark));
        }
        Ok(self.catalogue.describe(|benchmark| imported.contains(&benchmark)))
    }

    /// Builds what an acquire of these servers would, or with none, all that the benchmark's client asks for.
    /// It goes on if the stream is dropped.
    pub fn prepare_servers(
        self: &Arc<Self>,
        caller: &Caller,
        benchmark: Option<String>,
        servers: Option<Vec<Server>>,
    ) -> Result<impl Stream<Item = Preparation> + use<>> {
        caller.require_admin()?;
        let resources = self.sandboxes.choose_size(&CreateSandbox::default())?.resources;
        let (reading, lines) = self.build_log.follow();
        let span = build_span(servers.as_deref().unwrap_or_default(), benchmark.as_deref());
        let built = self.run_build(span, move |environments, progress| async move {
            let _reading = reading;
            match servers {
                Some(servers) => environments.prepare_set(benchmark.as_deref(), &servers, resources, &progress).await,
                None => environments.prepare_benchmark(benchmark.as_deref(), resources, &progress).await,
            }
        });
        let done = stream::once(async { Preparation::Done(built.await) });
        Ok(ReceiverStream::new(lines).map(Preparation::Step).chain(done))
    }

    async fn prepare_benchmark(
        &self,
        benchmark: Option<&str>,
        resources: Resources,
        progress: &Progress,
    ) -> Result<()> {
        let mut sets = self.catalogue.sets(benchmark);
        let all = sets.concat();
        // One server may start in less time than a restore takes, so restoring first would double its wait.
        sets.extend(all.iter().map(|server| vec![server.clone()]));
        let (environments, import) = (environments_of(&all), self.import_version(benchmark).await?);
        let (image, _lease) = self.local_image(benchmark, &environments, import.as_deref(), progress).await?;
        // The template with no server is the one that all other sets start from.
        for servers in sets.iter().chain([&Vec::new()]) {
            self.local_template(&image, resources, servers, progress).await?;
        }
        let sets = sets.iter().map(|servers| prepared::names(servers)).collect();
        self.prepared.record(benchmark, PreparedImage { id: image.id, environments, import, sets }).await
    }

    async fn prepare_set(
        &self,
        benchmark: Option<&str>,
        servers: &[Server],
        resources: Resources,
        progress: &Progress,
    ) -> Result<()> {
        let (image, _lease) = self.image_for(benchmark, servers, progress).await?;
        self.local_template(&image, resources, servers, progress).await?;
        let Some(whole) = self.prepared.get(benchmark).filter(|whole| whole.id == image.id) else { return Ok(()) };
        self.prepared.record(benchmark, PreparedImage { sets: [prepared::names(servers)].into(), ..whole }).await
    }

    /// Keep the lease until a sandbox has the image.
    pub(super) fn build_local(
        self: &Arc<Self>,
        setup: Setup,
        resources: Resources,
    ) -> impl Future<Output = Result<(SandboxImage, Start, ImageLease)>> + use<> {
        let span = build_span(&setup.servers, setup.benchmark.as_deref());
        self.run_build(span, move |environments, progress| async move {
            let (image, lease) = environments.image_for(setup.benchmark.as_deref(), &setup.servers, &progress).await?;
            let start = environments.local_start(&image, resources, &setup, &progress).await?;
            Ok((image, start, lease))
        })
    }

    /// Starts at once, in a task of its own that only a shutdown stops.
    fn run_build<T, F, W>(self: &Arc<Self>, span: Span, work: W) -> impl Future<Output = Result<T>> + use<T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
        W: FnOnce(Arc<Self>, Progress) -> F + Send + 'static,
    {
        let environments = self.clone();
        self.tasks.detach(async move {
            let (build, announced) = (rand::random(), Arc::new(Once::new()));
            let progress = Progress::new({
                let (environments, announced, span) = (environments.clone(), announced.clone(), span.clone());
                move |line| {
                    announced
                        .call_once(|| tracing::info!(parent: &span, "building a set of servers for its first use"));
                    tracing::debug!(parent: &span, "{line}");
                    environments.build_log.say(build, line);
                }
            });
            let built = environments.tasks.until_shutdown(work(environments.clone(), progress)).await.flatten();
            environments.build_log.finish(build);
            // Its caller may be gone.
            match &built {
                Ok(_) if announced.is_completed() => tracing::info!(parent: &span, "a set of servers is built"),
                Ok(_) => {}
                Err(error) => tracing::warn!(parent: &span, %error, "could not build a set of servers"),
            }
            built
        })
    }

    /// The benchmark's prepared image if it has these servers, or else one with just what they need.
    async fn image_for(
        &self,
        benchmark: Option<&str>,
        servers: &[Server],
        progress: &Progress,
    ) -> Result<(SandboxImage, ImageLease)> {
        let (needed, import) = (environments_of(servers), self.import_version(benchmark).await?);
        if let Some(whole) = self.prepared.get(benchmark)
            && whole.import == import
            && whole.environments.is_superset(&needed)
            && let Some(lease) = self.node.images().lease(&whole.id).await?
        {
            return Ok((with_workspace(&self.node.images().get(&whole.id)?), lease));
        }
        self.local_image(benchmark, &needed, import.as_deref(), progress).await
    }

    async fn local_image(
        &self,
        benchmark: Option<&str>,
        environments: &BTreeSet<String>,
        import: Option<&str>,
        progress: &Progress,
    ) -> Result<(SandboxImage, ImageLease)> {
        let key = format!("{environments:?} {benchmark:?} {import:?}");
        let _building = self.builds.lock(&key).await;
        let known = self.built.lock().get(&key).cloned();
        if let Some(image) = known
            && let Some(lease) = self.node.images().lease(&image.id).await?
        {
            return Ok((image, lease));
        }

        let mut recipes = Vec::from_iter(self.data_recipe(benchmark).await?);
        recipes.extend(environments.iter().map(|name| self.catalogue.environment_recipe(name)));
        let (built, lease) = loop {
            let built = match self.images.fetch_built_in(&recipes).await? {
                Some(fetched) => fetched,
                None => self.build_image(benchmark, environments, &recipes, progress).await?,
            };
            // One that was found in the cache may have been evicted since. One that is new cannot have been.
            if let Some(lease) = self.node.images().lease(&built.id).await? {
                break (built, lease);
            }
        };
        if let Err(error) = self.evict_local_images().await {
            tracing::warn!(%error, "could not remove old images from the cache");
        }
        let image = with_workspace(&built);
        self.built.lock().insert(key, image.clone());
        Ok((image, lease))
    }

    /// What fills the workspace, if anything does.
    async fn data_recipe(&self, benchmark: Option<&str>) -> Result<Option<Recipe>> {
        let Some(benchmark) = benchmark else { return Ok(None) };
        let mut imported = None;
        if let Some(mut file) = self.open_archive(&ArchiveName::import(benchmark)).await? {
            let read = file.read_to_end(imported.insert(Vec::new())).await;
            read.map_err(|cause| Error::internal("reading an import", cause))?;
        }
        Ok(self.catalogue.data_recipe(benchmark, imported))
    }

    /// `recipes` has the benchmark's data if there is any, and then the environments in their order.
    async fn build_image(
        &self,
        benchmark: Option<&str>,
        environments: &BTreeSet<String>,
        recipes: &[Recipe],
        progress: &Progress,
    ) -> Result<Image> {
        let (data, installs) = recipes.split_at(recipes.len() - environments.len());
        // First, so that nobody waits for installs only to learn that the data cannot be had.
        if let (Some(benchmark), [recipe]) = (benchmark, data) {
            self.images.build_steps(recipe, progress).await.map_err(|error| {
                Error::unavailable(format!(
                    "the data of {benchmark} cannot be had. Give it from a directory with \
                     `sandlot env import {benchmark} DIRECTORY`. The cause: {error}"
                ))
            })?;
        }
        let installs = environments.iter().zip(installs).map(|(name, recipe)| async move {
            let built = self.images.build_steps(recipe, progress).await.map(drop);
            built.map_err(|error| Error::unavailable(format!("the environment {name} could not be built: {error}")))
        });
        let installs: Vec<_> = installs.collect();
        stream::iter(installs).buffered(CONCURRENT_INSTALLS).try_collect::<()>().await?;
        // Installs take no permit, so that a small set never waits for a large one's. Each runs once however many ask.
        let _permit = self.stacking.acquire().await;
        progress.say("Stacking the layers");
        self.images.build_built_in(recipes, &Progress::silent()).await
    }

    /// Keeps the images for sets of servers within `--local-image-cache-mib`. An evicted one is stacked again on demand.
    pub(super) async fn evict_local_images(&self) -> Result<()> {
        let mut in_use = self.prepared.image_ids();
        in_use.extend(self.sandboxes.all().iter().map(|live| live.record().spec.image.id.clone()));
        if self.node.images().evict(self.image_cache_mib.saturating_mul(1 << 20), &in_use).await? {
            // Templates hold links to their image, and its space is free only once they are gone too.
            self.templates.remove_without_image().await?;
            self.node.clean_up().await;
        }
        Ok(())
    }

    /// In a prepared image, a set that has no template gets none: starting its servers is quicker than making one.
    pub(super) async fn local_start(
        &self,
        image: &SandboxImage,
        resources: Resources,
        setup: &Setup,
        progress: &Progress,
    ) -> Result<Start> {
        let whole = self.prepared.get(setup.benchmark.as_deref()).filter(|whole| whole.id == image.id);
        let has_servers = whole.is_none_or(|whole| whole.sets.contains(&prepared::names(&setup.servers)));
        let servers = if has_servers { &setup.servers[..] } else { &[] };
        Ok(Start { origin: self.local_template(image, resources, servers, progress).await?, has_servers })
    }

    async fn local_template(
        &self,
        image: &SandboxImage,
        resources: Resources,
        servers: &[Server],
        progress: &Progress,
    ) -> Result<Origin> {
        let startup = Startup::of(image, servers);
        let key = format!("local {}", ids::digest(json!([startup.launches, startup.directories]).to_string()));
        let template = Template { key, image: image.id.clone(), resources, account: None, for_volumes: false };
        let progress = progress.clone();
        let id = self.templates.ensure(template, move |guest: Guest| async move {
            progress.say(if startup.launches.is_empty() { "Starting the image" } else { "Starting the servers" });
            startup.run(&guest).await
        });
        Ok(Origin::Snapshot { id: id.await?, processes: true })
    }
}

fn with_workspace(built: &Image) -> SandboxImage {
    let mut image = SandboxImage { workdir: WORKSPACE.into(), ..for_sandbox(IMAGE_NAME.into(), built) };
    image.env.insert("AGENT_WORKSPACE".into(), WORKSPACE.into());
    image
}

fn environments_of(servers: &[Server]) -> BTreeSet<String> {
    servers.iter().flat_map(|server| server.environments.clone()).chain([BASE_ENVIRONMENT.into()]).collect()
}

fn build_span(servers: &[Server], benchmark: Option<&str>) -> Span {
    let servers = servers.iter().map(|server| server.name.as_str()).collect::<Vec<_>>().join(", ");
    tracing::info_span!("local", servers, benchmark)
}
