//! Listing and signalling what runs in a sandbox.

use axum::extract::State;
use sandlot_api::processes::{Process, SendSignal, SignalSent};
use sandlot_api::{ExecutionId, List, SandboxId};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Sandbox, routes!(list_processes))
        .add(Routing::Sandbox, routes!(signal_process))
        .add(Routing::Execution, routes!(signal_execution))
}

/// List the commands and terminals that run now
///
/// Also those that a fork or a snapshot copied, which have no execution.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/processes", tag = "executions",
    params(("id" = String, Path)),
    responses((status = 200, description = "By process id", body = List<Process>)),
)]
async fn list_processes(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<List<Process>>> {
    Ok(Json(List { data: state.control.processes.list_processes(&caller, &id).await? }))
}

/// Signal a command or a terminal by its process id
///
/// The signal goes to its process group.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/processes/{pid}/signal", tag = "executions",
    params(("id" = String, Path), ("pid" = u32, Path)),
    request_body = SendSignal,
    responses((status = 200, description = "It was sent", body = SignalSent)),
)]
async fn signal_process(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path((id, pid)): Path<(SandboxId, u32)>,
    Json(request): Json<SendSignal>,
) -> ApiResult<Json<SignalSent>> {
    Ok(Json(state.control.processes.signal_process(&caller, &id, pid, request).await?))
}

/// Signal a running command
///
/// The signal goes to its process group, as Ctrl-C does.
#[utoipa::path(post, path = "/v1/executions/{id}/signal", tag = "executions",
    params(("id" = String, Path)),
    request_body = SendSignal,
    responses((status = 200, description = "It was sent", body = SignalSent)),
)]
async fn signal_execution(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<ExecutionId>,
    Json(request): Json<SendSignal>,
) -> ApiResult<Json<SignalSent>> {
    Ok(Json(state.control.executions.signal_execution(&caller, &id, request).await?))
}
