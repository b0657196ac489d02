//! `RUN`: from the cache, or in a sandbox.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::blueprint::Change;
use super::cache::Layer;
use super::lines::at_line;
use super::{Blueprint, Build, Host, Run, Sandbox};
use crate::digest::Key;
use crate::store::Temporary;
use crate::{Error, Progress, Scope, Store, files};

const LINES_KEPT_FOR_ERRORS: usize = 10;

pub(super) struct Runner<'a, H: Host> {
    store: &'a Store,
    build: &'a Build,
    host: &'a H,
    current: Option<Current<H::Sandbox>>,
    /// The size of the layers that this build has added to the cache.
    saved_bytes: u64,
}

struct Current<S> {
    sandbox: S,
    /// How many of the stage's changes it holds.
    changes: usize,
    _image: Option<Temporary>,
}

impl<'a, H: Host> Runner<'a, H> {
    pub fn new(store: &'a Store, build: &'a Build, host: &'a H) -> Self {
        Self { store, build, host, current: None, saved_bytes: 0 }
    }

    /// To be called before turning to another stage.
    pub async fn end_sandbox(&mut self) {
        if let Some(current) = self.current.take() {
            current.sandbox.end().await;
        }
    }

    pub async fn run(&mut self, blueprint: &mut Blueprint, line: usize, run: &Run) -> Result<(), H::Error> {
        let Build { scope, no_cache, progress, .. } = self.build;
        let entry = self.store.steps(scope).join(Key::default().with(&blueprint.content).with_json(run).finish());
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
        let (log, tail) = remembering(progress);
        if let Err(how) = current.sandbox.run(run, &log).await? {
            self.current = Some(current);
            let tail: String = tail.lock().iter().flat_map(|line| ["\n", line]).collect();
            return Err(at_line(line)(Error::Invalid(format!("RUN failed: {how}{tail}"))).into());
        }
        let changes = current.sandbox.changes().await?;
        let layer = self.store.save_step(scope, &entry, changes, self.saved_bytes).await?;
        self.saved_bytes += layer.data.size;
        blueprint.push(line, Change::Layer(layer.data), &layer.hash);
        current.changes = blueprint.changes.len();
        self.current = Some(current);
        Ok(())
    }

    async fn sandbox_holding(&mut self, blueprint: &Blueprint) -> Result<Current<H::Sandbox>, H::Error> {
        // A guest can catch up with a WORKDIR by itself, which saves writing an image for it.
        let only_directories_after = |held: usize| {
            blueprint.changes[held..].iter().all(|(_, change)| matches!(**change, Change::Directory { .. }))
        };
        if self.current.as_ref().is_some_and(|current| !only_directories_after(current.changes)) {
            self.end_sandbox().await;
        }
        let current = match (self.current.take(), &blueprint.base) {
            (Some(current), _) => current,
            (None, Some(base)) if only_directories_after(0) => {
                Current { sandbox: self.host.start(base).await?, changes: 0, _image: None }
            }
            (None, _) => {
                let (mut draft, whole) = (self.store.temporary_draft(&self.build.scope)?, blueprint.clone());
                let write = move || whole.fill(&mut draft.tree).and_then(|()| draft.publish_temporary(whole.config));
                let image = files::blocking(write).await?;
                let sandbox = self.host.start(&image.0).await?;
                Current { sandbox, changes: blueprint.changes.len(), _image: Some(image) }
            }
        };
        for (_, change) in &blueprint.changes[current.changes..] {
            if let Change::Directory { path, user } = &**change {
                current.sandbox.make_directory(path, user.as_deref()).await?;
            }
        }
        Ok(current)
    }
}

/// A log that also keeps its last lines.
fn remembering(progress: &Progress) -> (Progress, Arc<Mutex<VecDeque<String>>>) {
    let (progress, tail) = (progress.clone(), Arc::new(Mutex::new(VecDeque::new())));
    let kept = Arc::clone(&tail);
    let log = Progress::new(move |line| {
        progress.say(line);
        let mut kept = kept.lock();
        if kept.len() == LINES_KEPT_FOR_ERRORS {
            kept.pop_front();
        }
        kept.push_back(line.to_owned());
    });
    (log, tail)
}
