//! Running cells of code, and their contexts.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use sandlot_api::events::{CellEvent, CellOutput};
use sandlot_api::executions::OutputStream;
use sandlot_api::interpreter::{Cell, CodeContext, CreateContext, RunCode};
use sandlot_api::{Deleted, List, SandboxId};
use sandlot_control::Error;
use sandlot_control::interpreter::Event;
use utoipa_axum::routes;

use super::events::event_stream;
use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Sandbox, routes!(run_code))
        .add(Routing::Sandbox, routes!(create_context, list_contexts))
        .add(Routing::Sandbox, routes!(delete_context))
        .add(Routing::Sandbox, routes!(restart_context))
}

fn stopping() -> Error {
    Error::unavailable("the server is stopping, so the cell's result is lost; its context is kept")
}

/// Run code
///
/// Variables, the working directory and exports carry over within a context. Code that fails is still a 200, with
/// `error`. Hanging up interrupts the cell.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/code", tag = "interpreter",
    params(("id" = String, Path)),
    request_body = RunCode,
    responses((status = 200, description = "The cell, or its events", content(
        (Cell = "application/json"),
        (CellEvent = "text/event-stream"),
    ))),
)]
async fn run_code(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(request): Json<RunCode>,
) -> ApiResult<Response> {
    let (interpreter, shutdown) = (&state.control.interpreter, state.shutdown.clone());
    if !request.stream {
        let cell = shutdown.run_until_cancelled(interpreter.run_code(&caller, &id, request)).await;
        return Ok(Json(cell.ok_or_else(stopping)??).into_response());
    }
    let running = shutdown.run_until_cancelled(interpreter.start_cell(&caller, &id, request)).await;
    let events = stream::unfold(Some((running.ok_or_else(stopping)??.events(), shutdown)), |state| async {
        let (mut events, shutdown) = state?;
        match shutdown.run_until_cancelled(events.next()).await {
            Some(event) => Some((event?, Some((events, shutdown)))),
            None => Some((Err(stopping()), None)),
        }
    });
    let events = events.map_ok(|event| match event {
        Event::Output(OutputStream::Stdout, data) => CellEvent::Stdout(CellOutput { data }),
        Event::Output(OutputStream::Stderr, data) => CellEvent::Stderr(CellOutput { data }),
        Event::Result(result) => CellEvent::Result(result),
        Event::Exit(cell) => CellEvent::Exit(*cell),
    });
    Ok(event_stream(events, CellEvent::Error))
}

/// Create a context
///
/// Needed only for a directory, user or variables of its own: running code makes a context that is missing.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/contexts", tag = "interpreter",
    params(("id" = String, Path)),
    request_body = CreateContext,
    responses((status = 201, description = "The context, with its kernel ready", body = CodeContext)),
)]
async fn create_context(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(request): Json<CreateContext>,
) -> ApiResult<(StatusCode, Json<CodeContext>)> {
    Ok((StatusCode::CREATED, Json(state.control.interpreter.create_context(&caller, &id, request).await?)))
}

/// List a sandbox's contexts
#[utoipa::path(get, path = "/v1/sandboxes/{id}/contexts", tag = "interpreter",
    params(("id" = String, Path)),
    responses((status = 200, description = "Oldest first", body = List<CodeContext>)),
)]
async fn list_contexts(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<List<CodeContext>>> {
    Ok(Json(state.control.interpreter.list_contexts(&caller, &id).await?))
}

/// Restart a context
///
/// Its variables are lost, and every process that its cells started is killed.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/contexts/{context}/restart", tag = "interpreter",
    params(("id" = String, Path), ("context" = String, Path, description = "Its name")),
    responses((status = 200, description = "The context, with a new kernel", body = CodeContext)),
)]
async fn restart_context(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path((id, name)): Path<(SandboxId, String)>,
) -> ApiResult<Json<CodeContext>> {
    Ok(Json(state.control.interpreter.restart_context(&caller, &id, &name).await?))
}

/// Delete a context
///
/// Every process that its cells started is killed.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}/contexts/{context}", tag = "interpreter",
    params(("id" = String, Path), ("context" = String, Path, description = "Its name")),
    responses((status = 200, description = "It is gone", body = Deleted)),
)]
async fn delete_context(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path((id, name)): Path<(SandboxId, String)>,
) -> ApiResult<Json<Deleted>> {
    Ok(Json(state.control.interpreter.delete_context(&caller, &id, &name).await?))
}
