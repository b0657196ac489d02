//! Copies into a sandbox.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use sandlot_api::client::Body;
use sandlot_api::files::{PathQuery, UploadQuery};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::{Remote, split_name};
use crate::commands::output;

const CHUNK_BYTES: usize = 256 * 1024;

pub async fn run(source: &str, mut to: Remote) -> anyhow::Result<()> {
    if source == "-" {
        return send_file(tokio::io::stdin(), None, None, to).await;
    }
    let cannot_read = || format!("cannot read {source}");
    let metadata = match fs::metadata(source) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => fs::symlink_metadata(source),
        other => other,
    };
    let metadata = metadata.with_context(cannot_read)?;
    to.make_way_for(source).await?;
    if metadata.is_dir() {
        return send_directory(PathBuf::from(source), to).await;
    }
    if metadata.is_symlink() {
        return send_link(&fs::read_link(source).with_context(cannot_read)?, to).await;
    }
    let file = tokio::fs::File::open(source).await.with_context(cannot_read)?;
    let mode = metadata.is_file().then(|| format!("{:o}", metadata.permissions().mode() & 0o777));
    send_file(file, metadata.is_file().then_some(metadata.len()), mode, to).await
}

async fn send_file(
    content: impl AsyncRead + Send + 'static,
    size: Option<u64>,
    mode: Option<String>,
    to: Remote,
) -> anyhow::Result<()> {
    let progress = output::transfer("Copying", size);
    let query = UploadQuery { path: to.path, mode, user: to.user };
    let outcome = to.client.upload_file(&to.sandbox, &query, Body::wrap_stream(counted(content, &progress))).await;
    progress.finish_and_clear();
    Ok(outcome.map(drop)?)
}

/// As an archive with one entry, since no other route makes a link.
pub async fn send_link(target: &Path, to: Remote) -> anyhow::Result<()> {
    let (directory, name) = split_name(&to.path);
    let mut archive = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Symlink);
    header.set_size(0);
    archive.append_link(&mut header, name, target).with_context(|| format!("cannot make the link {}", to.path))?;
    let query = PathQuery { path: directory.to_owned(), ..to.query() };
    Ok(to.client.upload_archive(&to.sandbox, &query, Body::from(archive.into_inner()?)).await.map(drop)?)
}

async fn send_directory(directory: PathBuf, to: Remote) -> anyhow::Result<()> {
    let progress = output::transfer("Copying", None);
    let (reader, writer) = tokio::io::duplex(CHUNK_BYTES);
    let writer = BufWriter::with_capacity(CHUNK_BYTES, SyncIoBridge::new(writer));
    let packing = tokio::task::spawn_blocking(move || pack(&directory, writer));
    // If packing fails the request must fail too, or the server would take half a directory for the whole.
    let (report, mut failure) = tokio::sync::oneshot::channel();
    let verdict = stream::once(async move {
        packing.await?.map(|()| Bytes::new()).map_err(|error| {
            let _ = report.send(error);
            io::Error::other("the directory could not be read")
        })
    });
    let body = Body::wrap_stream(counted(reader, &progress).chain(verdict));
    let sent = to.client.upload_archive(&to.sandbox, &to.query(), body).await;
    progress.finish_and_clear();
    match failure.try_recv() {
        Ok(error) => Err(error),
        Err(_) => Ok(sent.map(drop)?),
    }
}

fn counted<R: AsyncRead>(content: R, progress: &ProgressBar) -> impl Stream<Item = io::Result<Bytes>> + use<R> {
    let progress = progress.clone();
    ReaderStream::with_capacity(content, CHUNK_BYTES).inspect_ok(move |chunk| progress.inc(chunk.len() as u64))
}

/// Links are copied as links. Sockets, pipes and devices are left out, with a remark.
fn pack(root: &Path, writer: impl Write) -> anyhow::Result<()> {
    let mut archive = tar::Builder::new(writer);
    archive.follow_symlinks(false);
    archive.sparse(false);
    let mut directories = vec![PathBuf::new()];
    while let Some(directory) = directories.pop() {
        let cannot_read = |path: &Path| format!("cannot copy {}", root.join(path).display());
        for entry in fs::read_dir(root.join(&directory)).with_context(|| cannot_read(&directory))? {
            let entry = entry.with_context(|| cannot_read(&directory))?;
            let name = directory.join(entry.file_name());
            let kind = entry.file_type().with_context(|| cannot_read(&name))?;
            if !(kind.is_dir() || kind.is_file() || kind.is_symlink()) {
                output::remark(format_args!("Left out {}, which is not a regular file.", entry.path().display()));
                continue;
            }
            archive.append_path_with_name(entry.path(), &name).with_context(|| cannot_read(&name))?;
            if kind.is_dir() {
                directories.push(name);
            }
        }
    }
    Ok(archive.into_inner()?.flush()?)
}
