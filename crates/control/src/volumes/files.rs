//! The files of a volume, with no sandbox. A path starts at the volume's top, and a change is on disk when it returns.

use std::io::{self, Read, Seek, SeekFrom};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use sandlot_accounts::Caller;
use sandlot_api::files::{
    DeleteFile, FileContent, FileDeleted, FileEntry, FileListing, FileQuery, FileWritten, MakeDirectory, MoveFile,
    PathQuery, UploadQuery, WriteFile,
};
use sandlot_core::input::{self, MAX_PATH_BYTES};
use sandlot_core::{Error, Result};
use sandlot_node::volumes::Tree;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::Volumes;
use crate::files::{
    Download, FilePage, MAX_JSON_FILE_BYTES, MAX_MODE, entry_at, entry_view, parse_mode, too_large_for_json,
};

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Rights {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: Option<u32>,
}

/// One path of an open volume.
struct Target {
    tree: Arc<Tree>,
    path: String,
}

impl Target {
    async fn call<T: Send + 'static>(&self, call: impl FnOnce(&Tree, &str) -> Result<T> + Send + 'static) -> Result<T> {
        let (tree, path) = (self.tree.clone(), self.path.clone());
        let outcome = tokio::task::spawn_blocking(move || call(&tree, &path)).await;
        outcome.map_err(|cause| Error::internal("working on a volume's file", cause))?
    }

    async fn write(self, mode: Option<u32>, body: impl Stream<Item = io::Result<Bytes>>) -> Result<FileWritten> {
        let (draft, failed) = (self.call(Tree::draft).await?, |error| Tree::explain(&self.path, error));
        let (mut file, mut bytes) = (tokio::fs::File::from_std(draft.file.try_clone().map_err(failed)?), 0);
        let mut body = pin!(body.map_err(|cause| Error::invalid(format!("the upload was cut off: {cause}"))));
        while let Some(chunk) = body.try_next().await? {
            file.write_all(&chunk).await.map_err(failed)?;
            bytes += chunk.len() as u64;
        }
        file.flush().await.map_err(failed)?;
        self.call(move |tree, _| tree.publish(draft, mode)).await?;
        Ok(FileWritten { object: "file".into(), path: self.path, bytes })
    }
}

fn absolute(field: &str, path: &str) -> Result<String> {
    input::argument(field, path, MAX_PATH_BYTES)?;
    Ok(format!("/{}", path.trim_start_matches('/')))
}

impl Volumes {
    async fn target(&self, caller: &Caller, name: &str, path: &str, user: Option<&str>) -> Result<Target> {
        let volume = self.find(caller, name).await?;
        if user.is_some() {
            return Err(Error::invalid("user: a volume has no users of its own; leave it out"));
        }
        Ok(Target { tree: self.open(&volume).await?, path: absolute("path", path)? })
    }

    pub async fn write_file(&self, caller: &Caller, name: &str, request: WriteFile) -> Result<FileWritten> {
        let target = self.target(caller, name, &request.path, request.user.as_deref()).await?;
        let content = request.encoding.decode(request.content);
        let content = content.map_err(|cause| Error::invalid(format!("content is not base64: {cause}")))?;
        if content.len() as u64 > MAX_JSON_FILE_BYTES {
            return Err(too_large_for_json("content", "upload it with files/raw"));
        }
        target.write(parse_mode(request.mode.as_deref())?, stream::iter([Ok(content.into())])).await
    }

