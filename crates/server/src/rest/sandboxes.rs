//! Sandboxes: create, list, extend, fork, pause and destroy.

use axum::extract::State;
use http::StatusCode;
use sandlot_api::sandboxes::{
    CreateSandbox, ExtendSandbox, ForkSandbox, ListSandboxes, Metrics, RestoreSandbox, Sandbox,
};
use sandlot_api::{List, Page, SandboxId};
use sandlot_control::Progress;
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, IdempotencyKey, Json, Path, Query};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Create, routes!(create_sandbox))
        .add(Routing::AnyNode, routes!(list_sandboxes))
        .add(Routing::SandboxAtRest, routes!(get_sandbox, destroy_sandbox))
        .add(Routing::SandboxAtRest, routes!(extend_sandbox))
        .add(Routing::SandboxAtRest, routes!(fork_sandbox))
        .add(Routing::SandboxAtRest, routes!(pause_sandbox))
        .add(Routing::Sandbox, routes!(resume_sandbox))
        .add(Routing::Sandbox, routes!(restore_sandbox))
        .add(Routing::SandboxAtRest, routes!(get_metrics))
}

fn creation_status(replayed: bool) -> StatusCode {
    if replayed { StatusCode::OK } else { StatusCode::CREATED }
}

/// Create a sandbox
///
/// Answers once it is ready for commands. Credit for its whole lifetime is reserved, and what it
/// does not use comes back when it ends.
#[utoipa::path(
    post, path = "/v1/sandboxes", tag = "sandboxes",
    params(("Idempotency-Key" = Option<String>, Header, description = "Makes a retry safe for 24 hours")),
    request_body = CreateSandbox,
    responses(
        (status = 201, description = "The running sandbox", body = Sandbox),
        (status = 200, description = "The sandbox that this Idempotency-Key made before", body = Sandbox),
    ),
)]
async fn create_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    IdempotencyKey(key): IdempotencyKey,
    Json(request): Json<CreateSandbox>,
) -> ApiResult<(StatusCode, Json<Sandbox>)> {
    let created = state.control.creation.create_sandbox(&caller, request, key.as_deref(), &Progress::silent()).await?;
    Ok((creation_status(created.replayed), Json(created.value)))
}

/// List sandboxes
#[utoipa::path(
    get, path = "/v1/sandboxes", tag = "sandboxes",
    params(ListSandboxes),
    responses((status = 200, description = "Newest first", body = Page<Sandbox>)),
)]
async fn list_sandboxes(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<ListSandboxes>,
) -> ApiResult<Json<Page<Sandbox>>> {
    Ok(Json(state.control.sandboxes.list_sandboxes(&caller, query).await?))
}

/// Get a sandbox
///
/// One that has ended stays readable, and says why it ended. This does not wake a paused sandbox.
#[utoipa::path(
    get, path = "/v1/sandboxes/{id}", tag = "sandboxes",
    params(("id" = String, Path, description = "The sandbox")),
    responses((status = 200, description = "The sandbox", body = Sandbox)),
)]
async fn get_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<Sandbox>> {
    Ok(Json(state.control.sandboxes.get_sandbox(&caller, &id).await?))
}

/// Destroy a sandbox
///
/// Works in any state, and again on one that has ended.
#[utoipa::path(
    delete, path = "/v1/sandboxes/{id}", tag = "sandboxes",
    params(("id" = String, Path, description = "The sandbox")),
    responses((status = 200, description = "The sandbox", body = Sandbox)),
)]
async fn destroy_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<Sandbox>> {
    Ok(Json(state.control.sandboxes.destroy_sandbox(&caller, &id).await?))
}

/// Extend a sandbox's deadline
///
/// While its clock is stopped, this adds to `seconds_left` and renews `kept_until`.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/extend", tag = "sandboxes",
    params(("id" = String, Path, description = "The sandbox")),
    request_body = ExtendSandbox,
    responses((status = 200, description = "The sandbox", body = Sandbox)),
)]
async fn extend_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(request): Json<ExtendSandbox>,
) -> ApiResult<Json<Sandbox>> {
    Ok(Json(state.control.sandboxes.extend_sandbox(&caller, &id, request).await?))
}

/// Fork a sandbox
///
/// Each child starts with the sandbox's memory, processes, disk and settings. Either all the
/// children are made or none is.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/fork", tag = "sandboxes",
    params(
        ("id" = String, Path, description = "The sandbox"),
        ("Idempotency-Key" = Option<String>, Header, description = "Makes a retry safe for 24 hours"),
    ),
    request_body = ForkSandbox,
    responses(
        (status = 201, description = "The running children", body = List<Sandbox>),
        (status = 200, description = "The children that this Idempotency-Key made before", body = List<Sandbox>),
    ),
)]
async fn fork_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    IdempotencyKey(key): IdempotencyKey,
    Json(request): Json<ForkSandbox>,
) -> ApiResult<(StatusCode, Json<List<Sandbox>>)> {
    let created = state.control.sandboxes.fork_sandbox(&caller, &id, request, key.as_deref()).await?;
    Ok((creation_status(created.replayed), Json(List { data: created.value })))
}

/// Pause a sandbox
///
/// Frees its memory and CPU, stops its clock and gives back the credit that it has not used. It is
/// kept until `kept_until`. Any command, file call or preview request wakes it.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/pause", tag = "sandboxes",
    params(("id" = String, Path, description = "The sandbox")),
    responses((status = 200, description = "The sandbox", body = Sandbox)),
)]
async fn pause_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<Sandbox>> {
    Ok(Json(state.control.sandboxes.pause_sandbox(&caller, &id).await?))
}

/// Resume a paused sandbox
///
/// If its clock was stopped, it gets back the time that was left, and reserves the credit for that.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/resume", tag = "sandboxes",
    params(("id" = String, Path, description = "The sandbox")),
    responses((status = 200, description = "The sandbox", body = Sandbox)),
)]
async fn resume_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<Sandbox>> {
    Ok(Json(state.control.sandboxes.resume_sandbox(&caller, &id).await?))
}

/// Roll a sandbox back to a snapshot
///
/// It keeps its id, deadline, settings and URLs.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/restore", tag = "sandboxes",
    params(("id" = String, Path, description = "The sandbox")),
    request_body = RestoreSandbox,
    responses((status = 200, description = "The sandbox", body = Sandbox)),
)]
async fn restore_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(request): Json<RestoreSandbox>,
) -> ApiResult<Json<Sandbox>> {
    Ok(Json(state.control.snapshots.restore_sandbox(&caller, &id, request).await?))
}

/// Get a sandbox's CPU, memory and disk in use
///
/// This neither wakes the sandbox nor keeps it from pausing when idle.
#[utoipa::path(
    get, path = "/v1/sandboxes/{id}/metrics", tag = "sandboxes",
    params(("id" = String, Path, description = "The sandbox")),
    responses((status = 200, description = "What it uses now", body = Metrics)),
)]
async fn get_metrics(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<Metrics>> {
    Ok(Json(state.control.sandboxes.metrics(&caller, &id).await?))
}
