//! Making sandboxes, from a template or by a fork.

use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use sandlot_api::sandboxes::{CreateSandbox, ForkSandbox, OnDeadline, Sandbox};
use sandlot_api::volumes::VolumeMount;
use sandlot_control::e2b::Registration;
use sandlot_control::{Access, Caller, Progress};
use serde::Deserialize;
use serde_json::{Value, json};

use super::address::own_id;
use super::errors::{OtherFields, refuse_others, unsupported};
use super::network::NetworkConfig;
use super::sandboxes::{connection, lifetime_seconds};
use super::templates;
use crate::AppState;
use crate::audit::Made;
use crate::error::ApiResult;
use crate::extract::{Auth, IdempotencyKey, Json, Path};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewSandbox {
    #[serde(rename = "templateID")]
    template: String,
    timeout: Option<u32>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u32>,
    #[serde(rename = "allow_internet_access")]
    allows_internet: Option<bool>,
    network: Option<NetworkConfig>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    volume_mounts: Option<Vec<VolumeMount>>,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AutoResume {
    enabled: bool,
}

fn new_traffic_token() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

pub(super) async fn create(
    State(state): State<AppState>,
    Auth(caller): Auth,
    IdempotencyKey(key): IdempotencyKey,
    Json(mut request): Json<NewSandbox>,
) -> ApiResult<Response> {
    // Every sandbox has a token.
    request.others.remove("secure");
    refuse_others(&request.others)?;
    let pauses = request.auto_pause == Some(true);
    if pauses && request.auto_pause_memory == Some(false) {
        return Err(unsupported("filesystem-only pause (autoPauseMemory: false)"));
    }
    let template = templates::find(&state, &caller, request.template.trim()).await?;
    let has_rules = request.network.is_some() || request.allows_internet.is_some();
    let network = request.network.unwrap_or_default();
    let policy = network.policy(&state, &caller, request.allows_internet).await?;
    let registration = Registration {
        template: request.template,
        metadata: request.metadata.unwrap_or_default(),
        traffic_token: (network.allow_public_traffic == Some(false)).then(new_traffic_token),
        network: json!(network),
        allows_internet: request.allows_internet,
        resumes_on_use: request.auto_resume.is_some_and(|resume| resume.enabled),
    };
    registration.check()?;
    let own = CreateSandbox {
        ttl_seconds: Some(lifetime_seconds(request.timeout)?),
        env: request.env_vars,
        on_deadline: Some(if pauses { OnDeadline::Pause } else { OnDeadline::Destroy }),
        cpus: request.cpu_count.or(template.cpus),
        memory_mib: request.memory_mib.or(template.memory_mib),
        volumes: request.volume_mounts.filter(|mounts| !mounts.is_empty()),
        network: has_rules.then_some(policy),
        ..template
    };
    // So that a key of the REST API cannot find a sandbox here that was never meant to have open ports.
    let key = key.map(|key| format!("e2b\n{key}"));
    let created = state.control.creation.create_sandbox(&caller, own, key.as_deref(), &Progress::silent()).await?;
    let reply = register(&state, &caller, &created.value, &registration).await?;
    Ok((StatusCode::CREATED, Extension(Made(json!({ "id": created.value.id }))), Json(reply)).into_response())
}

async fn register(state: &AppState, caller: &Caller, made: &Sandbox, registration: &Registration) -> ApiResult<Value> {
    let registry = &state.control.e2b_sandboxes;
    let token = registry.register(caller, made, registration).await?;
    // A repeated create has the first one's traffic token.
    let (sandbox, registration) = registry.find(caller, &made.id, Access::Work).await?;
    Ok(connection(state, &sandbox, &registration, &token))
}

#[derive(Deserialize)]
pub(super) struct Fork {
    timeout: Option<u32>,
    count: Option<u32>,
    #[serde(flatten)]
    others: OtherFields,
}

pub(super) async fn fork(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    Json(request): Json<Fork>,
) -> ApiResult<Response> {
    let (parent, inherited) = state.control.e2b_sandboxes.find(&caller, &own_id(&id), Access::Manage).await?;
    refuse_others(&request.others)?;
    let own = ForkSandbox {
        count: request.count,
        ttl_seconds: Some(lifetime_seconds(request.timeout)?),
        ..Default::default()
    };
    let children = state.control.sandboxes.fork_sandbox(&caller, &parent.id, own, None).await?.value;
    let mut results = Vec::new();
    for child in &children {
        let traffic_token = inherited.traffic_token.is_some().then(new_traffic_token);
        results.push(
            match register(&state, &caller, child, &Registration { traffic_token, ..inherited.clone() }).await {
                Ok(sandbox) => json!({ "sandbox": sandbox }),
                Err(error) => json!({ "error": { "code": error.kind.status(), "message": error.message } }),
            },
        );
    }
    Ok((StatusCode::CREATED, Extension(Made(json!({ "data": children }))), Json(results)).into_response())
}
