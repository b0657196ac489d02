//! Copies from one sandbox to another. The bytes pass through this process, and never touch its disk.

use std::path::Path;

use anyhow::ensure;
use futures_util::TryStreamExt;
use indicatif::ProgressBar;
use sandlot_api::client::{Body, Response};
use sandlot_api::files::UploadQuery;

use super::upload::send_link;
use super::{Opened, Remote};
use crate::commands::output;

pub async fn run(from: Remote, mut to: Remote) -> anyhow::Result<()> {
    to.make_way_for(&from.path).await?;
    let progress = output::transfer("Copying", None);
    let outcome = copy(from, to, &progress).await;
    progress.finish_and_clear();
    outcome
}

async fn copy(from: Remote, to: Remote, progress: &ProgressBar) -> anyhow::Result<()> {
    if from.is_directory().await? {
        // The copy would be read again as it is written.
        let is_inside = from.sandbox == to.sandbox && Path::new(&to.path).starts_with(&from.path);
        ensure!(!is_inside, "cannot copy {} into itself", from.path);
        to.client.upload_archive(&to.sandbox, &to.query(), relayed(from.open_directory().await?, progress)).await?;
        return Ok(());
    }
    match from.open_file().await? {
        Opened::DanglingLink(target) => send_link(Path::new(&target), to).await,
        Opened::File { response, mode } => {
            let query =
                UploadQuery { path: to.path, mode: mode.map(|mode| format!("{:o}", mode & 0o777)), user: to.user };
            Ok(to.client.upload_file(&to.sandbox, &query, relayed(response, progress)).await.map(drop)?)
        }
    }
}

/// A download that is cut off fails the upload, so the destination stays as it was.
fn relayed(response: Response, progress: &ProgressBar) -> Body {
    let progress = progress.clone();
    Body::wrap_stream(response.bytes_stream().inspect_ok(move |chunk| progress.inc(chunk.len() as u64)))
}
