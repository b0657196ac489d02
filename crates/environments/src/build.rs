//! From a set of servers to an image that holds them, and a template in which they run.
//!
//! Each environment and each benchmark's data is a layer of its own, built once on the default
//! image. An image is a stack of the layers that a set needs, and a template is per set.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Once};

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use sandlot_api::local::{self as api};
use sandlot_api::sandboxes::CreateSandbox;
use sandlot_image::{Image, ImageLease, Progress};
use sandlot_node::guest::Guest;
use sandlot_node::{Origin, Resources};
use sandlot_protocol::hosted::{Event, Launch, Members, Outcome, Poll, Request, Ticket};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_stream::wrappers::ReceiverStream;

use sandlot_accounts::Caller;
use sandlot_control::images::{Recipe, for_sandbox};
use sandlot_control::templates::Template;
use sandlot_core::{Error, Result, ids, input};
use sandlot_peers::ArchiveName;
use sandlot_sandboxes::SandboxImage;

use crate::catalogue::{BASE_ENVIRONMENT, Server};
use crate::incoming::cut_off;
use crate::mail::MailAccount;
use crate::table::Setup;
use crate::{Environments, WORKSPACE, run_helper, servers};

pub(super) const IMAGE_NAME: &str = "local-sandbox";
/// An import is held in memory while its layer is built.
const MAX_IMPORT_BYTES: u64 = 512 << 20;
/// Progress that a slow reader has not taken is dropped beyond this.
const MAX_UNREAD_STEPS: usize = 1024;
/// For one set. While one install waits for its registry, the other computes.
const CONCURRENT_INSTALLS: usize = 2;
/// Long polls that a server gets to list its tools.
const LISTING_POLLS: usize = 15;

pub enum Preparation {
    Step(String),
    Done(Result<()>),
}

impl Environments {
    pub async fn describe_catalogue(&self, caller: &Caller) -> Result<api::Catalogue> {
        caller.account()?;
        let mut imported = Vec::new();
        for benchmark in self.catalogue.benchmarks().collect::<Vec<_>>() {
            imported.extend(self.archives().version(&ArchiveName::import(benchmark)).await?.map(|_| benchmark));
        }
        Ok(self.catalogue.describe(|benchmark| imported.contains(&benchmark)))
    }

    /// Builds what an acquire of these servers would. It goes on if the stream is dropped.
    pub fn prepare_servers(
        self: &Arc<Self>,
        caller: &Caller,
        setup: Setup,
    ) -> Result<impl Stream<Item = Preparation> + use<>> {
        caller.require_admin()?;
        let resources = self.sandboxes.choose_size(&CreateSandbox::default())?.resources;
        let (steps, receiver) = tokio::sync::mpsc::channel(MAX_UNREAD_STEPS);
        let built =
            self.build_local(setup, resources, Progress::new(move |line| drop(steps.try_send(line.to_owned()))));
        // The steps end when the build drops its listener.
        let done = stream::once(async { Preparation::Done(built.await.map(drop)) });
        Ok(ReceiverStream::new(receiver).map(Preparation::Step).chain(done))
    }

