//! Kept output and local sandboxes' archives in the bucket, since their sandboxes move between nodes.

use std::fs::File;

use async_trait::async_trait;
use bytes::Bytes;
use sandlot_api::{ExecutionId, SandboxId};
use sandlot_core::Result;
use tempfile::TempPath;

use super::bucket::Bucket;
use super::shared_files::SharedFiles;
use crate::{ArchiveName, Archives, FileKind, Outputs};

const OUTPUT_PREFIX: &str = "output";

/// These are plain objects: their own records say when they go.
#[async_trait]
impl Outputs for Bucket {
    async fn write(&self, id: &ExecutionId, bytes: Vec<u8>) -> Result<()> {
        self.put(OUTPUT_PREFIX, id.as_str(), bytes).await
    }

    async fn read(&self, id: &ExecutionId) -> Result<Option<Bytes>> {
        self.get(OUTPUT_PREFIX, id.as_str()).await
    }

    async fn remove(&self, ids: &[String]) -> Result<()> {
        self.delete(OUTPUT_PREFIX, ids).await
    }
}

#[async_trait]
impl Archives for SharedFiles {
    async fn keep(&self, file: TempPath, name: &ArchiveName) -> Result<()> {
        self.put_file(name, &file).await
    }

    async fn open(&self, name: &ArchiveName) -> Result<Option<File>> {
        let Some(entry) = self.find(name).await? else { return Ok(None) };
        self.get_file(entry).await.map(Some)
    }

    async fn version(&self, name: &ArchiveName) -> Result<Option<String>> {
        Ok(self.find(name).await?.and_then(|entry| entry.key))
    }

    async fn remove(&self, name: &ArchiveName) -> Result<()> {
        self.remove_file(name).await
    }

    async fn measure(&self, kind: FileKind, directories: &[&str]) -> Result<(usize, u64)> {
        self.count(kind, directories).await
    }

    async fn copy_uploads(&self, parent: &SandboxId, child: &SandboxId) -> Result<()> {
        self.duplicate(FileKind::Upload, parent.as_str(), child.as_str()).await
    }

    async fn remove_uploads(&self, sandbox: &SandboxId) -> Result<()> {
        self.remove_unless_needed(FileKind::Upload, sandbox.as_str()).await.map(drop)
    }
}
