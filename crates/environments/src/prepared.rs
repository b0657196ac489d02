//! Which benchmarks have been prepared whole on this node, in `local/prepared.json`.
//!
//! Such a benchmark has one image for all its servers, which is never evicted. A set of them with no template of its
//! own starts in that image, so it waits for no build. The file is a cache: without it, each set is built as it comes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use parking_lot::Mutex;
use sandlot_core::{Error, Result};
use sandlot_image::ImageId;
use serde::{Deserialize, Serialize};

use crate::catalogue::Server;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PreparedImage {
    pub id: ImageId,
    pub environments: BTreeSet<String>,
    /// The version of the benchmark's imported data.
    pub import: Option<String>,
    /// The sets of servers that have templates.
    pub sets: BTreeSet<BTreeSet<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Contents {
    /// Stands for the runtime and the catalogue. With others, the images would have to be built again.
    made_with: String,
    /// By benchmark; the empty name is for none.
    images: BTreeMap<String, PreparedImage>,
}

pub(super) struct Prepared {
    path: PathBuf,
    contents: Mutex<Contents>,
    saving: tokio::sync::Mutex<()>,
}

pub(super) fn names(servers: &[Server]) -> BTreeSet<String> {
    servers.iter().map(|server| server.name.clone()).collect()
}

impl Prepared {
    pub async fn open(path: PathBuf, made_with: String) -> Self {
        let stored = tokio::fs::read(&path).await.ok().and_then(|json| serde_json::from_slice::<Contents>(&json).ok());
        let images = stored.filter(|stored| stored.made_with == made_with).map(|stored| stored.images);
        let contents = Mutex::new(Contents { made_with, images: images.unwrap_or_default() });
        Self { path, contents, saving: tokio::sync::Mutex::default() }
    }

    pub fn get(&self, benchmark: Option<&str>) -> Option<PreparedImage> {
        self.contents.lock().images.get(benchmark.unwrap_or_default()).cloned()
    }

    pub fn image_ids(&self) -> Vec<ImageId> {
        self.contents.lock().images.values().map(|image| image.id.clone()).collect()
    }

    /// Replaces the benchmark's image. If that is the same one, its sets are added.
    pub async fn record(&self, benchmark: Option<&str>, mut image: PreparedImage) -> Result<()> {
        let _only = self.saving.lock().await;
        image
            .sets
            .extend(self.get(benchmark).filter(|known| known.id == image.id).into_iter().flat_map(|known| known.sets));
        let mut contents = self.contents.lock().clone();
        contents.images.insert(benchmark.unwrap_or_default().into(), image);
        let (draft, json) = (self.path.with_extension("draft"), serde_json::json!(contents).to_string());
        let failed = |cause| Error::from(sandlot_node::Error::host("recording what is prepared", cause));
        tokio::fs::write(&draft, json).await.map_err(failed)?;
        tokio::fs::rename(&draft, &self.path).await.map_err(failed)?;
        *self.contents.lock() = contents;
        Ok(())
    }
}
