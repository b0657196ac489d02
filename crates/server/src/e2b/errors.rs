//! Errors in E2B's forms, and the refusal of what Sandlot cannot do.

use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use sandlot_api::{ErrorCode, ErrorKind};
use serde_json::{Map, Value, json};

use crate::error::{ApiError, ApiResult};

pub(super) fn unsupported(feature: &str) -> ApiError {
    ApiError::invalid(format!("Sandlot does not support E2B's {feature}"))
}

/// The fields of a request that the door does not read.
pub(super) type OtherFields = Map<String, Value>;

/// Refuses any field that asks for something, so that a newer client's feature is never dropped in silence.
pub(super) fn refuse_others(fields: &OtherFields) -> ApiResult<()> {
    match fields.iter().find(|(_, value)| asks_for_something(value)) {
        Some((name, _)) => Err(unsupported(&format!("{name:.80}"))),
        None => Ok(()),
    }
}

fn asks_for_something(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(|value| value.is_object() || asks_for_something(value)),
        _ => true,
    }
}

pub(super) fn plain(status: StatusCode, message: &str) -> Response {
    (status, axum::Json(json!({ "code": status.as_u16(), "message": message }))).into_response()
}

pub(super) fn is_sandbox_gone(error: &ApiError) -> bool {
    matches!(error.code, ErrorCode::SandboxNotFound | ErrorCode::SandboxEnded)
}

/// Clients look for these words in a 502.
pub(super) const SANDBOX_GONE: &str = "The sandbox was not found";

pub(super) fn sandbox_gone() -> Response {
    plain(StatusCode::BAD_GATEWAY, SANDBOX_GONE)
}

/// Replaces a reply that is an [`ApiError`]. Its advice on when to retry is kept.
pub(super) fn replace(mut response: Response, reworded: impl FnOnce(ApiError) -> Response) -> Response {
    let Some(error) = response.extensions_mut().remove::<ApiError>() else { return response };
    let mut new = reworded(error);
    if let Some(wait) = response.headers_mut().remove(header::RETRY_AFTER) {
        new.headers_mut().insert(header::RETRY_AFTER, wait);
    }
    new
}

/// For the control plane.
pub(super) async fn reword(response: Response) -> Response {
    replace(response, |error| match error.kind {
        // Harnesses look for these words, and then wait for a place.
        ErrorKind::RateLimited if error.message.contains("max_sandboxes") => {
            plain(error.status(), &format!("the maximum number of concurrent sandboxes is reached: {error}"))
        }
        _ => plain(error.status(), &error.message),
    })
}

/// For ports, and for the routes of envd that are plain HTTP.
pub(super) async fn reword_from_sandbox(response: Response) -> Response {
    replace(response, |error| match error.code {
        _ if is_sandbox_gone(&error) => sandbox_gone(),
        ErrorCode::DiskFull => plain(StatusCode::INSUFFICIENT_STORAGE, &error.message),
        _ => plain(error.status(), &error.message),
    })
}
