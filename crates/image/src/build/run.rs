//! `RUN`: from the cache, or in a sandbox.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::blueprint::Change;
use super::cache::Layer;
use super::copy::Item;
use super::lines::at_line;
use super::mounts::{Kind, Mount, Mounts};
use super::request::find;
use super::{Blueprint, Build, GuestMount, Host, MountContent, Run, Sandbox};
use crate::digest::Key;
use crate::stream::written_by;
use crate::tree::{Inode, InodeId, ROOT, Tree};
use crate::{Error, Progress, Result, Scope, Store, files};

const LINES_KEPT_FOR_ERRORS: usize = 10;

pub(super) struct Runner<'a, H: Host> {
    store: &'a Store,
    build: &'a Build,
    host: &'a H,
    current: Option<Current<H::Sandbox>>,
    /// The size of the layers that this build has added to the cache.
    saved_bytes: u64,
    /// The sizes of the cache mounts that it has saved, by their entries.
    cache_mount_bytes: HashMap<PathBuf, u64>,
}

pub(super) struct RunStep {
    pub line: usize,
    pub run: Run,
    pub mounts: Mounts,
    /// For each mount, the tree that its source is in.
    pub trees: Vec<Arc<Tree>>,
}

impl RunStep {
    /// Of what is mounted, only the files of bind mounts count.
    fn cache_key(&self, parent: &str) -> Result<String> {
        let mut key = Key::default().with(parent).with_json(&self.run);
        if !self.mounts.is_empty() {
            key = key.with_json(&self.mounts);
        }
        for (mount, tree) in self.mounts.list.iter().zip(&self.trees) {
            if matches!(mount.kind, Kind::Bind) {
                let (inode, keeps_owners) = (find(tree, &mount.source)?, mount.from.is_some());
                key = Item { tree: Arc::clone(tree), name: Vec::new(), inode, keeps_owners }.hash(key)?;
            }
        }
        Ok(key.finish())
    }
}

struct Current<S> {
    sandbox: S,
    /// How many of the stage's changes it holds.
    changes: usize,
}

impl<'a, H: Host> Runner<'a, H> {
    pub fn new(store: &'a Store, build: &'a Build, host: &'a H) -> Self {
        Self { store, build, host, current: None, saved_bytes: 0, cache_mount_bytes: HashMap::new() }
    }

    /// To be called before turning to another stage.
    pub async fn end_sandbox(&mut self) {
        if let Some(current) = self.current.take() {
            current.sandbox.end().await;
        }
    }

    pub async fn run(&mut self, blueprint: &mut Blueprint, step: RunStep) -> Result<(), H::Error> {
        let Build { scope, no_cache, progress, .. } = self.build;
        let (line, parent) = (step.line, blueprint.content.clone());
        let keyed = files::blocking(move || step.cache_key(&parent).map(|key| (key, step)));
        let (key, step) = keyed.await.map_err(at_line(line))?;
        let entry = self.store.steps(scope).join(key);
        // Servers that share the cache run each built-in step once between them.
        let _lock = match scope {
            Scope::BuiltIn => Some(files::lock(entry.with_extension("lock")).await?),
            Scope::Account(_) => None,
        };
        if let Some(layer) = Layer::open(&entry)?.filter(|_| !no_cache) {
            progress.say("(cached)");
            blueprint.push(line, Change::Layer(layer.data), &layer.hash);
            return Ok(());
        }
        let mut current = self.sandbox_holding(blueprint).await?;
        let (log, tail) = remembering(self.build);
        if let Err(how) = self.run_with_mounts(&current.sandbox, &step, &log).await? {
            self.current = Some(current);
            let tail: String = tail.lock().iter().flat_map(|line| ["\n", line]).collect();
            return Err(at_line(line)(Error::Invalid(format!("RUN failed: {how}{tail}"))).into());
        }
        let changes = current.sandbox.changes().await?;
        let layer = self.store.save_step(scope, &entry, changes, self.spent_bytes()).await?;
        self.saved_bytes += layer.data.size;
        blueprint.push(line, Change::Layer(layer.data), &layer.hash);
        current.changes = blueprint.changes.len();
        self.current = Some(current);
        Ok(())
    }

    fn spent_bytes(&self) -> u64 {
        self.saved_bytes + self.cache_mount_bytes.values().sum::<u64>()
    }

    /// The inner error says how the step failed.
    async fn run_with_mounts(
        &mut self,
        sandbox: &H::Sandbox,
        step: &RunStep,
        log: &Progress,
    ) -> Result<Result<(), String>, H::Error> {
        if step.mounts.wants_ssh {
            log.say("(no SSH agent is forwarded)");
        }
        if step.mounts.list.is_empty() {
            return sandbox.run(&step.run, log).await;
        }
        let mounts = step.mounts.list.iter().zip(&step.trees).map(|(mount, tree)| self.for_guest(mount, tree));
        let mounts = mounts.collect::<Result<_>>().map_err(at_line(step.line))?;
        if let Err(why) = sandbox.mount(mounts).await? {
            return Ok(Err(why));
        }
        let outcome = sandbox.run(&step.run, log).await?;
        // What a failed step downloaded is kept too, if its sandbox still answers.
        let saved = self.save_cache_mounts(sandbox, &step.mounts).await;
        if outcome.is_ok() {
            saved?;
            sandbox.unmount().await?;
        }
        Ok(outcome)
    }

