//! Running commands, and reading what they wrote.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::State;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use sandlot_api::executions::{
    ExecRequest, Execution, ExecutionQuery, ListExecutions, OutputPage, OutputQuery, OutputStream, StdinQuery,
    StdinWritten,
};
use sandlot_api::{ExecutionId, Page, SandboxId};
use sandlot_control::executions::Event;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::files::Binary;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, IdempotencyKey, Json, Path, Query, patient};
use crate::{AppState, Routes, Routing, request_id};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Sandbox, routes!(exec))
        .add(Routing::SandboxAtRest, routes!(list_executions))
        .add(Routing::Execution, routes!(get_execution, stop_execution))
        .add(Routing::Execution, routes!(read_output))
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
        (String = "text/event-stream"),
    ))),
)]
async fn exec(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    IdempotencyKey(key): IdempotencyKey,
    Json(request): Json<ExecRequest>,
) -> ApiResult<Response> {
    let is_streamed = request.stream;
    let attached = state.control.executions.start_execution(&caller, &id, request, key.as_deref()).await?;
    let shutdown = state.shutdown.cancelled_owned();
    if !is_streamed {
        return Ok(Json(attached.wait(shutdown).await).into_response());
    }
    let request_id = request_id::current();
    let events = attached.events(shutdown).map(move |event| {
        let (name, data) = match event {
            Ok(Event::Start(execution)) => ("start", json!(execution)),
            Ok(Event::Output(OutputStream::Stdout, chunk)) => ("stdout", json!(chunk)),
            Ok(Event::Output(OutputStream::Stderr, chunk)) => ("stderr", json!(chunk)),
            Ok(Event::Exit(execution)) => ("exit", json!(execution)),
            Err(error) => ("error", json!(ApiError::from(error).into_body(&request_id))),
        };
        Ok::<_, Infallible>(sse::Event::default().event(name).data(one_line(&data)))
    });
    // The header keeps nginx from holding events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response())
}

/// JSON may hold these three as they are, but clients that split lines as Python does would cut the event there.
pub(super) fn one_line(value: &Value) -> String {
    value.to_string().replace('\u{85}', r"\u0085").replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029")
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
