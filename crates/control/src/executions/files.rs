//! Where kept output is: in the data folder or, since sandboxes move, in a cluster's bucket.
//!
//! Only ids that the server made are used as names.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use sandlot_api::ExecutionId;
use tokio::fs;

use crate::cluster::shelf::Shelf;
use crate::{Error, Result};

const FOLDER: &str = "output";

pub(super) enum Files {
    Disk(PathBuf),
    Bucket(Arc<Shelf>),
}

fn failed(cause: io::Error) -> Error {
    Error::internal("keeping a command's output", cause)
}

impl Files {
    pub async fn open(data_dir: &Path, shelf: Option<Arc<Shelf>>) -> Result<Self> {
        let folder = data_dir.join(FOLDER);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).await.map_err(failed)?;
        Ok(shelf.map_or(Self::Disk(folder), Self::Bucket))
    }

    pub async fn write(&self, id: &ExecutionId, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Disk(folder) => fs::write(folder.join(id.as_str()), bytes).await.map_err(failed),
            Self::Bucket(shelf) => shelf.bucket().put(FOLDER, id.as_str(), bytes).await,
        }
    }

    pub async fn read(&self, id: &ExecutionId) -> Result<Option<Bytes>> {
        match self {
            Self::Disk(folder) => match fs::read(folder.join(id.as_str())).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                read => Ok(Some(read.map_err(failed)?.into())),
            },
            Self::Bucket(shelf) => shelf.bucket().get(FOLDER, id.as_str()).await,
        }
    }

    pub async fn remove(&self, ids: &[String]) -> Result<()> {
        let folder = match self {
            Self::Disk(folder) => folder,
            Self::Bucket(shelf) => return shelf.bucket().delete(FOLDER, ids).await,
        };
        for id in ids {
            match fs::remove_file(folder.join(id)).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
                _ => {}
            }
        }
        Ok(())
    }
}
