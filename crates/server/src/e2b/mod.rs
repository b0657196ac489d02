//! The E2B door: the API that E2B's clients speak, at the root.
//!
//! Its control plane takes a key, and manages sandboxes, snapshots and secrets. `envd` plays the daemon that E2B runs
//! in each guest, though here on the host, and takes a sandbox's token. `ports` serves `PORT-ID.DOMAIN`. Handlers fail
//! with an [`ApiError`](crate::error::ApiError) as in any door, and `errors` rewords it.

mod address;
mod create;
mod envd;
mod errors;
mod lists;
mod network;
mod ports;
mod sandboxes;
mod secrets;
mod snapshots;

use axum::extract::State;
use axum::middleware::map_response;
use axum::routing::{MethodRouter, any, delete, get, post, put};
use sandlot_api::e2b::E2bSettings;
use utoipa_axum::routes;

pub(crate) use self::address::{PortAddress, audit_target, envd_subject, is_api_name, own_id};
pub(crate) use self::create::BASE_TEMPLATE;
pub(crate) use self::envd::only_reads;
use self::errors::unsupported;
pub(crate) use self::ports::visit_port;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    use Routing::{AnyNode, E2bCreate, E2bSandbox, E2bSandboxAtRest};
    let lacking = |feature: &'static str| any(move |_: Auth| async move { Err::<(), ApiError>(unsupported(feature)) });
    let control_plane: Vec<(Routing, &str, MethodRouter<AppState>)> = vec![
        (E2bCreate, "/sandboxes", post(create::create).get(lists::sandboxes)),
        (E2bCreate, "/v2/sandboxes", post(create::create).get(lists::sandboxes)),
        (E2bSandboxAtRest, "/sandboxes/{id}", get(sandboxes::get).delete(sandboxes::kill)),
        (E2bSandbox, "/sandboxes/{id}/connect", post(sandboxes::connect)),
        (E2bSandbox, "/v2/sandboxes/{id}/connect", post(sandboxes::connect)),
        (E2bSandbox, "/sandboxes/{id}/resume", post(sandboxes::connect)),
        (E2bSandboxAtRest, "/sandboxes/{id}/timeout", post(sandboxes::set_timeout)),
        (E2bSandboxAtRest, "/sandboxes/{id}/pause", post(sandboxes::pause)),
        (E2bSandboxAtRest, "/sandboxes/{id}/fork", post(create::fork)),
        (E2bSandboxAtRest, "/sandboxes/{id}/metrics", get(sandboxes::metrics)),
        (E2bSandboxAtRest, "/sandboxes/{id}/network", put(network::update)),
        (E2bSandbox, "/sandboxes/{id}/snapshots", post(snapshots::create)),
        (AnyNode, "/snapshots", get(lists::snapshots)),
        (AnyNode, "/templates/{id}", delete(snapshots::delete).get(snapshots::describe_template)),
        (AnyNode, "/templates/aliases/{alias}", get(create::find_alias)),
        (AnyNode, "/secrets", post(secrets::create).get(lists::secrets)),
        (AnyNode, "/secrets/{id}", get(secrets::get).post(secrets::update).delete(secrets::delete)),
        (AnyNode, "/sandboxes/{id}/paused-retention", lacking("paused retention")),
        (AnyNode, "/sandboxes/{id}/logs", lacking("sandbox logs")),
        (AnyNode, "/v2/sandboxes/{id}/logs", lacking("sandbox logs")),
        (AnyNode, "/templates", lacking("listing and building templates")),
        (AnyNode, "/templates/tags", lacking("template tags")),
        (AnyNode, "/templates/{id}/{*rest}", lacking("template builds and tags")),
        (AnyNode, "/v2/templates", lacking("listing and building templates")),
        (AnyNode, "/v2/templates/{*rest}", lacking("template builds")),
        (AnyNode, "/v3/templates", lacking("template builds")),
        (AnyNode, "/volumes", lacking("volumes")),
        (AnyNode, "/volumes/{id}", lacking("volumes")),
    ];
    let add = |routes: Routes, (routing, path, handlers): (Routing, &str, MethodRouter<AppState>)| {
        routes.add_undocumented(routing, path, handlers.layer(map_response(errors::reword)))
    };
    control_plane.into_iter().fold(envd::routes(), add).add(AnyNode, routes!(get_e2b_settings))
}

/// Show how E2B's clients find this server
///
/// E2B's own routes are served at the root, and are not in this document.
#[utoipa::path(get, path = "/v1/e2b", tag = "service",
    responses((status = 200, description = "The settings", body = E2bSettings)),
)]
async fn get_e2b_settings(State(state): State<AppState>, Auth(caller): Auth) -> ApiResult<Json<E2bSettings>> {
    caller.account()?;
    Ok(Json(E2bSettings { domain: address::domain(&state.urls), https: state.urls.is_https() }))
}
