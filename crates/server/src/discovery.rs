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

const FAILURES: &str = "The call failed: 400 `invalid_request`, 401 `unauthorized`, 402 `insufficient_credits`, \
    403 `forbidden`, 404 `not_found`, 409 `conflict`, 413 `payload_too_large`, 429 `rate_limited`, \
    500 `internal_error` or 503 `service_unavailable`";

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
        "description": FAILURES,
        "headers": {
            "X-Request-Id": { "description": "On every reply; the same as `request_id`", "schema": { "type": "string" } },
            "Retry-After": { "description": "With 429 and some 503s: seconds to wait", "schema": { "type": "integer" } },
        },
        "content": { "application/json": { "schema": { "$ref": "#/components/schemas/ErrorBody" } } },
    });
    let paths = document["paths"].as_object_mut().into_iter().flatten();
    for (_, item) in paths.filter(|(path, _)| path.starts_with("/v1/")) {
        let operations = item.as_object_mut().into_iter().flat_map(|item| item.values_mut());
        for operation in operations.filter(|operation| operation.is_object()) {
            operation["responses"]["default"] = failure.clone();
            if let Some(example) = example_body(operation["operationId"].as_str().unwrap_or_default()) {
                operation["requestBody"]["content"]["application/json"]["example"] = example;
            }
        }
    }
    name_type_arguments(&mut document["components"]["schemas"]);
    document
}

/// utoipa copies `Sandbox` into `Page_Sandbox`, from which a generator would make a second type. This refers to it.
fn name_type_arguments(schemas: &mut Value) {
    let originals = schemas.clone();
    for (name, schema) in schemas.as_object_mut().into_iter().flatten() {
        if let Some((_, argument)) = name.split_once('_')
            && let Some(copy) = originals.get(argument)
        {
            replace(schema, copy, &json!({ "$ref": format!("#/components/schemas/{argument}") }));
        }
    }
}

fn replace(value: &mut Value, from: &Value, to: &Value) {
    if value == from {
        *value = to.clone();
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| replace(field, from, to)),
        Value::Array(items) => items.iter_mut().for_each(|item| replace(item, from, to)),
        _ => {}
    }
}

/// For the calls whose required fields alone would not show how they are used.
fn example_body(operation: &str) -> Option<Value> {
    Some(match operation {
        "create_sandbox" => json!({ "name": "example", "timeout_minutes": 15 }),
        "exec" => json!({ "command": "echo hello" }),
        "write_file" => json!({ "path": "hello.txt", "content": "hello" }),
        "create_key" => json!({ "name": "agent", "ttl_seconds": 86400 }),
        _ => return None,
    })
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
