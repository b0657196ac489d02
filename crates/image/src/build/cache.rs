//! The layers that `RUN` steps made, by scope.
//!
//! An entry is named by a hash of the step and all before it. It holds the layer's tar archive and
//! then its SHA-256 in hex, so that one rename publishes both. The files of each cache mount
//! are kept beside the layers, in the same form.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use crate::digest::{HEX_LENGTH, Key};
use crate::error::Context;
use crate::tree::Extent;
use crate::{Error, Result, Scope, Store, files};

pub(super) struct Layer {
    pub data: Extent,
    pub hash: String,
}

impl Store {
    pub(super) fn steps(&self, scope: &Scope) -> PathBuf {
        self.directory(scope).join("steps").join(Key::default().with_json(scope).finish())
    }

    pub fn build_cache_bytes(&self, scope: &Scope) -> u64 {
        let entries = fs::read_dir(self.steps(scope)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
    }

    /// A build in progress is unaffected: it holds its layers open.
    pub async fn clear_build_cache(&self, scope: &Scope) -> Result<()> {
        files::discard(self.steps(scope), &self.directory(scope)).await
    }

    /// Saves the layer that `chunks` carry, if it and `spent` bytes stay within the limits.
    pub(super) async fn save_step<E: From<Error>>(
        &self,
        scope: &Scope,
        entry: &Path,
        mut chunks: impl Stream<Item = Result<Bytes, E>> + Unpin,
        mut spent: u64,
    ) -> Result<Layer, E> {
        let scratch = files::scratch(self.directory(scope))?;
        let (partial, entry) = (scratch.path().join("layer"), entry.to_owned());
        let mut file = tokio::fs::File::create(&partial).await.context("saving a layer")?;
        let mut hasher = Sha256::new();
        while let Some(chunk) = chunks.next().await.transpose()? {
            spent += chunk.len() as u64;
            self.limits(scope).check_bytes(spent).map_err(|error| error.about("the image"))?;
            hasher.update(&chunk);
            file.write_all(&chunk).await.context("saving a layer")?;
        }
        file.write_all(hex::encode(hasher.finalize()).as_bytes()).await.context("saving a layer")?;
        file.flush().await.context("saving a layer")?;
        let publish = move || {
            let layer = Layer::read(File::open(&partial).context("saving a layer")?)?;
            fs::create_dir_all(entry.parent().unwrap_or(&entry)).context("saving a layer")?;
            files::publish(&partial, &entry).map(|()| layer)
        };
        Ok(files::blocking(publish).await?)
    }
}

impl Layer {
    pub fn open(entry: &Path) -> Result<Option<Self>> {
        match File::open(entry) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            other => Self::read(other.context("opening a cached layer")?).map(Some),
        }
    }

    fn read(file: File) -> Result<Self> {
        let size = file.metadata().context("opening a cached layer")?.len().saturating_sub(HEX_LENGTH as u64);
        let data = Extent { file: Arc::new(file), offset: 0, size };
        let hash = Extent { offset: size, size: HEX_LENGTH as u64, ..data.clone() }.read_whole(u64::MAX)?;
        Ok(Self { data, hash: String::from_utf8_lossy(&hash).into_owned() })
    }
}
