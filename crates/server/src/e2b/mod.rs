//! The E2B door: the API that E2B's clients speak, at the root.
//!
//! Its control plane takes a key, and manages sandboxes, snapshots, templates, volumes and secrets. `envd` plays the
//! servers that E2B runs in each guest, though here on the host, and takes a sandbox's token. `ports` serves
//! `PORT-ID.DOMAIN`. Handlers fail with an [`ApiError`] as in any door, and `errors` rewords it.

mod address;
mod builds;
mod create;
mod envd;
mod errors;
mod lists;
mod network;
mod ports;
mod sandboxes;
mod secrets;
mod snapshots;
mod templates;
mod volumes;

use axum::extract::State;
use axum::middleware::map_response;
use axum::routing::{MethodRouter, any, get, post, put};
use sandlot_api::e2b::E2bSettings;
use utoipa_axum::routes;

pub(crate) use self::address::{PortAddress, audit_target, envd_subject, is_api_name, own_id};
pub(crate) use self::envd::only_reads;
use self::errors::unsupported;
pub(crate) use self::ports::visit_port;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json};
use crate::{AppState, Routes, Routing};

pub(crate) fn routes() -> Routes {
    use Routing::{
        AnyNode, E2bCreate, E2bSandbox, E2bSandboxAtRest, E2bVolumeFiles, SameNodeForName, Volume, VolumeRecord,
    };
    let lacking = |feature: &'static str| any(move |_: Auth| async move { Err::<(), ApiError>(unsupported(feature)) });
    let lacking_public = |_: Auth| async { unsupported("public templates") };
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
        (AnyNode, "/templates", get(templates::list)),
        (AnyNode, "/v2/templates", get(templates::list)),
        (AnyNode, "/templates/{id}", get(templates::get).delete(templates::delete).patch(lacking_public)),
        (AnyNode, "/v2/templates/{id}", get(templates::get).patch(lacking_public)),
        (AnyNode, "/templates/aliases/{alias}", get(templates::find_alias)),
        (AnyNode, "/templates/tags", post(templates::assign_tags).delete(templates::remove_tags)),
        (AnyNode, "/templates/{id}/tags", get(templates::list_tags)),
        (AnyNode, "/templates/{id}/builds", get(templates::list_builds)),
        (AnyNode, "/v3/templates", post(builds::create)),
        (SameNodeForName, "/templates/{id}/files/{hash}", get(builds::upload_link).put(builds::upload)),
        (SameNodeForName, "/v2/templates/{id}/builds/{build}", post(builds::start)),
        (SameNodeForName, "/templates/{id}/builds/{build}/status", get(builds::status)),
        (Volume, "/volumes", post(volumes::create).get(volumes::list)),
        (VolumeRecord, "/volumes/{id}", get(volumes::get).delete(volumes::delete)),
        (E2bVolumeFiles, "/volumecontent/{id}/path", get(volumes::stat).patch(volumes::chmod).delete(volumes::remove)),
        (E2bVolumeFiles, "/volumecontent/{id}/dir", get(volumes::list_directory).post(volumes::make_directory)),
        (E2bVolumeFiles, "/volumecontent/{id}/file", get(volumes::download).put(volumes::upload)),
        (AnyNode, "/secrets", post(secrets::create).get(lists::secrets)),
        (AnyNode, "/secrets/{id}", get(secrets::get).post(secrets::update).delete(secrets::delete)),
        (AnyNode, "/sandboxes/{id}/paused-retention", lacking("paused retention")),
        (AnyNode, "/sandboxes/{id}/logs", lacking("sandbox logs")),
        (AnyNode, "/v2/sandboxes/{id}/logs", lacking("sandbox logs")),
        (AnyNode, "/templates/{id}/{*rest}", lacking("history of tags, and search of a build's log")),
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
