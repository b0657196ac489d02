//! An image that is being put together, one step and one layer at a time.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::digest::Key;
use crate::error::Context;
use crate::layers::{self, Layer, file_name};
use crate::store::{Temporary, write_metadata};
use crate::tree::{Attributes, BLOCK, Inode, InodeId, ROOT, Spool, Tree};
use crate::{Config, Image, ImageId, Result, Scope, Store, erofs, small_layers};

/// The steps beyond this many layers share one.
const MAX_SEPARATE_LAYERS: usize = 127;
/// A base that has come to have this many, by one build or commit upon another, is merged into the new first layer.
const MAX_BASE_LAYERS: usize = 256;
/// Where the data of the next layer gathers.
const NEXT_FILE: &str = "next";

/// Dropping it leaves nothing behind. Its methods block.
pub(crate) struct Draft {
    pub tree: Tree,
    /// How many of the steps it began with, because their layers were stored already.
    pub stored_steps: usize,
    store: Store,
    scope: Scope,
    directory: TempDir,
    layers: Vec<Layer>,
    /// Names the tree as it is after the last step.
    top: Option<ImageId>,
    /// The cache holds each image as one file, which any server can evict or fetch by itself.
    is_flat: bool,
    agent: Option<InodeId>,
}

/// What an image is made of: a base, or nothing, and a hash of each step that changes it.
pub(crate) struct Steps<'a> {
    pub scope: &'a Scope,
    pub base: Option<&'a Image>,
    pub hashes: Vec<&'a str>,
}

impl Steps<'_> {
    fn base_id(&self) -> Option<ImageId> {
        Some(self.base?.layers.last()?.id.clone())
    }

    /// The id of the layer that each step gives.
    pub fn ids(&self) -> Vec<ImageId> {
        let next = |top: &mut Option<ImageId>, hash: &&str| {
            *top = Some(layer_id(self.scope, top.as_ref(), hash));
            top.clone()
        };
        self.hashes.iter().scan(self.base_id(), next).collect()
    }
}

/// The scope is part of it, so no account can name, or tell the presence of, another's layer.
fn layer_id(scope: &Scope, below: Option<&ImageId>, hash: &str) -> ImageId {
    ImageId(Key::default().with("layer").with_json(scope).with_json(&below).with(hash).finish())
}

impl Store {
    pub(crate) fn draft(&self, steps: &Steps) -> Result<Draft> {
        Draft::new(self, &self.directory(steps.scope), steps, *steps.scope == Scope::BuiltIn)
    }

    /// For [`Draft::publish_temporary`].
    pub(crate) fn temporary_draft(&self, steps: &Steps) -> Result<Draft> {
        Draft::new(self, &self.own_directory(), steps, false)
    }
}

fn next_file(directory: &Path) -> Result<File> {
    let file = File::create_new(directory.join(NEXT_FILE)).context("making an image")?;
    // Runtimes read it under other user ids. An account's is guarded by the directory above.
    file.set_permissions(PermissionsExt::from_mode(0o644)).context("making an image")?;
    Ok(file)
}

impl Draft {
    fn new(store: &Store, images: &Path, steps: &Steps, is_flat: bool) -> Result<Self> {
        let base = steps.base.map_or(&[][..], |base| &base.layers);
        let shares_base = !is_flat && base.len() < MAX_BASE_LAYERS;
        let tops = [vec![steps.base_id()], steps.ids().into_iter().map(Some).collect()].concat();
        // The image that a layer is found in may be removed at any moment, and then it does not link.
        let stored = tops.iter().enumerate().rev().filter(|_| shares_base).find_map(|(count, top)| {
            layers::link_all(&store.layers_up_to(top.as_ref()?)?, images).ok().map(|linked| (count, linked))
        });
        let (stored_steps, (directory, layers)) = match stored {
            Some(stored) => stored,
            None => (0, layers::link_all(if shares_base { base } else { &[] }, images)?),
        };
        let mut tree = Tree::new(next_file(directory.path())?, store.limits(steps.scope));
        layers::read_all(if shares_base { &layers } else { base }, &mut tree)?;
        let agent = tree.find(b".sandlot/init").filter(|_| !layers.is_empty());
        if !layers.is_empty() {
            tree.set_baseline();
        }
        let (store, scope, top) = (store.clone(), steps.scope.clone(), tops[stored_steps].clone());
        Ok(Self { tree, stored_steps, store, scope, directory, layers, top, is_flat, agent })
    }

    /// Makes a layer of what the step with this hash has done to the tree.
    pub fn end_step(&mut self, hash: &str) -> Result<()> {
        self.top = Some(layer_id(&self.scope, self.top.as_ref(), hash));
        // After every step, so that an image can begin with any other's layers, and a guest with any of its first ones.
        self.add_guest_files()?;
        if self.is_flat || self.layers.len() >= MAX_SEPARATE_LAYERS { Ok(()) } else { self.write_layer() }
    }

