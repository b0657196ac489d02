//! Files of a sandbox, with the rights of one of its users.
//!
//! Small files travel as JSON and are held in memory. Everything else is streamed, and keeps the
//! sandbox awake until its stream is dropped.

mod entries;
mod page;
mod watch;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use sandlot_accounts::Caller;
use sandlot_api::files::{
    ArchiveFormat, ArchiveQuery, ArchiveUnpacked, DeleteFile, FileContent, FileDeleted, FileEntry, FileKind,
    FileListing, FileQuery, FileWritten, PathQuery, UploadQuery, WriteFile,
};
use sandlot_api::{SandboxId, Timestamp};
use sandlot_core::input::{self, MAX_PATH_BYTES};
use sandlot_core::{Error, Result};
use sandlot_node::guest::{self, Actor, Entry, EntryKind, Guest, MAX_ENTRIES, Metadata};
use sandlot_sandboxes::{AwakeSandbox, Sandboxes};

pub(crate) use self::entries::entry_at;
pub(crate) use self::page::FilePage;
pub use self::watch::{Watch, WatchId};

pub(crate) const MAX_JSON_FILE_BYTES: u64 = 16 << 20;
/// Keys and values together. A VM's disk has one block for all extended attributes of a file.
const MAX_METADATA_BYTES: usize = 2048;
const MAX_METADATA_KEYS: usize = 32;
pub(crate) const MAX_MODE: u32 = 0o7777;

/// Bytes of a file or archive that exists and may be read.
pub type Download = BoxStream<'static, Result<Bytes>>;

/// One path of a woken sandbox.
struct Target {
    sandboxes: Arc<Sandboxes>,
    awake: AwakeSandbox,
    actor: Actor,
    path: String,
}

impl Target {
    async fn call<'a, T, F>(&'a self, call: impl Fn(Guest, &'a Actor, &'a str) -> F) -> Result<T>
    where
        F: Future<Output = guest::Result<T>>,
    {
        let call = |guest| call(guest, &self.actor, &self.path);
        self.sandboxes.call_guest(&self.awake.sandbox, self.awake.guest.clone(), call).await
    }

    fn explain(&self, error: guest::Error) -> Error {
        self.awake.sandbox.explain_call(error)
    }

    fn stream(self, caller: &Caller, download: guest::Download) -> Download {
        let chunks = download.map_err(move |error| self.explain(error)).boxed();
        stream::try_unfold((chunks, caller.clone()), |(mut chunks, caller)| async move {
            let chunk = caller.unless_cut_off(chunks.try_next()).await??;
            Ok(chunk.map(|chunk| (chunk, (chunks, caller))))
        })
        .boxed()
    }

    fn written(self, bytes: u64) -> FileWritten {
        FileWritten { object: "file".into(), path: self.path, bytes }
    }
}

pub struct Files {
    sandboxes: Arc<Sandboxes>,
    overrides_permissions: bool,
}

impl Files {
    pub(crate) fn new(sandboxes: &Arc<Sandboxes>) -> Self {
        Self { sandboxes: sandboxes.clone(), overrides_permissions: false }
    }

    /// As in E2B, the user only owns what is made, and a call reaches what root would, if the account may use root.
    pub(crate) fn overriding_permissions(sandboxes: &Arc<Sandboxes>) -> Self {
        Self { overrides_permissions: true, ..Self::new(sandboxes) }
    }

    async fn target(&self, caller: &Caller, id: &SandboxId, path: &str, user: Option<&str>) -> Result<Target> {
        input::argument("path", path, MAX_PATH_BYTES)?;
        let awake = self.sandboxes.enter(caller, id).await?;
        let overrides_permissions = self.overrides_permissions && awake.allows_root();
        let actor = Actor { overrides_permissions, ..awake.actor(user, None).await? };
        Ok(Target { sandboxes: self.sandboxes.clone(), path: awake.absolute(&actor, path).await?, actor, awake })
    }

    pub async fn write_file(&self, caller: &Caller, id: &SandboxId, request: WriteFile) -> Result<FileWritten> {
        let mode = parse_mode(request.mode.as_deref())?;
        let content = request.encoding.decode(request.content);
        let content = Bytes::from(content.map_err(|cause| Error::invalid(format!("content is not base64: {cause}")))?);
        if content.len() as u64 > MAX_JSON_FILE_BYTES {
            return Err(too_large_for_json("content", "upload it with files/raw"));
        }
        let target = self.target(caller, id, &request.path, request.user.as_deref()).await?;
        let content = &content;
        let bytes =
            target.call(|guest, actor, path| async move { guest.write_file(actor, path, mode, content.clone()).await });
        let bytes = bytes.await?;
        Ok(target.written(bytes))
    }

    /// With a `limit`, one page of the file, which as text ends on a whole character.
    pub async fn read_file(&self, caller: &Caller, id: &SandboxId, query: FileQuery) -> Result<FileContent> {
        let (path, page) = FilePage::requested(&query)?;
        let target = self.target(caller, id, path, query.user.as_deref()).await?;
        let read = target.call(|guest, actor, path| async move {
            let mut download = guest.download_file(actor, path, page.offset, Some(page.bytes_to_read())).await?;
            let mut bytes = Vec::new();
            while (bytes.len() as u64) < page.bytes_to_read()
                && let Some(chunk) = download.try_next().await?
            {
                bytes.extend_from_slice(&chunk);
            }
            Ok(bytes)
        });
        let bytes = read.await?;
        page.content(target.path, bytes)
    }

