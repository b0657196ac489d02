//! Local sandboxes' archives as files.
//!
//! ```text
//! uploads/SANDBOX/NAME
//! downloads/ACCOUNT/UNTIL-RANDOM
//! imports/BENCHMARK.tar.gz
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use sandlot_api::SandboxId;
use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};
use sandlot_node::transfer::unless_gone;
use tempfile::TempPath;

use crate::{ArchiveName, Archives, FileKind};

pub(super) struct ArchiveDirectory(pub PathBuf);

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    let work = || work().map_err(|cause| sandlot_node::Error::host("storing an archive", cause));
    Ok(sandlot_node::host::blocking(work).await?)
}

fn entries(directory: &Path) -> io::Result<impl Iterator<Item = fs::DirEntry> + use<>> {
    Ok(unless_gone(fs::read_dir(directory))?.into_iter().flatten().flatten())
}

impl ArchiveDirectory {
    fn directory(&self, kind: FileKind, directory: &str) -> PathBuf {
        self.0.join(format!("{}s", kind.as_str())).join(directory)
    }

    fn path(&self, name: &ArchiveName) -> PathBuf {
        self.directory(name.kind, &name.directory).join(&name.file)
    }

    pub async fn remove_expired_downloads(&self) -> Result<()> {
        let downloads = self.directory(FileKind::Download, "");
        blocking(move || {
            for account in entries(&downloads)? {
                for download in entries(&account.path())? {
                    let until = download.file_name().to_str().and_then(|name| name.split_once('-')?.0.parse().ok());
                    if until.is_some_and(|until: Millis| until <= clock::now()) {
                        unless_gone(fs::remove_file(download.path()))?;
                    }
                }
            }
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Archives for ArchiveDirectory {
    async fn keep(&self, file: TempPath, name: &ArchiveName) -> Result<()> {
        let (kind, directory, path) = (name.kind, self.directory(name.kind, &name.directory), self.path(name));
        blocking(move || {
            // The others can be asked for again after a power cut.
            if kind == FileKind::Import {
                File::open(&file)?.sync_all()?;
            }
            fs::create_dir_all(directory)?;
            file.persist(path).map_err(|refusal| refusal.error)
        })
        .await
    }

    async fn open(&self, name: &ArchiveName) -> Result<Option<File>> {
        let path = self.path(name);
        blocking(|| unless_gone(File::open(path))).await
    }

    async fn version(&self, name: &ArchiveName) -> Result<Option<String>> {
        Ok(self.path(name).metadata().ok().map(|file| format!("{} {:?}", file.len(), file.modified().ok())))
    }

    async fn remove(&self, name: &ArchiveName) -> Result<()> {
        let path = self.path(name);
        blocking(|| unless_gone(fs::remove_file(path)).map(drop)).await
    }

    async fn measure(&self, kind: FileKind, directories: &[&str]) -> Result<(usize, u64)> {
        let directories: Vec<_> = directories.iter().map(|directory| self.directory(kind, directory)).collect();
        blocking(move || {
            let mut sizes = Vec::new();
            for directory in directories {
                sizes.extend(entries(&directory)?.map(|entry| entry.metadata().map_or(0, |file| file.len())));
            }
            Ok((sizes.len(), sizes.iter().sum()))
        })
        .await
    }

    async fn copy_uploads(&self, parent: &SandboxId, child: &SandboxId) -> Result<()> {
        let [from, to] = [parent, child].map(|sandbox| self.directory(FileKind::Upload, sandbox.as_str()));
        blocking(move || {
            for upload in entries(&from)? {
                fs::create_dir_all(&to)?;
                unless_gone(fs::hard_link(upload.path(), to.join(upload.file_name())))?;
            }
            Ok(())
        })
        .await
    }

    async fn remove_uploads(&self, sandbox: &SandboxId) -> Result<()> {
        let directory = self.directory(FileKind::Upload, sandbox.as_str());
        blocking(|| unless_gone(fs::remove_dir_all(directory)).map(drop)).await
    }
}
