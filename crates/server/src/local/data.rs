//! The data routes of `canvas` and `google_cloud`. Their id is that of the server, or of its sandbox.

use axum::extract::State;
use sandlot_api::Timestamp;
use sandlot_api::local::{DataDump, Initialized, LocalError, OCCUPIED};
use sandlot_control::Caller;
use serde_json::Value;
use utoipa_axum::routes;

use super::shapes::{CANVAS, GOOGLE_CLOUD, check_body};
use super::wire::{Auth, Input, Query, Reply};
use crate::extract::{Json, Path};
use crate::{AppState, Routes, Routing};

pub(super) fn routes() -> Routes {
    Routes::new()
        .add(Routing::HostedServer, routes!(initialize_canvas))
        .add(Routing::HostedServer, routes!(dump_canvas))
        .add(Routing::HostedServer, routes!(initialize_google_cloud))
        .add(Routing::HostedServer, routes!(dump_google_cloud))
}

async fn initialize(
    state: &AppState,
    caller: &Caller,
    id: String,
    server: &str,
    data: Value,
) -> Reply<Json<Initialized>> {
    state.environments.initialize_data(caller, &id, server, data).await?;
    Ok(Json(Initialized { sandbox_id: id, status: OCCUPIED.into(), message: format!("Initialized {server}") }))
}

async fn dump(state: &AppState, caller: &Caller, id: String, server: &str) -> Reply<Json<DataDump>> {
    let data = state.environments.dump_data(caller, &id, server).await?;
    Ok(Json(DataDump { sandbox_id: id, server_name: server.into(), dumped_at: Timestamp::now(), data }))
}

/// Add Canvas courses, in place of those with the same codes
#[utoipa::path(post, path = "/local-sandbox/canvas/{id}/initialize", tag = "local-sandbox",
    params(("id" = String, Path)), request_body = Option<Object>,
    responses((status = 200, body = Initialized), (status = "default", body = LocalError)))]
async fn initialize_canvas(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    _: Query,
    Input(body): Input,
) -> Reply<Json<Initialized>> {
    initialize(&state, &caller, id, "canvas", check_body(&body, CANVAS)?).await
}

/// Get all Canvas courses and users, in the form that initialize takes
#[utoipa::path(get, path = "/local-sandbox/canvas/{id}/dump", tag = "local-sandbox",
    params(("id" = String, Path)),
    responses((status = 200, body = DataDump), (status = "default", body = LocalError)))]
async fn dump_canvas(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
) -> Reply<Json<DataDump>> {
    dump(&state, &caller, id, "canvas").await
}

/// Add Google Cloud resources, in place of those with the same names
#[utoipa::path(post, path = "/local-sandbox/google_cloud/{id}/initialize", tag = "local-sandbox",
    params(("id" = String, Path)), request_body = Option<Object>,
    responses((status = 200, body = Initialized), (status = "default", body = LocalError)))]
async fn initialize_google_cloud(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    _: Query,
    Input(body): Input,
) -> Reply<Json<Initialized>> {
    initialize(&state, &caller, id, "google_cloud", check_body(&body, GOOGLE_CLOUD)?).await
}

/// Get all Google Cloud resources, in the form that initialize takes
#[utoipa::path(get, path = "/local-sandbox/google_cloud/{id}/dump", tag = "local-sandbox",
    params(("id" = String, Path)),
    responses((status = 200, body = DataDump), (status = "default", body = LocalError)))]
async fn dump_google_cloud(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
) -> Reply<Json<DataDump>> {
    dump(&state, &caller, id, "google_cloud").await
}
