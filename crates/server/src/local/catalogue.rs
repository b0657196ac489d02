//! What `sandlot env` calls.

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures_util::StreamExt;
use sandlot_api::events::{PrepareEvent, PrepareStep, Prepared};
use sandlot_api::local::{Catalogue, PrepareServers};
use sandlot_environments::Preparation;
use serde_json::json;
use utoipa_axum::routes;

use super::requests::check_acquire;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json, Path, patient};
use crate::rest::events::event_stream;
use crate::{AppState, Routes, Routing};

pub(super) fn routes() -> Routes {
    Routes::new()
        .add(Routing::AnyNode, routes!(get_catalogue))
        .add(Routing::NamedNode, routes!(prepare_servers))
        .add(Routing::AnyNode, routes!(import_benchmark_data, remove_benchmark_data))
}

/// List the servers and benchmarks of local sandboxes
#[utoipa::path(get, path = "/v1/catalogue", tag = "catalogue", responses((status = 200, body = Catalogue)))]
async fn get_catalogue(State(state): State<AppState>, Auth(caller): Auth) -> ApiResult<Json<Catalogue>> {
    Ok(Json(state.environments.describe_catalogue(&caller).await?))
}

/// Build a benchmark or a set of servers ahead of its first acquire (admin)
#[utoipa::path(post, path = "/v1/catalogue/prepare", tag = "catalogue", request_body = PrepareServers, responses(
    (status = 200, description = "Its events", body = PrepareEvent, content_type = "text/event-stream"),
))]
async fn prepare_servers(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(request): Json<PrepareServers>,
) -> ApiResult<Response> {
    // Before the body is checked, because its errors list the catalogue.
    caller.require_admin()?;
    let is_named = request.server_names.is_some();
    let names = request.server_names.filter(|names| names != &["ALL"]).map_or(json!("ALL"), |names| json!(names));
    let asked =
        check_acquire(state.environments.catalogue(), &json!({"server_names": names, "benchmark": request.benchmark}));
    let (setup, _) = asked.map_err(|violations| ApiError::invalid(violations.to_string()))?;
    let steps = state.environments.prepare_servers(&caller, setup.benchmark, is_named.then_some(setup.servers))?;
    let events = steps.map(|step| match step {
        Preparation::Step(data) => Ok(PrepareEvent::Log(PrepareStep { data })),
        Preparation::Done(outcome) => outcome.map(|()| PrepareEvent::Done(Prepared {})),
    });
    Ok(event_stream(events.take_until(state.shutdown.cancelled_owned()), PrepareEvent::Error))
}

/// Give a benchmark its first contents of `/data` from a tar.gz, in place of fetching them (admin)
#[utoipa::path(put, path = "/v1/catalogue/benchmarks/{name}/data", tag = "catalogue", params(("name" = String, Path)),
    request_body(content_type = "application/gzip"), responses((status = 200, body = Catalogue)))]
async fn import_benchmark_data(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
    body: Body,
) -> ApiResult<Json<Catalogue>> {
    state.environments.import_benchmark_data(&caller, &name, patient(body)).await?;
    Ok(Json(state.environments.describe_catalogue(&caller).await?))
}

/// Forget a benchmark's imported data (admin)
#[utoipa::path(delete, path = "/v1/catalogue/benchmarks/{name}/data", tag = "catalogue",
    params(("name" = String, Path)), responses((status = 200, body = Catalogue)))]
async fn remove_benchmark_data(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(name): Path<String>,
) -> ApiResult<Json<Catalogue>> {
    state.environments.remove_benchmark_data(&caller, &name).await?;
    Ok(Json(state.environments.describe_catalogue(&caller).await?))
}
