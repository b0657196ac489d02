//! Opening and closing previews.

use axum::extract::State;
use sandlot_api::previews::{CreateLink, ExposePort, PortClosed, Preview, PreviewLink};
use sandlot_api::{List, SandboxId};
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add(Routing::SandboxAtRest, routes!(list_ports, expose_port))
        .add(Routing::SandboxAtRest, routes!(close_port))
        .add(Routing::SandboxAtRest, routes!(create_link))
}

/// Publish a port
///
/// The same port gives the same URL until it is closed.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/ports", tag = "ports",
    params(("id" = String, Path)),
    request_body = ExposePort,
    responses((status = 200, description = "The preview", body = Preview)),
)]
async fn expose_port(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Json(request): Json<ExposePort>,
) -> ApiResult<Json<Preview>> {
    Ok(Json(state.control.previews.expose_port(&caller, &id, request, &*state.urls).await?))
}

/// List published ports
#[utoipa::path(get, path = "/v1/sandboxes/{id}/ports", tag = "ports",
    params(("id" = String, Path)),
    responses((status = 200, description = "The previews, by port", body = List<Preview>)),
)]
async fn list_ports(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
) -> ApiResult<Json<List<Preview>>> {
    Ok(Json(List { data: state.control.previews.list_ports(&caller, &id, &*state.urls).await? }))
}

/// Close a port
///
/// Its URL is dead for good, and its open connections are cut.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}/ports/{port}", tag = "ports",
    params(("id" = String, Path), ("port" = u16, Path)),
    responses((status = 200, description = "It is closed", body = PortClosed)),
)]
async fn close_port(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path((id, port)): Path<(SandboxId, u16)>,
) -> ApiResult<Json<PortClosed>> {
    Ok(Json(state.control.previews.close_port(&caller, &id, port).await?))
}

/// Make a short-lived link to a private preview
#[utoipa::path(post, path = "/v1/sandboxes/{id}/ports/{port}/links", tag = "ports",
    params(("id" = String, Path), ("port" = u16, Path)),
    request_body = CreateLink,
    responses((status = 200, description = "The link", body = PreviewLink)),
)]
async fn create_link(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path((id, port)): Path<(SandboxId, u16)>,
    Json(request): Json<CreateLink>,
) -> ApiResult<Json<PreviewLink>> {
    Ok(Json(state.control.previews.create_link(&caller, &id, port, request, &*state.urls).await?))
}
