//! Named snapshots.

use axum::extract::State;
use http::StatusCode;
use sandlot_api::snapshots::{CreateSnapshot, ListSnapshots, Snapshot};
use sandlot_api::{Deleted, Page, SandboxId, SnapshotId};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path, Query};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::Sandbox, routes!(create_snapshot))
        .add(Routing::AnyNode, routes!(list_snapshots))
        .add(Routing::AnyNode, routes!(get_snapshot, delete_snapshot))
}

/// Take a snapshot of a sandbox
///
/// The sandbox carries on. The snapshot stays until it is deleted.
#[utoipa::path(
    post, path = "/v1/sandboxes/{id}/snapshots", tag = "snapshots",
    params(("id" = String, Path, description = "The sandbox")),
    request_body = CreateSnapshot,
    responses((status = 201, description = "The snapshot", body = Snapshot)),
)]
async fn create_snapshot(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(request): Json<CreateSnapshot>,
) -> ApiResult<(StatusCode, Json<Snapshot>)> {
    Ok((StatusCode::CREATED, Json(state.control.snapshots.create_snapshot(&caller, &id, request).await?)))
}

/// List snapshots
#[utoipa::path(
    get, path = "/v1/snapshots", tag = "snapshots",
    params(ListSnapshots),
    responses((status = 200, description = "Newest first", body = Page<Snapshot>)),
)]
async fn list_snapshots(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<ListSnapshots>,
) -> ApiResult<Json<Page<Snapshot>>> {
    Ok(Json(state.control.snapshots.list_snapshots(&caller, query).await?))
}

/// Get a snapshot
#[utoipa::path(
    get, path = "/v1/snapshots/{id}", tag = "snapshots",
    params(("id" = String, Path, description = "The snapshot")),
    responses((status = 200, description = "The snapshot", body = Snapshot)),
)]
async fn get_snapshot(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SnapshotId>,
) -> ApiResult<Json<Snapshot>> {
    Ok(Json(state.control.snapshots.get_snapshot(&caller, &id).await?))
}

/// Delete a snapshot
///
/// Sandboxes that were started from it are unaffected.
#[utoipa::path(
    delete, path = "/v1/snapshots/{id}", tag = "snapshots",
    params(("id" = String, Path, description = "The snapshot")),
    responses((status = 200, description = "It is gone", body = Deleted)),
)]
async fn delete_snapshot(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SnapshotId>,
) -> ApiResult<Json<Deleted>> {
    Ok(Json(state.control.snapshots.delete_snapshot(&caller, &id).await?))
}
