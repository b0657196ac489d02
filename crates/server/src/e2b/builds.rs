//! Building a template: asking for a build, uploading its files, starting it and following it.

use axum::body::Body;
use axum::extract::State;
use http::StatusCode;
use sandlot_api::images::RegistryLogin;
use sandlot_api::sandboxes::CreateSandbox;
use sandlot_control::e2b::Grant;
use sandlot_control::e2b::templates::{Action, BASE_TEMPLATE, Base, Definition, Step};
use serde::Deserialize;
use serde_json::{Value, json};

use super::errors::{OtherFields, refuse_others, unsupported};
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json, Path, Query, patient};
use crate::{AppState, audit};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewBuild {
    name: Option<String>,
    /// What older clients call the name.
    alias: Option<String>,
    tags: Option<Vec<String>>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mib: Option<u32>,
    #[serde(rename = "minFreeDiskMb")]
    free_disk_mib: Option<u32>,
    #[serde(flatten)]
    others: OtherFields,
}

pub(super) async fn create(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(request): Json<NewBuild>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    refuse_others(&request.others)?;
    // An image takes none of a sandbox's disk, so all of that is free.
    let usual_gib = state.control.sandboxes.choose_size(&CreateSandbox::default())?.resources.disk_gib;
    let disk_gib = request.free_disk_mib.map(|mib| mib.div_ceil(1024).max(usual_gib));
    let size =
        CreateSandbox { cpus: request.cpu_count, memory_mib: request.memory_mib, disk_gib, ..Default::default() };
    let (name, tags) = (request.name.or(request.alias).unwrap_or_default(), request.tags.unwrap_or_default());
    let build = state.control.e2b_templates.create_build(&caller, &name, &tags, size).await?;
    let reply = json!({
        "templateID": build.template,
        "buildID": build.id,
        "public": false,
        "names": [build.template],
        "aliases": [build.template],
        "tags": build.request.tags,
    });
    Ok((StatusCode::ACCEPTED, Json(reply)))
}

/// Files are never `present`: each build gets its own.
pub(super) async fn upload_link(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path((name, hash)): Path<(String, String)>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let template = state.control.e2b_templates.get(&caller, &name).await?.name;
    let token = state.control.e2b_grants.token(&caller, Grant::Upload { template: &template, hash: &hash })?;
    let hash = percent_encoding::utf8_percent_encode(&hash, percent_encoding::NON_ALPHANUMERIC);
    let url = format!("{}/templates/{template}/files/{hash}?token={token}", state.urls.public());
    Ok((StatusCode::CREATED, Json(json!({ "present": false, "url": url }))))
}

#[derive(Deserialize)]
pub(super) struct Token {
    #[serde(default)]
    token: String,
}

pub(super) async fn upload(
    State(state): State<AppState>,
    Path((template, hash)): Path<(String, String)>,
    Query(Token { token }): Query<Token>,
    body: Body,
) -> ApiResult<StatusCode> {
    let caller = state.control.e2b_grants.admit(&token, Grant::Upload { template: &template, hash: &hash }).await?;
    audit::identify(&caller);
    state.control.e2b_templates.upload(&caller, &template, &hash, patient(body)).await?;
    Ok(StatusCode::OK)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Start {
    from_image: Option<String>,
    from_template: Option<String>,
    from_image_registry: Option<Registry>,
    steps: Option<Vec<Instruction>>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
    force: Option<bool>,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Registry {
    #[serde(rename = "type")]
    kind: String,
    username: String,
    password: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instruction {
    #[serde(rename = "type")]
    kind: String,
    args: Option<Vec<String>>,
    files_hash: Option<String>,
    force: Option<bool>,
}

impl Instruction {
    fn step(self) -> ApiResult<Step> {
        let (kind, args) = (self.kind.to_uppercase(), self.args.unwrap_or_default());
        let optional = |index: usize| args.get(index).filter(|text| !text.is_empty()).cloned();
        let action = match (kind.as_str(), &args[..], self.files_hash) {
            ("RUN", [command] | [command, _], _) => Action::Run { command: command.clone(), user: optional(1) },
            ("COPY" | "ADD", [source, destination, ..], Some(hash)) if args.len() <= 4 => {
                let (source, destination) = (source.clone(), destination.clone());
                Action::Copy { source, destination, owner: optional(2), mode: optional(3), hash }
            }
            ("ENV" | "ARG", pairs, _) if pairs.len() % 2 == 0 => Action::Env(
                pairs.as_chunks::<2>().0.iter().map(|[name, value]| (name.clone(), value.clone())).collect(),
            ),
            ("WORKDIR", [path], _) => Action::Workdir(path.clone()),
            ("USER", [user], _) => Action::User(user.clone()),
            _ => return Err(unsupported(&format!("step {kind:.40} with {} arguments", args.len()))),
        };
        Ok(Step { action, force: self.force.unwrap_or_default() })
    }
}

pub(super) async fn start(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path((template, build)): Path<(String, String)>,
    Json(request): Json<Start>,
) -> ApiResult<StatusCode> {
    refuse_others(&request.others)?;
    let login = match request.from_image_registry {
        Some(Registry { kind, username, password }) if kind == "registry" => Some(RegistryLogin { username, password }),
        Some(Registry { kind, .. }) => {
            return Err(unsupported(&format!("fromImageRegistry of type {kind:.40}: give a username and a password")));
        }
        None => None,
    };
    let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    let base = match (given(request.from_image), given(request.from_template)) {
        (Some(name), None) => Base::Image { name, login },
        (None, name) => Base::Template(name.unwrap_or_else(|| BASE_TEMPLATE.to_owned())),
        _ => return Err(ApiError::invalid("give fromImage or fromTemplate, not both")),
    };
    let definition = Definition {
        base,
        steps: request.steps.into_iter().flatten().map(Instruction::step).collect::<ApiResult<_>>()?,
        start_command: given(request.start_cmd),
        ready_command: given(request.ready_cmd),
        force: request.force.unwrap_or_default(),
    };
    state.control.e2b_templates.start_build(&caller, &template, &build, definition).await?;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
pub(super) struct Offset {
    #[serde(default, rename = "logsOffset")]
    offset: usize,
}

pub(super) async fn status(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path((template, build)): Path<(String, String)>,
    Query(Offset { offset }): Query<Offset>,
) -> ApiResult<Json<Value>> {
    let build = state.control.e2b_templates.get_build(&caller, &template, &build).await?;
    let lines = state.control.e2b_templates.log(&build, offset);
    let entries = lines.iter().map(|line| json!({ "timestamp": line.at, "level": "info", "message": line.text }));
    let mut reply = json!({
        "templateID": build.template,
        "buildID": build.id,
        "status": build.status.as_str(),
        "logs": Vec::from_iter(lines.iter().map(|line| &line.text)),
        "logEntries": Vec::from_iter(entries),
    });
    if let Some(failure) = build.failure {
        reply["reason"] = json!({ "message": failure.message, "step": failure.step });
    }
    Ok(Json(reply))
}
