//! An image that has not been written: a base, and the changes that a build made to it.

use std::sync::Arc;

use super::copy::{FileCopy, find_owner};
use super::lines::at_line;
use crate::digest::Key;
use crate::store::{image_id, remove_guest_files};
use crate::tree::{Attributes, Extent, Tree};
use crate::{Config, Image, Result, Scope, Store, erofs, files};

pub(super) enum Change {
    Layer(Extent),
    Directory { path: String, user: Option<String> },
    FileCopy(FileCopy),
}

/// Cheap to make when every step is cached: no file system is read until it is written.
#[derive(Clone)]
pub struct Blueprint {
    pub config: Config,
    pub(super) base: Option<Image>,
    /// With the Dockerfile line of each.
    pub(super) changes: Vec<(usize, Arc<Change>)>,
    /// A hash of the base and every change: the parent in cache keys.
    pub(super) content: String,
}

impl Blueprint {
    /// `None` is `FROM scratch`.
    pub fn on(base: Option<Image>) -> Self {
        let config = base.as_ref().map(|image| image.config.clone()).unwrap_or_default();
        let content = base.as_ref().map(|image| image.id.to_string()).unwrap_or_default();
        Self { config, base, changes: Vec::new(), content }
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
        self.changes.push((line, Arc::new(change)));
        self.content = Key::default().with(&self.content).with(hash).finish();
    }

    pub(super) fn fill(&self, tree: &mut Tree) -> Result<()> {
        if let Some(base) = &self.base {
            erofs::read(&base.root, tree)?;
            remove_guest_files(tree);
        }
        self.changes.iter().try_for_each(|(line, change)| change.apply(tree).map_err(at_line(*line)))
    }
}

impl Change {
    fn apply(&self, tree: &mut Tree) -> Result<()> {
        match self {
            Self::Layer(data) => tree.apply_layer(data.clone()),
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
        let mut draft = self.draft(scope)?;
        files::blocking(move || {
            blueprint.fill(&mut draft.tree)?;
            draft.publish(id, blueprint.config)
        })
        .await
    }
}
