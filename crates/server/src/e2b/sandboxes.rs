//! Calls on one sandbox: get, connect, timeout, pause, metrics and kill.

use std::time::Duration;

use axum::extract::State;
use http::StatusCode;
use sandlot_api::sandboxes::{OnDeadline, Sandbox};
use sandlot_api::{ErrorKind, Timestamp};
use sandlot_control::Access;
use sandlot_control::e2b::{Registration, is_paused};
use serde::Deserialize;
use serde_json::{Value, json};

use super::address::{domain, e2b_id, own_id};
use super::errors::{OtherFields, refuse_others, unsupported};
use crate::AppState;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json, Path, Query};

/// Clients choose by it which calls to use.
pub(super) const ENVD_VERSION: &str = "0.6.4";
const DEFAULT_SECONDS: u32 = 300;
const MAX_SECONDS: u32 = 86_400;
/// The time over which the use of CPU is measured.
const CPU_SAMPLE: Duration = Duration::from_millis(100);
/// A range of time that ended this recently was meant to reach the present.
const RANGE_SLACK_SECONDS: i64 = 5;

pub(super) fn lifetime_seconds(timeout: Option<u32>) -> ApiResult<u32> {
    match timeout.unwrap_or(DEFAULT_SECONDS) {
        seconds @ ..=MAX_SECONDS => Ok(seconds.max(1)),
        _ => Err(ApiError::invalid(format!("timeout must be at most {MAX_SECONDS} seconds"))),
    }
}

pub(super) fn state_of(sandbox: &Sandbox) -> &'static str {
    if is_paused(sandbox) { "paused" } else { "running" }
}

/// The fields of every reply that describes a sandbox.
pub(super) fn describe(state: &AppState, sandbox: &Sandbox, registration: &Registration) -> Value {
    json!({
        "sandboxID": e2b_id(&sandbox.id),
        "templateID": registration.template,
        "alias": registration.template,
        "clientID": "sandlot",
        "envdVersion": ENVD_VERSION,
        "domain": domain(&state.urls),
        "state": state_of(sandbox),
        "startedAt": sandbox.created_at,
        "endAt": sandbox.expires_at.or(sandbox.paused_at).unwrap_or(sandbox.created_at),
        "expiresAt": sandbox.kept_until,
        "pausedRetentionSeconds": null,
        "cpuCount": sandbox.resources.cpus,
        "memoryMB": sandbox.resources.memory_mib,
        "diskSizeMB": u64::from(sandbox.resources.disk_gib) * 1024,
        "metadata": registration.metadata,
        "volumeMounts": Vec::from_iter(sandbox.volumes.iter().map(|at| json!({ "name": at.name, "path": at.path }))),
    })
}

/// The same with the tokens that a client needs to work in it.
pub(super) fn connection(state: &AppState, sandbox: &Sandbox, registration: &Registration, token: &str) -> Value {
    let mut reply = describe(state, sandbox, registration);
    reply["envdAccessToken"] = json!(token);
    reply["trafficAccessToken"] = json!(registration.traffic_token);
    reply
}

pub(super) async fn get(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
) -> ApiResult<Json<Value>> {
    let (sandbox, registration) = state.control.e2b_sandboxes.find(&caller, &own_id(&id), Access::Work).await?;
    let mut reply = describe(&state, &sandbox, &registration);
    reply["network"] = registration.network;
    reply["allowInternetAccess"] = json!(registration.allows_internet);
    let on_timeout = if sandbox.on_deadline == OnDeadline::Pause { "pause" } else { "kill" };
    reply["lifecycle"] = json!({ "autoResume": registration.resumes_on_use, "onTimeout": on_timeout });
    Ok(Json(reply))
}

