//! `/files`: downloads, and uploads as bare bytes or as a form. Both are streamed.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, header};
use sandlot_api::files::{PathQuery, UploadQuery};
use serde_json::{Value, json};

use super::filesystem::cleaned;
use super::{Session, from_home};
use crate::AppState;
use crate::e2b::address::{FileQuery, header_text};
use crate::error::{ApiError, ApiResult};
use crate::extract::{Json, Query, patient};

/// Inflated at a time. It can grow a thousandfold.
const COMPRESSED_PIECE_BYTES: usize = 4096;
/// What the form's parser may hold without passing anything on. It has no limit of its own for a part's headers.
const MAX_PARSER_BYTES: usize = 64 << 20;
const MAX_FILES: usize = 10_000;

type Chunks = BoxStream<'static, io::Result<Bytes>>;

/// The user is the query's alone, since a signature covers nothing else.
pub(super) async fn download(
    State(state): State<AppState>,
    session: Session,
    Query(query): Query<FileQuery>,
) -> ApiResult<Response> {
    let user = query.username.filter(|user| !user.is_empty());
    let query = PathQuery { path: from_home(&query.path.unwrap_or_default()), user };
    let bytes = state.control.e2b_files.download_file(&session.caller, &session.id, query).await?;
    // A guest's bytes must never be rendered on the API's origin.
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, "attachment")];
    Ok((headers, Body::from_stream(bytes)).into_response())
}

pub(super) async fn upload(
    State(state): State<AppState>,
    session: Session,
    Query(query): Query<FileQuery>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<Vec<Value>>> {
    let metadata = headers.iter().filter_map(|(name, value)| {
        Some((name.as_str().strip_prefix("x-metadata-")?.to_owned(), String::from_utf8_lossy(value.as_bytes()).into()))
    });
    let body = match header_text(&headers, "content-encoding").map(str::trim) {
        None | Some("identity") => patient(body),
        Some("gzip") => inflated(patient(body)),
        Some(_) => return Err(ApiError::invalid("Content-Encoding must be gzip, or left out")),
    };
    let session = Session { user: query.username.filter(|user| !user.is_empty()), ..session };
    let (upload, path) =
        (Upload { state, session, metadata: metadata.collect() }, query.path.filter(|path| !path.is_empty()));
    match header_text(&headers, "content-type").filter(|kind| kind.starts_with("multipart/")) {
        Some(kind) => write_form(&upload, path, multer::parse_boundary(kind).map_err(bad_form)?, body).await.map(Json),
        None => Ok(Json(vec![write(&upload, path, body).await?])),
    }
}

/// What all the files of one request share.
struct Upload {
    state: AppState,
    session: Session,
    metadata: BTreeMap<String, String>,
}

fn bad_form(cause: multer::Error) -> ApiError {
    ApiError::invalid(format!("the body is not a form: {cause}"))
}

/// A `path` in the query wins over the names of the form's files.
async fn write_form(upload: &Upload, path: Option<String>, boundary: String, body: Chunks) -> ApiResult<Vec<Value>> {
    let held = Arc::new(AtomicUsize::new(0));
    let counted = held.clone();
    let body = body.map(move |chunk| match chunk {
        Ok(chunk) if counted.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_PARSER_BYTES => {
            Err(io::Error::other("too much of it lies outside its files"))
        }
        chunk => chunk,
    });
    let (mut form, mut written) = (multer::Multipart::new(one_at_a_time(body.boxed()), boundary), Vec::new());
    while let Some(part) = form.next_field().await.map_err(bad_form)? {
        if part.name() != Some("file") {
            continue;
        } else if written.len() >= if path.is_some() { 1 } else { MAX_FILES } {
            return Err(ApiError::invalid(format!(
                "a form may hold {MAX_FILES} files, or one if the query has a path"
            )));
        }
        // Clients write a quotation mark in a file's name as a browser does.
        let (path, held) =
            (path.clone().or_else(|| part.file_name().map(|name| name.replace("%22", "\""))), held.clone());
        let chunks = part.map_err(io::Error::other).inspect(move |_| held.store(0, Ordering::Relaxed));
        written.push(write(upload, path, chunks.boxed()).await?);
    }
    if written.is_empty() { Err(ApiError::invalid("the form has no part named file")) } else { Ok(written) }
}

/// Pauses after each chunk. The form's parser reads for as long as there is more at once, which with a fast sender is
/// all of it, and it takes a body for incomplete if the first bytes and the end come together after a wait.
fn one_at_a_time(chunks: Chunks) -> Chunks {
    let paced = stream::unfold(chunks, |mut chunks| async {
        tokio::task::yield_now().await;
        Some((chunks.next().await?, chunks))
    });
    paced.fuse().boxed()
}

async fn write(upload: &Upload, path: Option<String>, chunks: Chunks) -> ApiResult<Value> {
    let Upload { state, session, metadata } = upload;
    let path = from_home(&path.ok_or_else(|| ApiError::invalid("path is required"))?);
    let query = UploadQuery { path, user: session.user.clone(), ..UploadQuery::default() };
    let written = state
        .control
        .e2b_files
        .upload_with_metadata(&session.caller, &session.id, query, Some(metadata.clone()), chunks)
        .await?;
    let path = cleaned(written.path.as_ref());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut entry = json!({ "name": name, "path": path.to_string_lossy(), "type": "file" });
    if !metadata.is_empty() {
        entry["metadata"] = json!(metadata);
    }
    Ok(entry)
}

fn inflated(compressed: Chunks) -> Chunks {
    let start = Some((compressed, Bytes::new(), MultiGzDecoder::new(Vec::new())));
    let pieces = stream::try_unfold(start, |state| async {
        let Some((mut compressed, mut unread, mut decoder)) = state else { return io::Result::Ok(None) };
        if unread.is_empty() {
            let Some(chunk) = compressed.try_next().await? else { return Ok(Some((decoder.finish()?.into(), None))) };
            unread = chunk;
        }
        decoder.write_all(&unread.split_to(unread.len().min(COMPRESSED_PIECE_BYTES)))?;
        let piece = Bytes::from(std::mem::take(decoder.get_mut()));
        Ok(Some((piece, Some((compressed, unread, decoder)))))
    });
    pieces.boxed()
}
