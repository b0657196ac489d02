//! Making sandboxes, from a template or by a fork.

use std::collections::BTreeMap;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use sandlot_api::sandboxes::{CreateSandbox, ForkSandbox, Sandbox};
use sandlot_api::{ErrorKind, SnapshotId};
use sandlot_control::e2b::Registration;
use sandlot_control::{Access, Caller, Progress};
use serde::Deserialize;
use serde_json::{Value, json};

use super::address::own_id;
use super::errors::{OtherFields, refuse_others, unsupported};
use super::network::NetworkConfig;
use super::sandboxes::{connection, lifetime_seconds};
use super::snapshots;
use crate::AppState;
use crate::audit::Made;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, IdempotencyKey, Json, Path};

pub(crate) const BASE_TEMPLATE: &str = "base";
/// E2B's own templates that have no counterpart here, with the feature that each stands for.
const LACKING_TEMPLATES: [(&str, &str); 2] =
    [("code-interpreter-v1", "code interpreter"), ("mcp-gateway", "MCP gateway")];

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
    #[serde(flatten)]
    others: OtherFields,
}

/// What a template's name means to the caller: an image of the account's, `base`, or a snapshot. Nothing is pulled.
async fn find_template(state: &AppState, caller: &Caller, name: &str) -> ApiResult<CreateSandbox> {
    // E2B's tag for a name that has none.
    let name = name.strip_suffix(":default").unwrap_or(name);
    if !name.starts_with(SnapshotId::PREFIX) {
        match state.control.images.get_image(caller, name).await {
            Ok(image) => return Ok(CreateSandbox { image: Some(image.name), ..CreateSandbox::default() }),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidRequest) => {}
            Err(error) => return Err(error.into()),
        }
    }
    if name == BASE_TEMPLATE {
        return Ok(CreateSandbox::default());
    }
    match (snapshots::find(state, caller, name).await?, LACKING_TEMPLATES.iter().find(|(known, _)| *known == name)) {
        (Some(snapshot), _) => Ok(CreateSandbox { snapshot_id: Some(snapshot.id), ..CreateSandbox::default() }),
        (None, Some((_, feature))) => Err(unsupported(feature)),
        (None, None) => Err(ApiError::not_found(format!(
            "template {name:.200?} not found: use `{BASE_TEMPLATE}`, a snapshot, or an image of `sandlot image ls`"
        ))),
    }
}

pub(super) async fn find_alias(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(alias): Path<String>,
) -> ApiResult<Json<Value>> {
    find_template(&state, &caller, &alias).await?;
    Ok(Json(json!({ "templateID": alias, "public": false })))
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
    // Every sandbox has a token, and the second means nothing without `autoPause`.
    request.others.retain(|name, _| !["secure", "autoPauseMemory"].contains(&name.as_str()));
    refuse_others(&request.others)?;
    let template = find_template(&state, &caller, request.template.trim()).await?;
    let has_rules = request.network.is_some() || request.allows_internet.is_some();
    let network = request.network.unwrap_or_default();
    let policy = network.policy(&state, &caller, request.allows_internet).await?;
    let registration = Registration {
        template: request.template,
        metadata: request.metadata.unwrap_or_default(),
        traffic_token: (network.allow_public_traffic == Some(false)).then(new_traffic_token),
        network: json!(network),
        allows_internet: request.allows_internet,
    };
    registration.check()?;
    let own = CreateSandbox {
        ttl_seconds: Some(lifetime_seconds(request.timeout)?),
        env: request.env_vars,
        cpus: request.cpu_count,
        memory_mib: request.memory_mib,
        network: has_rules.then_some(policy),
        ..template
    };
    // So that a key of the REST API cannot find a sandbox here that was never meant to have open ports.
    let key = key.map(|key| format!("e2b\n{key}"));
    let created = state.control.creation.create_sandbox(&caller, own, key.as_deref(), &Progress::silent()).await?;
    let reply = register(&state, &caller, &created.value, &registration).await?;
    Ok((StatusCode::CREATED, Extension(Made(json!({ "id": created.value.id }))), Json(reply)).into_response())
}

/// A sandbox that cannot be registered is destroyed, since its maker could never reach it.
async fn register(state: &AppState, caller: &Caller, made: &Sandbox, registration: &Registration) -> ApiResult<Value> {
    let registry = &state.control.e2b_sandboxes;
    let token = match registry.register(caller, &made.id, registration).await {
        Ok(token) => token,
        Err(error) => {
            let _ = state.control.sandboxes.destroy_sandbox(caller, &made.id).await;
            return Err(error.into());
        }
    };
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
