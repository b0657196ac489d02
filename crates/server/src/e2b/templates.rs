//! Templates that have been built, their tags, and what else a template's name may mean.

use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use sandlot_api::SnapshotId;
use sandlot_api::sandboxes::CreateSandbox;
use sandlot_control::Caller;
use sandlot_control::e2b::templates::{BASE_TEMPLATE, Build, BuildStatus, DEFAULT_TAG, Template};
use serde::Deserialize;
use serde_json::{Value, json};

use super::errors::unsupported;
use super::lists::Parameters;
use super::sandboxes::ENVD_VERSION;
use super::snapshots;
use crate::AppState;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json, Path, Query};

/// What a sandbox of this template starts from: a build, an image, or a snapshot. Nothing is pulled.
pub(super) async fn find(state: &AppState, caller: &Caller, name: &str) -> ApiResult<CreateSandbox> {
    if !name.starts_with(SnapshotId::PREFIX)
        && let Some(found) = state.control.e2b_templates.resolve(caller, name).await?
    {
        return Ok(found);
    }
    match snapshots::find(state, caller, name).await? {
        Some(snapshot) => Ok(CreateSandbox { snapshot_id: Some(snapshot.id), ..CreateSandbox::default() }),
        None if name == "mcp-gateway" => Err(unsupported("MCP gateway")),
        None => Err(ApiError::not_found(format!(
            "template {name:.200?} not found: use `{BASE_TEMPLATE}`, a template that you have built, a snapshot, or an \
             image of `sandlot image ls`"
        ))),
    }
}

pub(super) async fn find_alias(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(alias): Path<String>,
) -> ApiResult<Json<Value>> {
    // A template with other tags exists too. One whose builds all failed does not, so that clients build it again.
    let built = state.control.e2b_templates.find(&caller, &alias).await?;
    if built.is_none_or(|template| template.tags.iter().all(|tag| tag.name == DEFAULT_TAG)) {
        find(&state, &caller, &alias).await?;
    }
    Ok(Json(json!({ "templateID": alias, "public": false })))
}

fn describe_build(template: &Template, build: &Build) -> Value {
    let (resources, has_ended) =
        (build.request.resources, matches!(build.status, BuildStatus::Ready | BuildStatus::Error));
    let mut described = json!({
        "buildID": build.id,
        "status": build.status.as_str(),
        "createdAt": build.created_at,
        "updatedAt": build.updated_at,
        "cpuCount": resources.cpus,
        "memoryMB": resources.memory_mib,
        "diskSizeMB": u64::from(resources.disk_gib) * 1024,
        "envdVersion": ENVD_VERSION,
        "tags": Vec::from_iter(tags_of(template, build)),
    });
    if has_ended {
        described["finishedAt"] = json!(build.updated_at);
    }
    described
}

fn tags_of<'a>(template: &'a Template, build: &'a Build) -> impl Iterator<Item = &'a str> {
    template.tags.iter().filter(|tag| tag.build == build.id).map(|tag| tag.name.as_str())
}

/// The fields of every version of the API. The figures are those of the default build, or else of the newest.
fn describe(template: &Template) -> Value {
    let (Some(newest), Some(oldest)) = (template.builds.first(), template.builds.last()) else { return Value::Null };
    let default = template.tagged(DEFAULT_TAG);
    let mut described = describe_build(template, default.unwrap_or(newest));
    let own = json!({
        "templateID": template.name,
        "names": [template.name],
        "aliases": [template.name],
        "public": false,
        "isDefault": false,
        "createdAt": oldest.created_at,
        "updatedAt": newest.updated_at,
        "buildCount": template.builds.len(),
        "buildStatus": newest.status.as_str(),
        // Required, but Sandlot does not keep these.
        "createdBy": null,
        "lastSpawnedAt": null,
        "spawnCount": 0,
    });
    let default = default.map(|build| ("defaultBuild".to_owned(), describe_build(template, build)));
    for (field, value) in own.as_object().cloned().into_iter().flatten().chain(default) {
        described[field] = value;
    }
    described
}

pub(super) async fn list(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<Parameters>,
) -> ApiResult<Response> {
    let all = state.control.e2b_templates.list(&caller).await?;
    query.page(all.iter().map(|template| (template.name.clone(), describe(template))).collect())
}

pub(super) async fn get(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
) -> ApiResult<Json<Value>> {
    let template = state.control.e2b_templates.get(&caller, &name).await?;
    let mut described = describe(&template);
    described["builds"] = template.builds.iter().map(|build| describe_build(&template, build)).collect();
    Ok(Json(described))
}

pub(super) async fn list_builds(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Query(query): Query<Parameters>,
) -> ApiResult<Response> {
    let template = state.control.e2b_templates.get(&caller, &name).await?;
    let (statuses, tags) = (query.all("statuses"), query.all("tags"));
    let wanted = template.builds.iter().filter(|build| {
        (statuses.is_empty() || statuses.contains(&build.status.as_str()))
            && (tags.is_empty() || tags_of(&template, build).any(|tag| tags.contains(&tag)))
    });
    let key = |build: &Build| format!("{:016}-{}", build.created_at.as_millisecond(), build.id);
    query.page(wanted.map(|build| (key(build), describe_build(&template, build))).collect())
}

pub(super) async fn delete(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    let control = &state.control;
    if control.e2b_templates.find(&caller, &name).await?.is_some() {
        control.e2b_templates.delete(&caller, &name).await?;
    } else if let Some(snapshot) = snapshots::find(&state, &caller, &name).await? {
        control.snapshots.delete_snapshot(&caller, &snapshot.id).await?;
    } else if control.e2b_templates.resolve(&caller, &name).await?.is_some() {
        return Err(ApiError::invalid(format!(
            "{name:.200?} is a tag, a built-in template or an image: remove the tag, or use `sandlot image rm`"
        )));
    } else {
        return Err(ApiError::not_found(format!("there is no template or snapshot {name:.200?}")));
    }
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn list_tags(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
) -> ApiResult<Json<Value>> {
    let tags = state.control.e2b_templates.get(&caller, &name).await?.tags.into_iter();
    Ok(Json(tags.map(|tag| json!({ "tag": tag.name, "buildID": tag.build, "createdAt": tag.created_at })).collect()))
}

#[derive(Deserialize)]
pub(super) struct Tags {
    #[serde(alias = "target")]
    name: String,
    tags: Vec<String>,
}

pub(super) async fn assign_tags(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(Tags { name, tags }): Json<Tags>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let (build, tags) = state.control.e2b_templates.assign_tags(&caller, &name, &tags).await?;
    Ok((StatusCode::CREATED, Json(json!({ "buildID": build.id, "tags": tags }))))
}

pub(super) async fn remove_tags(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(Tags { name, tags }): Json<Tags>,
) -> ApiResult<StatusCode> {
    state.control.e2b_templates.remove_tags(&caller, &name, &tags).await?;
    Ok(StatusCode::NO_CONTENT)
}
