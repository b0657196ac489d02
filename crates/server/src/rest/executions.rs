//! Running commands, and reading what they wrote.

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use sandlot_api::events::ExecutionEvent;
use sandlot_api::executions::{
    EventsQuery, ExecRequest, Execution, ExecutionQuery, ListExecutions, OutputPage, OutputQuery, OutputStream,
    StdinQuery, StdinWritten,
};
use sandlot_api::{ExecutionId, Page, SandboxId};
use sandlot_control::executions::{Attached, Event};
use utoipa_axum::routes;

use super::events::event_stream;
use super::files::Binary;
use crate::error::ApiResult;
use crate::extract::{Auth, IdempotencyKey, Json, Path, Query, parse_json, patient, read_body};
use crate::{AppState, Routes, Routing};

/// Room for the largest `stdin`, in base64.
const MAX_EXEC_BYTES: usize = 96 << 20;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Sandbox, routes!(exec))
        .add(Routing::SandboxAtRest, routes!(list_executions))
        .add(Routing::Execution, routes!(get_execution, stop_execution))
        .add(Routing::Execution, routes!(read_output))
        .add(Routing::Execution, routes!(join_execution))
        .add(Routing::Execution, routes!(write_stdin))
}

/// Run a command
///
/// A command that fails is still a 200. Hanging up cancels it, unless it runs in the background or
/// came with an `Idempotency-Key`.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/exec", tag = "executions",
    params(
        ("id" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, description = "A retry with the same key joins the first command"),
    ),
    request_body = ExecRequest,
    responses((status = 200, description = "The execution, or its events", content(
        (Execution = "application/json"),
        (ExecutionEvent = "text/event-stream"),
    ))),
)]
async fn exec(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    IdempotencyKey(key): IdempotencyKey,
    body: Body,
) -> ApiResult<Response> {
    let request: ExecRequest = parse_json(&read_body(body, MAX_EXEC_BYTES).await?)?;
    let is_streamed = request.stream;
    let attached = state.control.executions.start_execution(&caller, &id, request, key.as_deref()).await?;
    if !is_streamed {
        return Ok(Json(attached.wait(state.shutdown.cancelled_owned()).await).into_response());
    }
    Ok(stream(attached, state))
}

fn stream(attached: Attached, state: AppState) -> Response {
    let events = attached.events(state.shutdown.cancelled_owned()).map_ok(|event| match event {
        Event::Start(execution) => ExecutionEvent::Start(execution),
        Event::Output(OutputStream::Stdout, chunk) => ExecutionEvent::Stdout(chunk),
        Event::Output(OutputStream::Stderr, chunk) => ExecutionEvent::Stderr(chunk),
        Event::Exit(execution) => ExecutionEvent::Exit(execution),
    });
    event_stream(events, ExecutionEvent::Error)
}

/// Stream an execution's output
///
/// The events of a streamed command, from its start, for any number of readers. Hanging up does not cancel it.
#[utoipa::path(get, path = "/v1/executions/{id}/events", tag = "executions",
    params(("id" = String, Path), EventsQuery),
    responses((status = 200, description = "Its events", body = ExecutionEvent, content_type = "text/event-stream")),
)]
async fn join_execution(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<ExecutionId>,
    Query(query): Query<EventsQuery>,
) -> ApiResult<Response> {
    Ok(stream(state.control.executions.join_execution(&caller, &id, query).await?, state))
}

/// List a sandbox's executions
///
/// Newest first, with their commands and without their output.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/executions", tag = "executions",
    params(("id" = String, Path), ListExecutions),
    responses((status = 200, description = "One page", body = Page<Execution>)),
)]
async fn list_executions(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<ListExecutions>,
) -> ApiResult<Json<Page<Execution>>> {
    Ok(Json(state.control.executions.list_executions(&caller, &id, query).await?))
}

/// Get an execution, or wait for it
#[utoipa::path(get, path = "/v1/executions/{id}", tag = "executions",
    params(("id" = String, Path), ExecutionQuery),
    responses((status = 200, description = "The execution, with its output so far", body = Execution)),
)]
async fn get_execution(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<ExecutionId>,
    Query(query): Query<ExecutionQuery>,
) -> ApiResult<Json<Execution>> {
    Ok(Json(state.control.executions.execution(&caller, &id, query).await?))
}

/// Stop an execution
///
/// Kills every process that the command started, also after the command itself has finished.
#[utoipa::path(delete, path = "/v1/executions/{id}", tag = "executions",
    params(("id" = String, Path)),
    responses((status = 200, description = "The finished execution", body = Execution)),
)]
async fn stop_execution(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<ExecutionId>,
) -> ApiResult<Json<Execution>> {
    Ok(Json(state.control.executions.stop_execution(&caller, &id).await?))
}

/// Read output by offset
#[utoipa::path(get, path = "/v1/executions/{id}/output", tag = "executions",
    params(("id" = String, Path), OutputQuery),
    responses((
        status = 200,
        description = "Exact bytes, or JSON if `encoding` is given",
        content((inline(Binary) = "application/octet-stream"), (OutputPage = "application/json")),
        headers(
            ("X-Sandlot-Offset" = u64), ("X-Sandlot-Next-Offset" = u64),
            ("X-Sandlot-Total-Bytes" = u64), ("X-Sandlot-Eof" = bool),
        ),
    )),
)]
async fn read_output(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<ExecutionId>,
    Query(query): Query<OutputQuery>,
) -> ApiResult<Response> {
    let output = state.control.executions.execution_output(&caller, &id, query).await?;
    let headers = [
        ("x-sandlot-offset", output.offset.to_string()),
        ("x-sandlot-next-offset", output.next_offset.to_string()),
        ("x-sandlot-total-bytes", output.total_bytes.to_string()),
        ("x-sandlot-eof", output.eof.to_string()),
    ];
    Ok(match query.encoding {
        Some(encoding) => (headers, Json(output.encode(encoding))).into_response(),
        None => (headers, output.bytes).into_response(),
    })
}

/// Write to a command's input
///
/// For a command started with `open_stdin`. The body is passed on as it arrives.
#[utoipa::path(post, path = "/v1/executions/{id}/stdin", tag = "executions",
    params(("id" = String, Path), StdinQuery),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "The input was taken", body = StdinWritten)),
)]
async fn write_stdin(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<ExecutionId>,
    Query(query): Query<StdinQuery>,
    body: Body,
) -> ApiResult<Json<StdinWritten>> {
    Ok(Json(state.control.executions.write_stdin(&caller, &id, query, patient(body)).await?))
}
