//! The workspace in and out, and the URLs that carry archives.

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::put;
use http::header;
use sandlot_api::SandboxId;
use sandlot_api::local::{DownloadUrl, Initialized, LocalError, OCCUPIED, UploadUrl};
use sandlot_environments::TRANSFER_URL_MINUTES;
use tokio_util::io::ReaderStream;
use utoipa_axum::routes;

use super::wire::{Auth, Query, Reply};
use crate::extract::{Json, Path, patient};
use crate::{AppState, Routes, Routing};

const CHUNK_BYTES: usize = 256 << 10;

pub(super) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Sandbox, routes!(get_workspace_upload_url))
        .add(Routing::Sandbox, routes!(initialize_workspace))
        .add(Routing::Sandbox, routes!(dump_workspace))
        .add_undocumented(Routing::TokenAtRest, "/transfers/{token}", put(receive).get(send))
}

fn url(state: &AppState, token: &str) -> String {
    format!("{}/transfers/{token}", state.urls.public())
}

pub(super) fn upload_url(state: &AppState, token: &str) -> Json<UploadUrl> {
    Json(UploadUrl { upload_url: url(state, token), expires_in_minutes: TRANSFER_URL_MINUTES })
}

pub(super) fn download_url(state: &AppState, token: &str) -> Json<DownloadUrl> {
    Json(DownloadUrl { download_url: url(state, token), expires_in_minutes: TRANSFER_URL_MINUTES })
}

/// Get a URL that takes a tar.gz for the workspace
#[utoipa::path(post, path = "/local-sandbox/{id}/upload-url", tag = "local-sandbox", params(("id" = String, Path)),
    responses((status = 200, body = UploadUrl), (status = "default", body = LocalError)))]
async fn get_workspace_upload_url(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    _: Query,
) -> Reply<Json<UploadUrl>> {
    Ok(upload_url(&state, &state.environments.grant_upload(&caller, &id, None).await?))
}

/// Unpack the last upload over the workspace
#[utoipa::path(post, path = "/local-sandbox/{id}/initialize", tag = "local-sandbox", params(("id" = String, Path)),
    responses((status = 200, body = Initialized), (status = "default", body = LocalError)))]
async fn initialize_workspace(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    _: Query,
) -> Reply<Json<Initialized>> {
    state.environments.initialize_workspace(&caller, &id).await?;
    let message = "The upload was unpacked into /data".into();
    Ok(Json(Initialized { sandbox_id: id.to_string(), status: OCCUPIED.into(), message }))
}

/// Pack the workspace as it is now, and get a URL for it
#[utoipa::path(get, path = "/local-sandbox/{id}/dump", tag = "local-sandbox", params(("id" = String, Path)),
    responses((status = 200, body = DownloadUrl), (status = "default", body = LocalError)))]
async fn dump_workspace(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    _: Query,
) -> Reply<Json<DownloadUrl>> {
    Ok(download_url(&state, &state.environments.dump_workspace(&caller, &id).await?))
}

async fn receive(State(state): State<AppState>, Path(token): Path<String>, body: Body) -> Reply<()> {
    Ok(state.environments.receive_upload(&token, patient(body)).await?)
}

async fn send(State(state): State<AppState>, Path(token): Path<String>) -> Reply<Response> {
    let (file, bytes) = state.environments.open_download(&token).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/gzip".into()),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"dump.tar.gz\"".into()),
        (header::CONTENT_LENGTH, bytes.to_string()),
    ];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, CHUNK_BYTES))).into_response())
}