    pub async fn import_benchmark_data(
        &self,
        caller: &Caller,
        benchmark: &str,
        archive: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<()> {
        self.check_benchmark(caller, benchmark)?;
        let received = self.incoming.receive(archive.map_err(cut_off), MAX_IMPORT_BYTES).await?;
        if received.inspect().await?.files == 0 {
            return Err(Error::invalid("there is no file in it, and an empty workspace would spoil every score"));
        }
        self.archives().keep(received.path, &ArchiveName::import(benchmark)).await
    }

    pub async fn remove_benchmark_data(&self, caller: &Caller, benchmark: &str) -> Result<()> {
        self.check_benchmark(caller, benchmark)?;
        self.archives().remove(&ArchiveName::import(benchmark)).await
    }

    fn check_benchmark(&self, caller: &Caller, name: &str) -> Result<()> {
        caller.require_admin()?;
        let known: Vec<&str> = self.catalogue.benchmarks().collect();
        if known.contains(&name) {
            return Ok(());
        }
        Err(Error::not_found(format!("there is no benchmark {}; there are {}", input::quoted(name), known.join(", "))))
    }

    /// Starts at once, in a task of its own that only a shutdown stops. Keep the lease until a sandbox has the image.
    pub(super) fn build_local(
        self: &Arc<Self>,
        setup: Setup,
        resources: Resources,
        listener: Progress,
    ) -> impl Future<Output = Result<(SandboxImage, Origin, ImageLease)>> + use<> {
        let environments = self.clone();
        self.tasks.detach(async move {
            let servers = setup.servers.iter().map(|server| server.name.as_str()).collect::<Vec<_>>().join(", ");
            let span = tracing::info_span!("local", servers, benchmark = setup.benchmark);
            let (announced, told) = (Arc::new(Once::new()), span.clone());
            let progress = Progress::new({
                let announced = announced.clone();
                move |line| {
                    announced
                        .call_once(|| tracing::info!(parent: &told, "building a set of servers for its first use"));
                    tracing::debug!(parent: &told, "{line}");
                    listener.say(line);
                }
            });
            let built = async {
                let (image, lease) = environments.local_image(&setup, &progress).await?;
                let origin = environments.local_template(&image, resources, &setup.servers, &progress).await?;
                Ok((image, origin, lease))
            };
            let built = environments.tasks.until_shutdown(built).await.flatten();
            // Its caller may be gone.
            match &built {
                Ok(_) if announced.is_completed() => tracing::info!(parent: &span, "a set of servers is built"),
                Ok(_) => {}
                Err(error) => tracing::warn!(parent: &span, %error, "could not build a set of servers"),
            }
            built
        })
    }

    async fn local_image(&self, setup: &Setup, progress: &Progress) -> Result<(SandboxImage, ImageLease)> {
        let needed = setup.servers.iter().flat_map(|server| &server.environments).map(String::as_str);
        let environments: BTreeSet<&str> = needed.chain([BASE_ENVIRONMENT]).collect();
        let benchmark = setup.benchmark.as_deref();
        let version = match benchmark {
            Some(benchmark) => self.archives().version(&ArchiveName::import(benchmark)).await?,
            None => None,
        };
        let key = format!("{environments:?} {benchmark:?} {version:?}");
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
                None => self.build_image(benchmark, &environments, &recipes, progress).await?,
            };
            // One that was found in the cache may have been evicted since. One that is new cannot have been.
            if let Some(lease) = self.node.images().lease(&built.id).await? {
                break (built, lease);
            }
        };
        if let Err(error) = self.evict_local_images().await {
            tracing::warn!(%error, "could not remove old images from the cache");
        }
        let mut image = SandboxImage { workdir: WORKSPACE.into(), ..for_sandbox(IMAGE_NAME.into(), &built) };
        image.env.insert("AGENT_WORKSPACE".into(), WORKSPACE.into());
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
        environments: &BTreeSet<&str>,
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
        let in_use: Vec<_> = self.sandboxes.all().iter().map(|live| live.record().spec.image.id.clone()).collect();
        if self.node.images().evict(self.image_cache_mib.saturating_mul(1 << 20), &in_use).await? {
            // Templates hold links to their image, and its space is free only once they are gone too.
            self.templates.remove_without_image().await?;
            self.node.clean_up().await;
        }
        Ok(())
    }

    pub(super) async fn local_template(
        self: &Arc<Self>,
        image: &SandboxImage,
        resources: Resources,
        servers: &[Server],
        progress: &Progress,
    ) -> Result<Origin> {
        let directories: BTreeSet<String> = servers.iter().flat_map(|server| server.folders.clone()).collect();
        let account = MailAccount::default_for(None);
        let mut launches: Vec<Launch> =
            servers.iter().map(|server| servers::launch(server, image.env.clone(), &account)).collect();
        launches.sort_by(|one, other| one.name.cmp(&other.name));
        let key = format!("local {}", ids::digest(json!([launches, directories]).to_string()));
        let template = Template { key, image: image.id.clone(), resources, account: None };
        let progress = progress.clone();
        let id = self.templates.ensure(template, move |guest: Guest| async move {
            progress.say("Starting the servers");
            if !directories.is_empty() {
                run_helper(
                    &guest,
                    ["mkdir", "--parents", "--"].map(String::from).into_iter().chain(directories).collect(),
                )
                .await?;
            }
            try_join_all(launches.into_iter().map(|launch| list_tools(&guest, launch))).await.map(drop)
        });
        Ok(Origin::Snapshot { id: id.await?, processes: true })
    }
}

/// Proves that the server works, and leaves it warm for the first thing that every client asks.
async fn list_tools(guest: &Guest, server: Launch) -> Result<()> {
    let failed =
        |cause: &dyn std::fmt::Display| Error::unavailable(format!("{} could not be prepared: {cause}", server.name));
    let greeting = guest.greet_server(&server).await.map_err(|error| failed(&error))?;
    if Members::of(&greeting).object("capabilities").raw("tools").is_none() {
        return Ok(());
    }
    let ticket = Ticket(rand::random());
    let request = Request { server: server.clone(), ticket, alias: None, method: "tools/list".into(), params: None };
    let mut batch = guest.request_of_server(&request).await?;
    for _ in 0..LISTING_POLLS {
        match batch.events.pop() {
            Some((_, Event::End(Outcome::Result(_)))) => return Ok(()),
            Some((_, Event::End(Outcome::Error(error)))) => {
                return Err(failed(&format_args!("tools/list gave {error}")));
            }
            _ => {
                batch =
                    guest.poll_request(&Poll { instance: server.instance.clone(), ticket, from: batch.next }).await?
            }
        }
    }
    Err(failed(&"it does not answer tools/list"))
}
