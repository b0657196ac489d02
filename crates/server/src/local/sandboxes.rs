//! Acquiring, forking, resetting and releasing, and what a sandbox recorded.

use axum::extract::State;
use http::StatusCode;
use sandlot_api::SandboxId;
use sandlot_api::local::{
    AcquireLocalSandbox, ForkLocalSandbox, LocalError, LocalSandbox, LocalSandboxChanged, LocalSandboxes, ServerLog,
    ToolCalls,
};
use sandlot_environments::Acquired;
use utoipa_axum::routes;

use super::bridge;
use super::requests::{check_acquire, check_fork};
use super::validation::Violations;
use super::wire::{Auth, Input, Query, Reply, Source};
use crate::extract::{Json, Path};
use crate::{AppState, Routes, Routing};

pub(super) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Create, routes!(acquire_local_sandbox))
        .add(Routing::AnyNode, routes!(list_local_sandboxes))
        .add(Routing::SandboxAtRest, routes!(get_local_sandbox, release_local_sandbox))
        .add(Routing::Sandbox, routes!(reset_local_sandbox))
        .add(Routing::Sandbox, routes!(fork_local_sandbox))
        .add(Routing::Sandbox, routes!(list_tool_calls))
        .add(Routing::Sandbox, routes!(get_server_log))
}

fn describe(state: &AppState, acquired: &Acquired) -> LocalSandbox {
    acquired.describe(|token| bridge::url(&state.urls, token))
}

fn describe_all(state: &AppState, all: &[Acquired]) -> Json<LocalSandboxes> {
    let local_sandboxes = all.iter().map(|acquired| describe(state, acquired)).collect();
    Json(LocalSandboxes { local_sandboxes, total_count: all.len() })
}

/// Acquire a sandbox in which MCP servers are running
#[utoipa::path(post, path = "/local-sandbox", tag = "local-sandbox", request_body = AcquireLocalSandbox,
    responses((status = 201, body = LocalSandbox), (status = "default", body = LocalError)))]
async fn acquire_local_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Source(source): Source,
    Input(body): Input,
) -> Reply<(StatusCode, Json<LocalSandbox>)> {
    let (setup, lifetime) = check_acquire(state.environments.catalogue(), &body)?;
    let acquired = state.environments.acquire_local(&caller, setup, lifetime, source).await?;
    let message = Some("Local sandbox acquired".into());
    Ok((StatusCode::CREATED, Json(LocalSandbox { message, ..describe(&state, &acquired) })))
}

/// List the local sandboxes that have not ended, newest first
#[utoipa::path(get, path = "/local-sandbox", tag = "local-sandbox",
    responses((status = 200, body = LocalSandboxes), (status = "default", body = LocalError)))]
async fn list_local_sandboxes(State(state): State<AppState>, Auth(caller): Auth) -> Reply<Json<LocalSandboxes>> {
    Ok(describe_all(&state, &state.environments.list_local(&caller).await?))
}

/// Get a local sandbox and its servers
#[utoipa::path(get, path = "/local-sandbox/{id}", tag = "local-sandbox", params(("id" = String, Path)),
    responses((status = 200, body = LocalSandbox), (status = "default", body = LocalError)))]
async fn get_local_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> Reply<Json<LocalSandbox>> {
    Ok(Json(describe(&state, &state.environments.get_local(&caller, &id).await?)))
}

/// Destroy a local sandbox
#[utoipa::path(delete, path = "/local-sandbox/{id}", tag = "local-sandbox", params(("id" = String, Path)),
    responses((status = 200, body = LocalSandboxChanged), (status = "default", body = LocalError)))]
async fn release_local_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    _: Query,
) -> Reply<Json<LocalSandboxChanged>> {
    state.environments.release_local(&caller, &id).await?;
    Ok(Json(LocalSandboxChanged { local_sandbox_id: id, message: "Local sandbox released".into() }))
}

/// Return the files and the servers to their first state, under the same URLs
#[utoipa::path(post, path = "/local-sandbox/{id}/reset", tag = "local-sandbox", params(("id" = String, Path)),
    responses((status = 200, body = LocalSandboxChanged), (status = "default", body = LocalError)))]
async fn reset_local_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> Reply<Json<LocalSandboxChanged>> {
    state.environments.reset_local(&caller, &id).await?;
    Ok(Json(LocalSandboxChanged { local_sandbox_id: id, message: "Local sandbox reset".into() }))
}

/// Copy a local sandbox with its servers' memory; each copy has URLs of its own
#[utoipa::path(post, path = "/local-sandbox/{id}/fork", tag = "local-sandbox", params(("id" = String, Path)),
    request_body = ForkLocalSandbox,
    responses((status = 201, body = LocalSandboxes), (status = "default", body = LocalError)))]
async fn fork_local_sandbox(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Source(source): Source,
    Input(body): Input,
) -> Reply<(StatusCode, Json<LocalSandboxes>)> {
    let (count, lifetime) = check_fork(&body)?;
    let children = state.environments.fork_local(&caller, &id, count, lifetime, source).await?;
    Ok((StatusCode::CREATED, describe_all(&state, &children)))
}

/// Read the record of tool calls
#[utoipa::path(get, path = "/local-sandbox/{id}/tool-calls", tag = "local-sandbox",
    params(("id" = String, Path), ("cursor" = Option<u64>, Query)),
    responses((status = 200, body = ToolCalls), (status = "default", body = LocalError)))]
async fn list_tool_calls(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    query: Query,
) -> Reply<Json<ToolCalls>> {
    let mut violations = Violations::default();
    let cursor = query.cursor(&mut violations);
    Ok(Json(state.environments.tool_calls(&caller, &id, violations.or_ok(cursor)?).await?))
}

/// Read the end of what a server wrote besides MCP
#[utoipa::path(get, path = "/local-sandbox/{id}/servers/{server_name}/log", tag = "local-sandbox",
    params(("id" = String, Path), ("server_name" = String, Path)),
    responses((status = 200, body = ServerLog), (status = "default", body = LocalError)))]
async fn get_server_log(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path((id, server_name)): Path<(SandboxId, String)>,
) -> Reply<Json<ServerLog>> {
    Ok(Json(ServerLog { log: state.environments.server_log(&caller, &id, &server_name).await? }))
}
