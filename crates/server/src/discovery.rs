//! What anyone may ask with no key: `/healthz`, `/openapi.json` and `/llms.txt`.

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use bytes::Bytes;
use http::header;
use sandlot_api::ErrorBody;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::error::ApiResult;
use crate::extract::Json;
use crate::urls::Urls;
use crate::{AppState, Routes, Routing};

#[derive(OpenApi)]
#[openapi(
    info(title = "Sandlot", description = "Isolated Linux sandboxes for AI agents."),
    components(schemas(ErrorBody))
)]
struct Base;

pub(crate) fn routes() -> Routes {
    Routes::new().add(Routing::AnyNode, routes!(health)).add(Routing::AnyNode, routes!(guide))
}

/// Adds a document that describes the routes.
pub(crate) fn describe(routes: Routes, urls: &Urls) -> Router<AppState> {
    let (router, document) = OpenApiRouter::with_openapi(Base::openapi()).merge(routes.into_router()).split_for_parts();
    let document = Bytes::from(complete(json!(document), urls).to_string());
    router.route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], document)))
}

/// Says once what holds for every operation: how a key is sent, and how a failure looks.
fn complete(mut document: Value, urls: &Urls) -> Value {
    document["servers"] = json!([{ "url": urls.public() }]);
    document["security"] = json!([{ "bearer": [] }, { "header": [] }]);
    document["components"]["securitySchemes"] = json!({
        "bearer": { "type": "http", "scheme": "bearer" },
        "header": { "type": "apiKey", "in": "header", "name": "x-api-key" },
    });
    let failure = json!({
        "description": "The call failed",
        "content": { "application/json": { "schema": { "$ref": "#/components/schemas/ErrorBody" } } },
    });
    let paths = document["paths"].as_object_mut().into_iter().flatten();
    for (_, item) in paths.filter(|(path, _)| path.starts_with("/v1/")) {
        let operations = item.as_object_mut().into_iter().flat_map(|item| item.values_mut());
        for operation in operations.filter(|operation| operation.is_object()) {
            operation["responses"]["default"] = failure.clone();
        }
    }
    document
}

/// Whether a create would succeed now
#[utoipa::path(get, path = "/healthz", tag = "service", security(()), responses(
    (status = 200, description = "Ready"),
    (status = 503, description = "Not ready; the message says why", body = ErrorBody),
))]
async fn health(State(state): State<AppState>) -> ApiResult<Json<Value>> {
    state.control.sandboxes.health().await?;
    Ok(Json(json!({ "status": "ok", "version": env!("CARGO_PKG_VERSION") })))
}

/// A short guide for language models
#[utoipa::path(get, path = "/llms.txt", tag = "service", security(()), responses(
    (status = 200, description = "The guide", body = String),
))]
async fn guide(State(state): State<AppState>) -> String {
    include_str!("llms.txt").replace("{url}", state.urls.public())
}
