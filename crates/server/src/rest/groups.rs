//! Groups: list, get, fork and destroy. A sandbox joins one at its create.

use axum::extract::State;
use http::StatusCode;
use sandlot_api::groups::{ForkGroup, Group, GroupQuery, ListGroups};
use sandlot_api::sandboxes::Sandbox;
use sandlot_api::{Deleted, List, Page};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, IdempotencyKey, Json, Path, Query};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::AnyNode, routes!(list_groups))
        .add(Routing::AnyNode, routes!(get_group))
        .add(Routing::GroupAtRest, routes!(destroy_group))
        .add(Routing::Group, routes!(fork_group))
}

/// List groups
#[utoipa::path(
    get, path = "/v1/groups", tag = "groups",
    params(ListGroups),
    responses((status = 200, description = "By name", body = Page<Group>)),
)]
async fn list_groups(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<ListGroups>,
) -> ApiResult<Json<Page<Group>>> {
    Ok(Json(state.control.sandboxes.list_groups(&caller, query).await?))
}

/// Get a group
///
/// A group exists while it has a member that has not ended. This wakes none of them.
#[utoipa::path(
    get, path = "/v1/groups/{name}", tag = "groups",
    params(("name" = String, Path, description = "The group"), GroupQuery),
    responses((status = 200, description = "The group and its members", body = Group)),
)]
async fn get_group(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Query(query): Query<GroupQuery>,
) -> ApiResult<Json<Group>> {
    Ok(Json(state.control.sandboxes.get_group(&caller, &name, query).await?))
}

/// Destroy every member of a group
#[utoipa::path(
    delete, path = "/v1/groups/{name}", tag = "groups",
    params(("name" = String, Path, description = "The group"), GroupQuery),
    responses((status = 200, description = "It is gone", body = Deleted)),
)]
async fn destroy_group(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Query(query): Query<GroupQuery>,
) -> ApiResult<Json<Deleted>> {
    Ok(Json(state.control.sandboxes.destroy_group(&caller, &name, query).await?))
}

/// Fork a whole group
///
/// Copies every member, from one instant, into a new group with the same host names. Connections
/// between the members are reset, in both groups. Either all the copies are made or none is.
#[utoipa::path(
    post, path = "/v1/groups/{name}/fork", tag = "groups",
    params(
        ("name" = String, Path, description = "The group"),
        GroupQuery,
        ("Idempotency-Key" = Option<String>, Header, description = "Makes a retry safe for 24 hours"),
    ),
    request_body = ForkGroup,
    responses(
        (status = 201, description = "The running copies, in the order of the members", body = List<Sandbox>),
        (status = 200, description = "The copies that this Idempotency-Key made before", body = List<Sandbox>),
    ),
)]
async fn fork_group(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    Query(query): Query<GroupQuery>,
    IdempotencyKey(key): IdempotencyKey,
    Json(request): Json<ForkGroup>,
) -> ApiResult<(StatusCode, Json<List<Sandbox>>)> {
    let created = state.control.sandboxes.fork_group(&caller, &name, query, request, key.as_deref()).await?;
    Ok((if created.replayed { StatusCode::OK } else { StatusCode::CREATED }, Json(List { data: created.value })))
}
