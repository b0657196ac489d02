//! An image that has not been written: a base, and the changes that a build made to it.

use std::sync::Arc;

use super::copy::{FileCopy, find_owner};
use super::lines::at_line;
use crate::digest::Key;
use crate::draft::{Draft, Steps, remove_guest_files};
use crate::store::{Temporary, image_id};
use crate::tree::{Attributes, Extent, Tree};
use crate::{Config, Image, Result, Scope, Store, files, layers};

pub(super) enum Change {
    Layer(Extent),
    Directory { path: String, user: Option<String> },
    FileCopy(FileCopy),
}

pub(super) struct Step {
    /// In the Dockerfile.
    line: usize,
    pub change: Change,
    hash: String,
}

/// Cheap to make when every step is cached: no file system is read until it is written.
#[derive(Clone)]
pub struct Blueprint {
    pub config: Config,
    pub(super) base: Option<Image>,
    pub(super) changes: Vec<Arc<Step>>,
    /// A hash of the base and every change: the parent in cache keys.
    pub(super) content: String,
    /// The last image that was written of it for a `RUN`. The next one finds those layers there.
    pub(super) written: Option<Arc<Temporary>>,
}

impl Blueprint {
    /// `None` is `FROM scratch`.
    pub fn on(base: Option<Image>) -> Self {
        let config = base.as_ref().map(|image| image.config.clone()).unwrap_or_default();
        let content = base.as_ref().map(|image| image.id.to_string()).unwrap_or_default();
        Self { config, base, changes: Vec::new(), content, written: None }
    }

    /// Adds the files and variables of another build on the same base.
    pub fn stack(&mut self, other: &Self) {
        let inherited = other.base.as_ref().map(|base| &base.config.env);
        let set =
            other.config.env.iter().filter(|&(name, value)| inherited.and_then(|env| env.get(name)) != Some(value));
        self.config.env.extend(set.map(|(name, value)| (name.clone(), value.clone())));
        self.changes.extend(other.changes.iter().cloned());
        self.content = Key::default().with(&self.content).with(&other.content).finish();
    }

    pub(super) fn push(&mut self, line: usize, change: Change, hash: &str) {
        self.changes.push(Arc::new(Step { line, change, hash: hash.to_owned() }));
        self.content = Key::default().with(&self.content).with(hash).finish();
    }

    pub(super) fn fill(&self, tree: &mut Tree) -> Result<()> {
        if let Some(base) = &self.base {
            layers::read_all(&base.layers, tree)?;
            remove_guest_files(tree);
        }
        self.changes.iter().try_for_each(|step| step.change.apply(tree).map_err(at_line(step.line)))
    }

    fn steps<'a>(&'a self, scope: &'a Scope) -> Steps<'a> {
        Steps { scope, base: self.base.as_ref(), hashes: self.changes.iter().map(|step| step.hash.as_str()).collect() }
    }

    /// Makes a layer of each change that the draft lacks.
    fn complete(&self, mut draft: Draft) -> Result<Draft> {
        for Step { line, change, hash } in self.changes[draft.stored_steps..].iter().map(Arc::as_ref) {
            change.apply(&mut draft.tree).and_then(|()| draft.end_step(hash)).map_err(at_line(*line))?;
        }
        Ok(draft)
    }

    /// It blocks.
    pub(super) fn write_temporary(self, store: &Store, scope: &Scope) -> Result<Temporary> {
        self.complete(store.temporary_draft(&self.steps(scope))?)?.publish_temporary(self.config)
    }
}

impl Change {
    fn apply(&self, tree: &mut Tree) -> Result<()> {
        match self {
            Self::Layer(data) => tree.apply_step(data.clone()),
            Self::FileCopy(copy) => copy.apply(tree),
            Self::Directory { path, .. } if tree.is_directory(path.as_bytes()) => Ok(()),
            Self::Directory { path, user } => {
                let (uid, gid) = user.as_deref().map_or(Ok((0, 0)), |user| find_owner(tree, user))?;
                tree.make_directories(path.as_bytes(), Attributes { uid, gid, ..Attributes::of_root(0o755) }).map(drop)
            }
        }
    }
}

impl Store {
    /// Writes the image, unless the scope has it already.
    pub async fn realize(&self, blueprint: Blueprint, scope: &Scope) -> Result<Image> {
        let id = image_id(scope, &blueprint.content, &blueprint.config);
        if let Ok(image) = self.get(&id) {
            return Ok(image);
        }
        let (store, scope) = (self.clone(), scope.clone());
        files::blocking(move || {
            let draft = blueprint.complete(store.draft(&blueprint.steps(&scope))?)?;
            draft.publish(id, blueprint.config.clone())
        })
        .await
    }
}
