//! A sandbox's network policy and connection log, and an account's ceiling.

use axum::extract::State;
use sandlot_api::network::{NetworkLogEntry, NetworkLogQuery, NetworkPolicy};
use sandlot_api::{AccountId, List, SandboxId};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path, Query};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::SandboxAtRest, routes!(get_network_policy, set_network_policy))
        .add(Routing::SandboxAtRest, routes!(get_network_log))
        .add(Routing::AnyNode, routes!(get_own_network_ceiling))
        .add(Routing::OneNode, routes!(get_network_ceiling, set_network_ceiling))
}

/// Show a sandbox's network policy
///
/// Secrets are listed without their values.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/network", tag = "network", params(("id" = String, Path)),
    responses((status = 200, body = NetworkPolicy)))]
async fn get_network_policy(
    State(app): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<NetworkPolicy>> {
    Ok(Json(app.control.network.network_policy(&caller, &id).await?))
}

/// Replace a sandbox's network policy
///
/// Connections that it no longer allows are cut. A paused sandbox stays paused.
#[utoipa::path(put, path = "/v1/sandboxes/{id}/network", tag = "network", params(("id" = String, Path)),
    request_body = NetworkPolicy, responses((status = 200, body = NetworkPolicy)))]
async fn set_network_policy(
    State(app): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(policy): Json<NetworkPolicy>,
) -> ApiResult<Json<NetworkPolicy>> {
    Ok(Json(app.control.network.set_network_policy(&caller, &id, policy).await?))
}

/// List a sandbox's connections and unanswered look-ups
///
/// The latest 1000, oldest first. An ended sandbox's log stays readable.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/network/log", tag = "network",
    params(("id" = String, Path), NetworkLogQuery), responses((status = 200, body = List<NetworkLogEntry>)))]
async fn get_network_log(
    State(app): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<NetworkLogQuery>,
) -> ApiResult<Json<List<NetworkLogEntry>>> {
    Ok(Json(app.control.network.network_log(&caller, &id, query).await?))
}

/// Show the rules that no sandbox of your account can widen
#[utoipa::path(get, path = "/v1/account/network", tag = "network", responses((status = 200, body = NetworkPolicy)))]
async fn get_own_network_ceiling(State(app): State<AppState>, Auth(caller): Auth) -> ApiResult<Json<NetworkPolicy>> {
    Ok(Json(app.control.network.network_ceiling(&caller, None)?))
}

/// Show an account's network ceiling
#[utoipa::path(get, path = "/v1/admin/accounts/{id}/network", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, body = NetworkPolicy)))]
async fn get_network_ceiling(
    State(app): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<AccountId>,
) -> ApiResult<Json<NetworkPolicy>> {
    Ok(Json(app.control.network.network_ceiling(&caller, Some(&id))?))
}

/// Replace an account's network ceiling
///
/// It takes rules and no secrets, and applies to running sandboxes at once.
#[utoipa::path(put, path = "/v1/admin/accounts/{id}/network", tag = "admin", params(("id" = String, Path)),
    request_body = NetworkPolicy, responses((status = 200, body = NetworkPolicy)))]
async fn set_network_ceiling(
    State(app): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<AccountId>,
    Json(policy): Json<NetworkPolicy>,
) -> ApiResult<Json<NetworkPolicy>> {
    Ok(Json(app.control.network.set_network_ceiling(&caller, &id, policy).await?))
}