    fn write_layer(&mut self) -> Result<()> {
        let Some(id) = self.top.clone() else { return Ok(()) };
        let changes = (!self.layers.is_empty()).then(|| self.tree.changes());
        // Or each of many tiny layers could store a huge file again, just by linking to it.
        self.tree.count_bytes(changes.as_ref().map_or(0, |changes| changes.repeated_bytes))?;
        let (next, path) = (self.path(NEXT_FILE), self.path(&file_name(self.layers.len())));
        let (inodes, spool) = self.tree.parts();
        if changes.as_ref().is_none_or(|changes| changes.names > 0) {
            erofs::write(changes.as_ref().map_or(inodes, |changes| &changes.inodes), spool)?;
            fs::rename(&next, &path).context("writing an image")?;
            let copy_cost = changes.and_then(|changes| small_layers::copy_cost(&changes, spool.end));
            self.layers.push(Layer { id, is_built_in: false, copy_cost, path, bytes: 0 });
            *spool = Spool::new(next_file(self.directory.path())?);
        } else if spool.end > BLOCK {
            fs::remove_file(next).context("writing an image")?;
            *spool = Spool::new(next_file(self.directory.path())?);
        }
        self.tree.set_baseline();
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn publish(mut self, id: ImageId, config: Config) -> Result<Image> {
        self.finish(&config)?;
        let Self { store, directory, layers, is_flat, .. } = self;
        if is_flat {
            store.publish_built_in(directory.path(), &id)
        } else {
            store.publish(directory.path(), &layers, &id, &config)
        }
    }

    /// Under an id of its own, and without waiting for the disk.
    pub fn publish_temporary(mut self, config: Config) -> Result<Temporary> {
        self.finish(&config)?;
        self.store.publish_temporary(self.directory.path())
    }

    fn finish(&mut self, config: &Config) -> Result<()> {
        if !self.tree.is_directory(config.workdir.as_bytes()) || self.top.is_none() {
            let made = self.tree.make_directories(config.workdir.as_bytes(), Attributes::of_root(0o755));
            made.map_err(|error| error.about("WORKDIR"))?;
            self.top = Some(layer_id(&self.scope, self.top.as_ref(), &format!("WORKDIR {}", config.workdir)));
        }
        self.add_guest_files()?;
        self.write_layer()?;
        fs::remove_file(self.path(NEXT_FILE)).context("writing an image")?;
        write_metadata(self.directory.path(), config, if self.is_flat { &[] } else { &self.layers })
    }

    /// Adds what every guest needs, over whatever the steps put there. What is as it should be is left alone.
    fn add_guest_files(&mut self) -> Result<()> {
        for name in [&b"proc"[..], b"sys", b"dev"] {
            self.reset_directory(name, None)?;
        }
        if let Some(home) = self.reset_directory(b".sandlot", Some(b"init"))? {
            if let Some(agent) = self.agent {
                self.tree.link(home, b"init", agent)?;
            } else {
                let program = self.store.settings.agent;
                let content = self.tree.keep(program, program.len() as u64)?;
                let attributes = Attributes::of_root(0o755);
                self.agent = Some(self.tree.add(home, b"init", Inode { attributes, content })?);
            }
        }
        let tree = &mut self.tree;
        if !tree.is_directory(b"etc") {
            tree.make_directories(b"etc", Attributes::of_root(0o755))?;
        }
        // gVisor mounts memory over a /tmp that is empty.
        if tree.find(b"tmp/.sandlot").is_none() {
            let tmp = tree.make_directories(b"tmp", Attributes::of_root(0o1777))?;
            let content = tree.keep(std::io::empty(), 0)?;
            tree.add(tmp, b".sandlot", Inode { attributes: Attributes::of_root(0o444), content })?;
        }
        Ok(())
    }

    /// Makes `/name` a new, empty directory and returns it, unless it is one that holds only the agent, as `agent_name`,
    /// or without that name, nothing.
    fn reset_directory(&mut self, name: &[u8], agent_name: Option<&[u8]>) -> Result<Option<InodeId>> {
        let (tree, attributes) = (&mut self.tree, Attributes::of_root(0o755));
        let is_right = |id| {
            let (inode, entries) = (tree.inode(id), tree.children(id).map(|(name, id)| (name, Some(id))));
            inode.is_directory()
                && inode.attributes == attributes
                && entries.eq(agent_name.map(|name| (name, self.agent)))
        };
        if tree.child(ROOT, name).is_some_and(is_right) {
            return Ok(None);
        }
        tree.remove(ROOT, name);
        tree.add(ROOT, name, Inode::directory(attributes)).map(Some)
    }
}

/// Takes out what [`Draft::add_guest_files`] added that a user should not get.
pub(crate) fn remove_guest_files(tree: &mut Tree) {
    tree.remove(ROOT, b".sandlot");
    if let Some(tmp) = tree.find(b"tmp") {
        tree.remove(tmp, b".sandlot");
    }
}