    pub async fn list_files(&self, caller: &Caller, id: &SandboxId, query: FileQuery) -> Result<FileListing> {
        let target = self.target(caller, id, query.path.as_deref().unwrap_or("."), query.user.as_deref()).await?;
        let listing = target.call(|guest, actor, path| async move {
            guest.list_files(actor, path, query.recursive, MAX_ENTRIES).await
        });
        let listing = listing.await?;
        let entries = listing.entries.into_iter().map(entry_view).collect();
        Ok(FileListing { path: target.path, entries, truncated: listing.truncated })
    }

    pub async fn delete_file(&self, caller: &Caller, id: &SandboxId, query: DeleteFile) -> Result<FileDeleted> {
        let target = self.target(caller, id, &query.path, query.user.as_deref()).await?;
        target.call(|guest, actor, path| async move { guest.remove_file(actor, path, query.recursive).await }).await?;
        Ok(FileDeleted { object: "file".into(), path: target.path, deleted: true })
    }

    pub async fn download_file(&self, caller: &Caller, id: &SandboxId, query: PathQuery) -> Result<Download> {
        let target = self.target(caller, id, &query.path, query.user.as_deref()).await?;
        let download =
            target.call(|guest, actor, path| async move { guest.download_file(actor, path, 0, None).await }).await?;
        Ok(target.stream(caller, download))
    }

    /// An existing file is untouched unless all of `body` arrives.
    pub async fn upload_file(
        &self,
        caller: &Caller,
        id: &SandboxId,
        query: UploadQuery,
        body: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<FileWritten> {
        self.upload_with_metadata(caller, id, query, None, body).await
    }

    /// `metadata` replaces all that the file had.
    pub async fn upload_with_metadata(
        &self,
        caller: &Caller,
        id: &SandboxId,
        query: UploadQuery,
        metadata: Option<Metadata>,
        body: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<FileWritten> {
        let mode = parse_mode(query.mode.as_deref())?;
        let bytes = metadata.iter().flatten().map(|(key, value)| key.len() + value.len()).sum();
        input::within("the bytes of metadata", Some(bytes), 0..=MAX_METADATA_BYTES)?;
        input::within("the keys of metadata", metadata.as_ref().map(Metadata::len), 0..=MAX_METADATA_KEYS)?;
        let target = self.target(caller, id, &query.path, query.user.as_deref()).await?;
        let uploaded = target.awake.guest.upload_file(&target.actor, &target.path, mode, metadata, body);
        let bytes = caller.unless_cut_off(uploaded).await?.map_err(|error| target.explain(error))?;
        Ok(target.written(bytes))
    }

    pub async fn download_archive(&self, caller: &Caller, id: &SandboxId, query: ArchiveQuery) -> Result<Download> {
        let target = self.target(caller, id, &query.path, query.user.as_deref()).await?;
        let gzip = query.format == ArchiveFormat::TarGz;
        let download =
            target.call(|guest, actor, path| async move { guest.download_archive(actor, path, gzip).await }).await?;
        Ok(target.stream(caller, download))
    }

    pub async fn upload_archive(
        &self,
        caller: &Caller,
        id: &SandboxId,
        query: PathQuery,
        body: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<ArchiveUnpacked> {
        let target = self.target(caller, id, &query.path, query.user.as_deref()).await?;
        let uploaded = target.awake.guest.upload_archive(&target.actor, &target.path, body);
        let bytes = caller.unless_cut_off(uploaded).await?.map_err(|error| target.explain(error))?;
        Ok(ArchiveUnpacked { object: "archive".into(), path: target.path, bytes })
    }
}

pub(crate) fn too_large_for_json(what: &str, advice: &str) -> Error {
    Error::too_large(format!("{what} is over the {} MiB that JSON carries: {advice}", MAX_JSON_FILE_BYTES >> 20))
}

pub(crate) fn parse_mode(text: Option<&str>) -> Result<Option<u32>> {
    let Some(text) = text.map(str::trim) else { return Ok(None) };
    match u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8) {
        Ok(mode) if mode <= MAX_MODE => Ok(Some(mode)),
        _ => Err(Error::invalid(format!(
            "mode must be permission bits in octal, such as \"755\", not {}",
            input::quoted(text)
        ))),
    }
}

pub(crate) fn entry_view(entry: Entry) -> FileEntry {
    FileEntry {
        name: entry.name,
        kind: kind_view(entry.kind),
        size_bytes: entry.size_bytes,
        mode: format!("{:04o}", entry.mode & MAX_MODE),
        modified_at: Timestamp::from_second(entry.modified_unix_seconds).ok(),
        target: entry.target,
        target_type: entry.target_kind.map(kind_view),
        owner: entry.owner,
        group: entry.group,
        path: None,
        metadata: entry.metadata,
    }
}

fn kind_view(kind: EntryKind) -> FileKind {
    match kind {
        EntryKind::File => FileKind::File,
        EntryKind::Dir => FileKind::Dir,
        EntryKind::Symlink => FileKind::Symlink,
        EntryKind::Other => FileKind::Other,
    }
}
