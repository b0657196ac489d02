//! What needs an admin key: every account, and the host.

use axum::extract::State;
use http::StatusCode;
use sandlot_api::accounts::{
    Account, CreateAccount, CreatedAccount, CreatedKey, GrantCredit, Host, Node, UpdateAccount,
};
use sandlot_api::audit::{AuditEntry, ListAudit};
use sandlot_api::{AccountId, List, Page, PageQuery};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, IdempotencyKey, Json, Path, Query};
use crate::{AppState, Routes, Routing};

pub(super) fn routes() -> Routes {
    Routes::new()
        .add(Routing::OneNode, routes!(create_account, list_accounts))
        .add(Routing::OneNode, routes!(get_account, update_account))
        .add(Routing::OneNode, routes!(grant_credit))
        .add(Routing::OneNode, routes!(create_account_key))
        .add(Routing::NamedNode, routes!(get_host))
        .add(Routing::AnyNode, routes!(list_nodes))
        .add(Routing::AnyNode, routes!(list_audit))
}

/// Create an account
#[utoipa::path(
    post, path = "/v1/admin/accounts", tag = "admin",
    params(("Idempotency-Key" = Option<String>, Header, description = "Makes a retry safe for 24 hours")),
    request_body = CreateAccount,
    responses(
        (status = 201, description = "The account, with its key shown this once", body = CreatedAccount),
        (status = 200, description = "The account that this Idempotency-Key made before, with a new key", body = CreatedAccount),
    ),
)]
async fn create_account(
    State(state): State<AppState>,
    Auth(caller): Auth,
    IdempotencyKey(key): IdempotencyKey,
    Json(request): Json<CreateAccount>,
) -> ApiResult<(StatusCode, Json<CreatedAccount>)> {
    let created = state.control.reports.create_account(&caller, request, key.as_deref()).await?;
    Ok((if created.replayed { StatusCode::OK } else { StatusCode::CREATED }, Json(created.value)))
}

/// List accounts
#[utoipa::path(
    get, path = "/v1/admin/accounts", tag = "admin",
    params(PageQuery),
    responses((status = 200, description = "Newest first", body = Page<Account>)),
)]
async fn list_accounts(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<PageQuery>,
) -> ApiResult<Json<Page<Account>>> {
    Ok(Json(state.control.reports.list_accounts(&caller, query).await?))
}

/// Get an account
#[utoipa::path(
    get, path = "/v1/admin/accounts/{id}", tag = "admin",
    params(("id" = String, Path, description = "The account")),
    responses((status = 200, description = "The account", body = Account)),
)]
async fn get_account(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<AccountId>,
) -> ApiResult<Json<Account>> {
    Ok(Json(state.control.reports.get_account(&caller, &id).await?))
}

/// Change an account's name or limits
///
/// A lower limit refuses what comes next, and ends nothing that exists.
#[utoipa::path(
    patch, path = "/v1/admin/accounts/{id}", tag = "admin",
    params(("id" = String, Path, description = "The account")),
    request_body = UpdateAccount,
    responses((status = 200, description = "The account", body = Account)),
)]
async fn update_account(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<AccountId>,
    Json(request): Json<UpdateAccount>,
) -> ApiResult<Json<Account>> {
    Ok(Json(state.control.reports.update_account(&caller, &id, request).await?))
}

/// Grant credit, or take it back
#[utoipa::path(
    post, path = "/v1/admin/accounts/{id}/credit", tag = "admin",
    params(
        ("id" = String, Path, description = "The account"),
        ("Idempotency-Key" = Option<String>, Header, description = "Makes a retry safe for 24 hours"),
    ),
    request_body = GrantCredit,
    responses((status = 200, description = "The account", body = Account)),
)]
async fn grant_credit(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<AccountId>,
    IdempotencyKey(key): IdempotencyKey,
    Json(request): Json<GrantCredit>,
) -> ApiResult<Json<Account>> {
    Ok(Json(state.control.reports.grant_credit(&caller, &id, request, key.as_deref()).await?))
}

/// Create a key for an account that has lost its own
#[utoipa::path(
    post, path = "/v1/admin/accounts/{id}/keys", tag = "admin",
    params(("id" = String, Path, description = "The account")),
    responses((status = 201, description = "The key, with its secret shown this once", body = CreatedKey)),
)]
async fn create_account_key(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<AccountId>,
) -> ApiResult<(StatusCode, Json<CreatedKey>)> {
    Ok((StatusCode::CREATED, Json(state.control.accounts.create_account_key(&caller, &id).await?)))
}

/// Get the host's capacity
#[utoipa::path(
    get, path = "/v1/admin/host", tag = "admin",
    responses((status = 200, description = "What the host has and what is in use", body = Host)),
)]
async fn get_host(State(state): State<AppState>, Auth(caller): Auth) -> ApiResult<Json<Host>> {
    Ok(Json(state.control.reports.host(&caller)?))
}

/// List a cluster's nodes
///
/// A single machine is one node, named `local`.
#[utoipa::path(
    get, path = "/v1/admin/nodes", tag = "admin",
    responses((status = 200, description = "By name", body = List<Node>)),
)]
async fn list_nodes(State(state): State<AppState>, Auth(caller): Auth) -> ApiResult<Json<List<Node>>> {
    Ok(Json(state.control.reports.list_nodes(&caller).await?))
}

/// List who did what
#[utoipa::path(
    get, path = "/v1/admin/audit", tag = "admin",
    params(ListAudit),
    responses((status = 200, description = "Newest first", body = Page<AuditEntry>)),
)]
async fn list_audit(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<ListAudit>,
) -> ApiResult<Json<Page<AuditEntry>>> {
    Ok(Json(state.control.audit.list(&caller, query).await?))
}
