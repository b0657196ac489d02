//! Offers the running program for download.

use std::fs::File;
use std::io::{self, Read};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header;
use sandlot_api::ErrorKind;
use sandlot_api::client::Release;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use tokio_util::io::ReaderStream;

use super::uncached;
use crate::error::{ApiError, ApiResult};

/// Still the running program after an upgrade has replaced its file, so the checksum stays true.
const PROGRAM: &str = "/proc/self/exe";
const CHUNK_BYTES: usize = 256 * 1024;

pub(super) async fn describe() -> ApiResult<Response> {
    Ok(uncached("application/json", axum::Json(release().await?)))
}

pub(super) async fn download() -> ApiResult<Response> {
    let file = tokio::fs::File::open(PROGRAM).await.map_err(unavailable)?;
    let size = file.metadata().await.map_err(unavailable)?.len();
    let body = Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES));
    Ok(([(header::CONTENT_LENGTH, size)], uncached("application/octet-stream", body)).into_response())
}

/// Measured at the first request, to keep it out of the server's start.
pub(super) async fn release() -> ApiResult<&'static Release> {
    static RELEASE: OnceCell<Release> = OnceCell::const_new();
    RELEASE.get_or_try_init(|| async { tokio::task::spawn_blocking(measure).await? }).await.map_err(unavailable)
}

fn measure() -> io::Result<Release> {
    let mut file = File::open(PROGRAM)?;
    let mut hash = Sha256::new();
    let mut chunk = vec![0; CHUNK_BYTES];
    while let length @ 1.. = file.read(&mut chunk)? {
        hash.update(&chunk[..length]);
    }
    Ok(Release {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        platform: Release::this_platform(),
        sha256: hex::encode(hash.finalize()),
        size_bytes: file.metadata()?.len(),
    })
}

pub(super) fn unavailable(error: io::Error) -> ApiError {
    tracing::error!(%error, "cannot prepare a client for download");
    ApiError::new(ErrorKind::ServiceUnavailable, "the download cannot be prepared; the server's log says why")
}
