//! Describing, making, moving and watching files and directories.

use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use sandlot_api::SandboxId;
use sandlot_api::events::WatchEvent;
use sandlot_api::files::{FileEntry, MakeDirectory, MoveFile, PathQuery, WatchQuery, WatchStarted};
use utoipa_axum::routes;

use super::events::event_stream;
use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path, Query};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Sandbox, routes!(stat_file))
        .add(Routing::Sandbox, routes!(make_directory))
        .add(Routing::Sandbox, routes!(move_file))
        .add(Routing::Sandbox, routes!(watch_directory))
}

/// Describe a file or a directory
///
/// A symbolic link is described, not followed.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/files/stat", tag = "files",
    params(("id" = String, Path), PathQuery),
    responses((status = 200, description = "Its entry", body = FileEntry)),
)]
async fn stat_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<PathQuery>,
) -> ApiResult<Json<FileEntry>> {
    Ok(Json(state.control.files.stat_file(&caller, &id, query).await?))
}

/// Make a directory and its missing parents
#[utoipa::path(post, path = "/v1/sandboxes/{id}/files/mkdir", tag = "files",
    params(("id" = String, Path)),
    request_body = MakeDirectory,
    responses(
        (status = 201, description = "The new directory", body = FileEntry),
        (status = 200, description = "It was there already", body = FileEntry),
    ),
)]
async fn make_directory(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(request): Json<MakeDirectory>,
) -> ApiResult<(StatusCode, Json<FileEntry>)> {
    let (entry, is_new) = state.control.files.make_directory(&caller, &id, request).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(entry)))
}

/// Move or rename a file or a directory
#[utoipa::path(post, path = "/v1/sandboxes/{id}/files/move", tag = "files",
    params(("id" = String, Path)),
    request_body = MoveFile,
    responses((status = 200, description = "Its entry at the new path", body = FileEntry)),
)]
async fn move_file(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(request): Json<MoveFile>,
) -> ApiResult<Json<FileEntry>> {
    Ok(Json(state.control.files.move_file(&caller, &id, request).await?))
}

/// Watch a directory
///
/// Server-sent events: `start`, then a `change` for each, until you hang up or an `error` ends them.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/files/watch", tag = "files",
    params(("id" = String, Path), WatchQuery),
    responses((status = 200, description = "The events", body = WatchEvent, content_type = "text/event-stream")),
)]
async fn watch_directory(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<WatchQuery>,
) -> ApiResult<Response> {
    let watch = state.control.files.watch_directory(&caller, &id, query).await?;
    let start = WatchEvent::Start(WatchStarted { path: watch.path.clone() });
    let changes = state.until_shutdown(watch.changes()).map_ok(WatchEvent::Change);
    Ok(event_stream(stream::iter([Ok(start)]).chain(changes), WatchEvent::Error))
}
