//! Built-in images: recipes on top of the default image, which all accounts and all nodes share.

use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::sync::Arc;

use ring::digest;
use sandlot_core::{Error, Result};
use sandlot_image::build::{Blueprint, Build, DockerfileSource};
use sandlot_image::{Image, Progress, Scope};

use super::Images;
use super::build_host::BuildHost;

/// Part of a built-in image.
pub struct Recipe {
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

impl Images {
    /// The image that another node has made of these recipes, if one has and it can be had.
    pub async fn fetch_built_in(&self, recipes: &[Recipe]) -> Result<Option<Image>> {
        let fetched = self.peers.copies().fetch_built_in(&self.digest_of(recipes)?).await;
        Ok(fetched.inspect_err(|error| tracing::warn!(%error, "could not fetch a built-in image")).unwrap_or_default())
    }

    /// Builds each recipe on the default image, and stacks their files and variables in order.
    ///
    /// Steps and result are kept in the cache, so a second call runs nothing.
    pub async fn build_built_in(self: &Arc<Self>, recipes: &[Recipe], progress: &Progress) -> Result<Image> {
        let store = self.node.images();
        let mut whole = Blueprint::on(Some(store.default_image(progress.clone()).await?));
        for recipe in recipes {
            whole.stack(&self.build_steps(recipe, progress).await?);
        }
        let image = store.realize(whole, &Scope::BuiltIn).await?;
        if let Err(error) = self.peers.copies().share_built_in(&self.digest_of(recipes)?, &image).await {
            tracing::warn!(%error, "could not share a built-in image; other nodes will build their own");
        }
        Ok(image)
    }

    /// Runs and caches one recipe's steps, without writing an image.
    pub async fn build_steps(self: &Arc<Self>, recipe: &Recipe, progress: &Progress) -> Result<Blueprint> {
        let (store, scope) = (self.node.images(), Scope::BuiltIn);
        let files = recipe.context().map_err(|cause| Error::internal("packing a recipe", cause))?;
        let context = store.read_context(files, DockerfileSource::Text(recipe.dockerfile.clone()), &scope).await?;
        let arguments = BTreeMap::new();
        let build = Build { context, scope, arguments, target: None, no_cache: false, progress: progress.clone() };
        store.build(&build, &BuildHost::new(self, None, None, progress)?).await
    }

    /// The node's fingerprint is part of it, because an image holds the agent.
    fn digest_of(&self, recipes: &[Recipe]) -> Result<String> {
        let mut whole = digest::Context::new(&digest::SHA256);
        let mut add = |part: &[u8]| whole.update(digest::digest(&digest::SHA256, part).as_ref());
        add(self.sandboxes.host().fingerprint.as_bytes());
        add(self.node.images().default_recipe()?.as_bytes());
        for recipe in recipes {
            add(recipe.dockerfile.as_bytes());
            for (path, content) in &recipe.files {
                add(path.as_bytes());
                add(content);
            }
        }
        Ok(hex::encode(whole.finish()))
    }
}