    /// An existing file is untouched unless all of `body` arrives.
    pub async fn upload_file(
        &self,
        caller: &Caller,
        name: &str,
        query: UploadQuery,
        body: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<FileWritten> {
        let target = self.target(caller, name, &query.path, query.user.as_deref()).await?;
        caller.unless_cut_off(target.write(parse_mode(query.mode.as_deref())?, body)).await?
    }

    /// With a `limit`, one page of the file, which as text ends on a whole character.
    pub async fn read_file(&self, caller: &Caller, name: &str, query: FileQuery) -> Result<FileContent> {
        let (path, page) = FilePage::requested(&query)?;
        let target = self.target(caller, name, path, query.user.as_deref()).await?;
        let read = target.call(move |tree, path| {
            let (mut file, mut bytes) = (tree.open_file(path)?, Vec::new());
            let sought = file.seek(SeekFrom::Start(page.offset));
            let read = sought.and_then(|_| file.take(page.bytes_to_read()).read_to_end(&mut bytes));
            read.map(|_| bytes).map_err(|error| Tree::explain(path, error))
        });
        let bytes = read.await?;
        page.content(target.path, bytes)
    }

    pub async fn download_file(&self, caller: &Caller, name: &str, query: PathQuery) -> Result<Download> {
        let target = self.target(caller, name, &query.path, query.user.as_deref()).await?;
        let file = tokio::fs::File::from_std(target.call(Tree::open_file).await?);
        let chunks =
            ReaderStream::with_capacity(file, CHUNK_BYTES).map_err(move |error| Tree::explain(&query.path, error));
        let download = stream::try_unfold((chunks, caller.clone()), |(mut chunks, caller)| async move {
            let chunk = caller.unless_cut_off(chunks.try_next()).await??;
            Ok(chunk.map(|chunk| (chunk, (chunks, caller))))
        });
        Ok(download.boxed())
    }

    pub async fn list_files(&self, caller: &Caller, name: &str, query: FileQuery) -> Result<FileListing> {
        let target = self.target(caller, name, query.path.as_deref().unwrap_or("/"), query.user.as_deref()).await?;
        let listing = target.call(move |tree, path| tree.list_directory(path, query.recursive)).await?;
        let entries = listing.entries.into_iter().map(entry_view).collect();
        Ok(FileListing { path: target.path, entries, truncated: listing.truncated })
    }

    pub async fn stat_file(&self, caller: &Caller, name: &str, query: PathQuery) -> Result<FileEntry> {
        let target = self.target(caller, name, &query.path, query.user.as_deref()).await?;
        let entry = target.call(Tree::stat).await?;
        Ok(entry_at(target.path, entry))
    }

    /// Also returns whether the directory is new.
    pub async fn make_directory(
        &self,
        caller: &Caller,
        name: &str,
        request: MakeDirectory,
    ) -> Result<(FileEntry, bool)> {
        let target = self.target(caller, name, &request.path, request.user.as_deref()).await?;
        let (entry, is_new) = target.call(Tree::make_directory).await?;
        Ok((entry_at(target.path, entry), is_new))
    }

    /// Changes those that are given.
    pub async fn set_rights(&self, caller: &Caller, name: &str, path: &str, rights: Rights) -> Result<FileEntry> {
        let (Rights { uid, gid, mode }, target) = (rights, self.target(caller, name, path, None).await?);
        input::within("mode", mode, 0..=MAX_MODE)?;
        let entry = target.call(move |tree, path| tree.set_rights(path, uid, gid, mode)).await?;
        Ok(entry_at(target.path, entry))
    }

    pub async fn move_file(&self, caller: &Caller, name: &str, request: MoveFile) -> Result<FileEntry> {
        let (from, to) = (absolute("from", &request.from)?, absolute("to", &request.to)?);
        let target = self.target(caller, name, &from, request.user.as_deref()).await?;
        target.call(move |tree, from| tree.move_file(from, &to).map(|entry| entry_at(to, entry))).await
    }

    pub async fn delete_file(&self, caller: &Caller, name: &str, query: DeleteFile) -> Result<FileDeleted> {
        let target = self.target(caller, name, &query.path, query.user.as_deref()).await?;
        target.call(move |tree, path| tree.remove_file(path, query.recursive)).await?;
        Ok(FileDeleted { object: "file".into(), path: target.path, deleted: true })
    }
}
