//! The caller's own account: usage, keys and projects.

mod admin;

use axum::extract::State;
use http::StatusCode;
use sandlot_api::accounts::{CreateKey, CreateProject, CreatedKey, Key, OwnAccount, Project};
use sandlot_api::usage::{LedgerEntry, Usage, UsageQuery};
use sandlot_api::{Deleted, KeyId, List, Page, PageQuery, ProjectId};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path, Query};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::AnyNode, routes!(get_own_account))
        .add(Routing::AnyNode, routes!(get_usage))
        .add(Routing::AnyNode, routes!(get_ledger))
        .add(Routing::AnyNode, routes!(create_key, list_keys))
        .add(Routing::AnyNode, routes!(revoke_key))
        .add(Routing::AnyNode, routes!(create_project, list_projects))
        .add(Routing::AnyNode, routes!(get_project, delete_project))
        .merge(admin::routes())
}

/// Get the caller's account
#[utoipa::path(
    get, path = "/v1/account", tag = "account",
    params(UsageQuery),
    responses((status = 200, description = "Its credit, limits and use", body = OwnAccount)),
)]
async fn get_own_account(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<UsageQuery>,
) -> ApiResult<Json<OwnAccount>> {
    Ok(Json(state.control.reports.own_account(&caller, query).await?))
}

/// Get usage by day
#[utoipa::path(
    get, path = "/v1/usage", tag = "account",
    params(UsageQuery),
    responses((status = 200, description = "Time and cost, up to now", body = Usage)),
)]
async fn get_usage(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<UsageQuery>,
) -> ApiResult<Json<Usage>> {
    Ok(Json(state.control.reports.usage(&caller, query).await?))
}

/// List the changes to the account's credit
#[utoipa::path(
    get, path = "/v1/ledger", tag = "account",
    params(PageQuery),
    responses((status = 200, description = "Newest first", body = Page<LedgerEntry>)),
)]
async fn get_ledger(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<PageQuery>,
) -> ApiResult<Json<Page<LedgerEntry>>> {
    Ok(Json(state.control.accounts.ledger(&caller, query).await?))
}

/// Create a key
///
/// It cannot outlive the calling key or reach further than it.
#[utoipa::path(
    post, path = "/v1/keys", tag = "account",
    request_body = CreateKey,
    responses((status = 201, description = "The key, with its secret shown this once", body = CreatedKey)),
)]
async fn create_key(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(request): Json<CreateKey>,
) -> ApiResult<(StatusCode, Json<CreatedKey>)> {
    Ok((StatusCode::CREATED, Json(state.control.sandboxes.create_key(&caller, request).await?)))
}

/// List keys
#[utoipa::path(
    get, path = "/v1/keys", tag = "account",
    responses((status = 200, description = "Those in force, newest first", body = List<Key>)),
)]
async fn list_keys(State(state): State<AppState>, Auth(caller): Auth) -> ApiResult<Json<List<Key>>> {
    Ok(Json(List { data: state.control.accounts.list_keys(&caller).await? }))
}

/// Revoke a key
///
/// Its next call is refused. Keys that it made stay.
#[utoipa::path(
    delete, path = "/v1/keys/{id}", tag = "account",
    params(("id" = String, Path, description = "The key")),
    responses((status = 200, description = "It is revoked", body = Deleted)),
)]
async fn revoke_key(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<KeyId>,
) -> ApiResult<Json<Deleted>> {
    Ok(Json(state.control.accounts.revoke_key(&caller, &id).await?))
}

/// Create a project
#[utoipa::path(
    post, path = "/v1/projects", tag = "account",
    request_body = CreateProject,
    responses((status = 201, description = "The project", body = Project)),
)]
async fn create_project(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(request): Json<CreateProject>,
) -> ApiResult<(StatusCode, Json<Project>)> {
    Ok((StatusCode::CREATED, Json(state.control.accounts.create_project(&caller, request).await?)))
}

/// List projects
#[utoipa::path(
    get, path = "/v1/projects", tag = "account",
    responses((status = 200, description = "Newest first", body = List<Project>)),
)]
async fn list_projects(State(state): State<AppState>, Auth(caller): Auth) -> ApiResult<Json<List<Project>>> {
    Ok(Json(List { data: state.control.accounts.list_projects(&caller).await? }))
}

/// Get a project
#[utoipa::path(
    get, path = "/v1/projects/{id}", tag = "account",
    params(("id" = String, Path, description = "The project's id or name")),
    responses((status = 200, description = "The project", body = Project)),
)]
async fn get_project(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<ProjectId>,
) -> ApiResult<Json<Project>> {
    Ok(Json(state.control.accounts.get_project(&caller, &id).await?))
}

/// Delete a project
///
/// It must have no sandbox or snapshot. Keys that are limited to it are revoked.
#[utoipa::path(
    delete, path = "/v1/projects/{id}", tag = "account",
    params(("id" = String, Path, description = "The project's id or name")),
    responses((status = 200, description = "It is gone", body = Deleted)),
)]
async fn delete_project(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<ProjectId>,
) -> ApiResult<Json<Deleted>> {
    Ok(Json(state.control.accounts.delete_project(&caller, &id).await?))
}