pub(super) async fn kill(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    let (sandbox, _) = state.control.e2b_sandboxes.find(&caller, &own_id(&id), Access::Work).await?;
    state.control.sandboxes.destroy_sandbox(&caller, &sandbox.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub(super) struct Connect {
    timeout: Option<u32>,
    memory: Option<bool>,
    #[serde(flatten)]
    others: OtherFields,
}

/// Resumes a paused sandbox for `timeout`. One that runs is given at least that long.
pub(super) async fn connect(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    Json(request): Json<Connect>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let control = &state.control;
    let (sandbox, registration) = control.e2b_sandboxes.find(&caller, &own_id(&id), Access::Manage).await?;
    refuse_others(&request.others)?;
    let (was_paused, left) = (is_paused(&sandbox), Duration::from_secs(lifetime_seconds(request.timeout)?.into()));
    if was_paused && request.memory == Some(false) {
        return Err(unsupported("resume with a reboot (memory: false)"));
    }
    control.sandboxes.set_time_left(&caller, &sandbox.id, left, was_paused).await?;
    let sandbox = control.sandboxes.resume_sandbox(&caller, &sandbox.id).await?;
    let token = control.e2b_sandboxes.token(&caller, &sandbox.id).await?;
    let status = if was_paused { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(connection(&state, &sandbox, &registration, &token))))
}

#[derive(Deserialize)]
pub(super) struct Timeout {
    timeout: u32,
}

pub(super) async fn set_timeout(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    Json(Timeout { timeout }): Json<Timeout>,
) -> ApiResult<StatusCode> {
    let (sandbox, _) = state.control.e2b_sandboxes.find(&caller, &own_id(&id), Access::Manage).await?;
    let left = Duration::from_secs(lifetime_seconds(Some(timeout))?.into());
    state.control.sandboxes.set_time_left(&caller, &sandbox.id, left, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub(super) struct Pause {
    memory: Option<bool>,
    #[serde(flatten)]
    others: OtherFields,
}

pub(super) async fn pause(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    Json(request): Json<Pause>,
) -> ApiResult<StatusCode> {
    let (sandbox, _) = state.control.e2b_sandboxes.find(&caller, &own_id(&id), Access::Manage).await?;
    refuse_others(&request.others)?;
    if request.memory == Some(false) {
        return Err(unsupported("filesystem-only pause (memory: false)"));
    } else if is_paused(&sandbox) {
        return Err(ApiError::new(ErrorKind::Conflict, "the sandbox is paused already"));
    }
    match state.control.sandboxes.pause_sandbox(&caller, &sandbox.id).await {
        Ok(_) => Ok(StatusCode::NO_CONTENT),
        // Clients take any 409 to mean that it was paused already.
        Err(error) if error.kind() == ErrorKind::Conflict => Err(ApiError::invalid(error.to_string())),
        Err(error) => Err(error.into()),
    }
}

/// In seconds since 1970.
#[derive(Deserialize)]
pub(super) struct Range {
    start: Option<i64>,
    end: Option<i64>,
}

/// Sandlot keeps no history, so there is one sample, of the present, or none.
pub(super) async fn metrics(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    Query(range): Query<Range>,
) -> ApiResult<Json<Vec<Value>>> {
    let (sandbox, _) = state.control.e2b_sandboxes.find(&caller, &own_id(&id), Access::Manage).await?;
    let now = Timestamp::now().as_second();
    let is_outside = range.start.is_some_and(|start| start > now + RANGE_SLACK_SECONDS)
        || range.end.is_some_and(|end| end < now - RANGE_SLACK_SECONDS);
    if is_outside || is_paused(&sandbox) {
        return Ok(Json(Vec::new()));
    }
    let before = state.control.sandboxes.metrics(&caller, &sandbox.id).await?;
    tokio::time::sleep(CPU_SAMPLE).await;
    let after = state.control.sandboxes.metrics(&caller, &sandbox.id).await?;
    let (resources, elapsed) = (after.resources, after.measured_at.duration_since(before.measured_at).as_secs_f64());
    let busy =
        (after.cpu_seconds - before.cpu_seconds) / elapsed.max(CPU_SAMPLE.as_secs_f64()) / f64::from(resources.cpus);
    Ok(Json(vec![json!({
        "timestamp": after.measured_at,
        "timestampUnix": after.measured_at.as_second(),
        "cpuCount": resources.cpus,
        "cpuUsedPct": busy.clamp(0.0, 1.0) * 100.0,
        "memUsed": after.memory_bytes,
        "memTotal": u64::from(resources.memory_mib) << 20,
        // Required, but Sandlot does not measure it.
        "memCache": 0,
        "diskUsed": after.disk_bytes,
        "diskTotal": u64::from(resources.disk_gib) << 30,
    })]))
}
