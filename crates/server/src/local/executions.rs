//! Named executions: a harness's own set-up and grading scripts.

use axum::extract::State;
use sandlot_api::SandboxId;
use sandlot_api::local::{
    DownloadUrl, LocalError, NamedExecution, NamedExecutionLogs, NamedExecutionStarted, NamedExecutionStatus, UploadUrl,
};
use sandlot_environments::ExecutionName;
use serde_json::Value;
use utoipa_axum::routes;

use super::transfers::{download_url, upload_url};
use super::validation::{Field, Violations};
use super::wire::{Auth, Input, Query, Reply};
use crate::extract::{Json, Path};
use crate::{AppState, Routes, Routing};

pub(super) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Sandbox, routes!(get_execution_upload_url))
        .add(Routing::Sandbox, routes!(start_named_execution))
        .add(Routing::Sandbox, routes!(get_named_execution_status))
        .add(Routing::Sandbox, routes!(get_named_execution_logs))
        .add(Routing::Sandbox, routes!(export_artifacts))
}

fn check_name(field: Field<'_>, violations: &mut Violations) -> Option<ExecutionName> {
    let field = field.required(violations);
    let name = ExecutionName::parse(field.string(violations)?);
    field.accept(violations, name)
}

fn name_in_body(body: &Value) -> Result<ExecutionName, Violations> {
    let mut violations = Violations::default();
    let body = Field::root("body", body).object(&mut violations);
    body.and_then(|body| check_name(body.member("execution_name"), &mut violations)).ok_or(violations)
}

fn name_and_cursor(query: &Query) -> Result<(ExecutionName, u64), Violations> {
    let mut violations = Violations::default();
    match (check_name(query.field("execution_name"), &mut violations), query.cursor(&mut violations)) {
        (Some(name), cursor) => violations.or_ok((name, cursor)),
        (None, _) => Err(violations),
    }
}

/// Get a URL that takes a tar.gz with `main.py`
#[utoipa::path(post, path = "/local-sandbox/{id}/execution-upload-url", tag = "local-sandbox",
    params(("id" = String, Path)), request_body = NamedExecution,
    responses((status = 200, body = UploadUrl), (status = "default", body = LocalError)))]
async fn get_execution_upload_url(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    _: Query,
    Input(body): Input,
) -> Reply<Json<UploadUrl>> {
    Ok(upload_url(&state, &state.environments.grant_upload(&caller, &id, Some(&name_in_body(&body)?)).await?))
}

/// Install what an uploaded archive needs and run its `main.py`, in the background
#[utoipa::path(post, path = "/local-sandbox/{id}/execute", tag = "local-sandbox",
    params(("id" = String, Path)), request_body = NamedExecution,
    responses((status = 200, body = NamedExecutionStarted), (status = "default", body = LocalError)))]
async fn start_named_execution(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    _: Query,
    Input(body): Input,
) -> Reply<Json<NamedExecutionStarted>> {
    let name = name_in_body(&body)?;
    state.environments.start_named_execution(&caller, &id, &name).await?;
    Ok(Json(NamedExecutionStarted { message: "Execution started".into(), execution_name: name.to_string() }))
}

/// Get the status of a named execution
#[utoipa::path(get, path = "/local-sandbox/{id}/execution-status", tag = "local-sandbox",
    params(("id" = String, Path), ("execution_name" = String, Query)),
    responses((status = 200, body = NamedExecutionStatus), (status = "default", body = LocalError)))]
async fn get_named_execution_status(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    query: Query,
) -> Reply<Json<NamedExecutionStatus>> {
    let (name, _) = name_and_cursor(&query)?;
    Ok(Json(NamedExecutionStatus { status: state.environments.named_execution_phase(&caller, &id, &name).await? }))
}

/// Read a named execution's output from a byte offset
#[utoipa::path(get, path = "/local-sandbox/{id}/execution-logs", tag = "local-sandbox",
    params(("id" = String, Path), ("execution_name" = String, Query), ("cursor" = Option<u64>, Query)),
    responses((status = 200, body = NamedExecutionLogs), (status = "default", body = LocalError)))]
async fn get_named_execution_logs(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    query: Query,
) -> Reply<Json<NamedExecutionLogs>> {
    let (name, cursor) = name_and_cursor(&query)?;
    Ok(Json(state.environments.named_execution_logs(&caller, &id, &name, cursor).await?))
}

/// Pack a named execution's directory, and get a URL for it
#[utoipa::path(post, path = "/local-sandbox/{id}/export-artifacts", tag = "local-sandbox",
    params(("id" = String, Path)), request_body = NamedExecution,
    responses((status = 200, body = DownloadUrl), (status = "default", body = LocalError)))]
async fn export_artifacts(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    _: Query,
    Input(body): Input,
) -> Reply<Json<DownloadUrl>> {
    Ok(download_url(&state, &state.environments.export_artifacts(&caller, &id, &name_in_body(&body)?).await?))
}