    fn for_guest(&self, mount: &Mount, tree: &Arc<Tree>) -> Result<GuestMount> {
        let packed = |tree: Arc<Tree>, top: InodeId, keeps_owners: bool| {
            let pack = move |output: &mut dyn Write| tree.pack(top, H::Sandbox::MOUNT_ENTRY, keeps_owners, output);
            MountContent::Archive(written_by(pack))
        };
        let saved = self.cache_entry(mount).map(|entry| Layer::open(&entry)).transpose()?.flatten();
        let content = match (&mount.kind, saved) {
            (_, Some(Layer { mut data, .. })) => {
                MountContent::Archive(written_by(move |output| io::copy(&mut data, output).map(drop)))
            }
            (Kind::Tmpfs { bytes }, _) => MountContent::Tmpfs { bytes: *bytes },
            (Kind::Cache { ownership, .. }, _) if mount.from.is_none() => {
                let mut empty = self.store.loose_tree(&self.build.scope)?;
                empty.set_attributes(ROOT, (*ownership).into());
                packed(Arc::new(empty), ROOT, true)
            }
            (Kind::Bind | Kind::Cache { .. }, _) => {
                packed(Arc::clone(tree), find(tree, &mount.source)?, mount.from.is_some())
            }
            (Kind::Secret { id, ownership }, _) => {
                let value = self.build.context.secrets.get(id).unwrap_or_default();
                let mut holder = self.store.loose_tree(&self.build.scope)?;
                let content = holder.keep(value, value.len() as u64)?;
                let file = holder.add(ROOT, b"secret", Inode { attributes: (*ownership).into(), content })?;
                packed(Arc::new(holder), file, true)
            }
        };
        Ok(GuestMount { target: mount.target.clone(), read_only: mount.read_only, content })
    }

    /// Where the files of a cache mount are kept between steps. As in BuildKit, another owner means another cache.
    fn cache_entry(&self, mount: &Mount) -> Option<PathBuf> {
        let name = || Key::default().with("cache mount").with_json(&(&mount.kind, &mount.from)).finish();
        matches!(mount.kind, Kind::Cache { .. }).then(|| self.store.steps(&self.build.scope).join(name()))
    }

    async fn save_cache_mounts(&mut self, sandbox: &H::Sandbox, mounts: &Mounts) -> Result<(), H::Error> {
        for (index, mount) in mounts.list.iter().enumerate() {
            let Some(entry) = self.cache_entry(mount).filter(|_| !mount.read_only) else { continue };
            self.cache_mount_bytes.remove(&entry);
            let files = sandbox.mounted_files(index).await?;
            match self.store.save_step(&self.build.scope, &entry, files, self.spent_bytes()).await {
                Ok(saved) => drop(self.cache_mount_bytes.insert(entry, saved.data.size)),
                // A cache grows from build to build, and must not come to fail them all.
                Err(_) => {
                    self.build
                        .progress
                        .say(format!("(the cache at {} could not be kept, and is emptied)", mount.target));
                    let _ = std::fs::remove_file(entry);
                }
            }
        }
        Ok(())
    }

    async fn sandbox_holding(&mut self, blueprint: &mut Blueprint) -> Result<Current<H::Sandbox>, H::Error> {
        // A guest can catch up with a WORKDIR by itself, which saves writing an image for it.
        let only_directories_after =
            |held: usize| blueprint.changes[held..].iter().all(|step| matches!(step.change, Change::Directory { .. }));
        if self.current.as_ref().is_some_and(|current| !only_directories_after(current.changes)) {
            self.end_sandbox().await;
        }
        let current = match (self.current.take(), &blueprint.base) {
            (Some(current), _) => current,
            (None, Some(base)) if only_directories_after(0) => {
                Current { sandbox: self.host.start(base).await?, changes: 0 }
            }
            (None, _) => {
                self.build.progress.say("(preparing the files so far)");
                let (store, scope, whole) = (self.store.clone(), self.build.scope.clone(), blueprint.clone());
                let written = files::blocking(move || whole.write_temporary(&store, &scope)).await?;
                let image = &blueprint.written.insert(Arc::new(written)).image;
                Current { sandbox: self.host.start(image).await?, changes: blueprint.changes.len() }
            }
        };
        for step in &blueprint.changes[current.changes..] {
            if let Change::Directory { path, user } = &step.change {
                current.sandbox.make_directory(path, user.as_deref()).await?;
            }
        }
        Ok(current)
    }
}

/// The build's log for a step. It hides the secrets, and also keeps its last lines.
fn remembering(build: &Build) -> (Progress, Arc<Mutex<VecDeque<String>>>) {
    let (progress, secrets) = (build.progress.clone(), Arc::clone(&build.context.secrets));
    let tail = Arc::new(Mutex::new(VecDeque::new()));
    let kept = Arc::clone(&tail);
    let log = Progress::new(move |line| {
        let line = secrets.hide_in(line);
        progress.say(&line);
        let mut kept = kept.lock();
        if kept.len() == LINES_KEPT_FOR_ERRORS {
            kept.pop_front();
        }
        kept.push_back(line);
    });
    (log, tail)
}
