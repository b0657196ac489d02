//! Kept output as a file for each command.

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use sandlot_api::ExecutionId;
use sandlot_core::{Error, Result};
use sandlot_node::transfer::unless_gone;
use tokio::fs;

use crate::Outputs;

pub(super) struct OutputDirectory(PathBuf);

fn failed(cause: io::Error) -> Error {
    Error::internal("keeping a command's output", cause)
}

impl OutputDirectory {
    pub async fn open(path: PathBuf) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).await.map_err(failed)?;
        Ok(Self(path))
    }
}

#[async_trait]
impl Outputs for OutputDirectory {
    async fn write(&self, id: &ExecutionId, bytes: Vec<u8>) -> Result<()> {
        fs::write(self.0.join(id.as_str()), bytes).await.map_err(failed)
    }

    async fn read(&self, id: &ExecutionId) -> Result<Option<Bytes>> {
        Ok(unless_gone(fs::read(self.0.join(id.as_str())).await).map_err(failed)?.map(Bytes::from))
    }

    async fn remove(&self, ids: &[String]) -> Result<()> {
        for id in ids {
            unless_gone(fs::remove_file(self.0.join(id)).await).map_err(failed)?;
        }
        Ok(())
    }
}
