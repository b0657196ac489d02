//! A failure in the shape that RFC 6749 gives it.

use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use sandlot_api::ErrorKind;
use serde_json::json;

use crate::error::ApiError;

pub(super) type OAuthResult<T> = Result<T, OAuthError>;

pub(super) struct OAuthError {
    status: StatusCode,
    pub code: &'static str,
    pub description: String,
}

impl OAuthError {
    pub fn new(code: &'static str, description: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code, description: description.into() }
    }

    pub fn invalid_request(description: impl Into<String>) -> Self {
        Self::new("invalid_request", description)
    }

    pub fn invalid_client(description: &str) -> Self {
        Self { status: StatusCode::UNAUTHORIZED, ..Self::new("invalid_client", description) }
    }
}

pub(super) fn required<'a>(name: &str, value: &'a Option<String>) -> OAuthResult<&'a str> {
    given(value).ok_or_else(|| OAuthError::invalid_request(format!("{name} is required")))
}

/// In OAuth an empty parameter counts as left out.
pub(super) fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

impl From<ApiError> for OAuthError {
    fn from(error: ApiError) -> Self {
        // A client drops its tokens at `invalid_grant`, so a passing failure must not look like that.
        let code = match error.kind {
            ErrorKind::Unauthorized => return Self::new("invalid_grant", error.message),
            ErrorKind::RateLimited | ErrorKind::ServiceUnavailable => "temporarily_unavailable",
            ErrorKind::InternalError => "server_error",
            _ => "invalid_request",
        };
        Self { status: error.status(), code, description: error.message }
    }
}

impl From<sandlot_control::Error> for OAuthError {
    fn from(error: sandlot_control::Error) -> Self {
        ApiError::from(error).into()
    }
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Sandlot\"")];
        let body = json!({"error": self.code, "error_description": self.description});
        (self.status, (self.status == StatusCode::UNAUTHORIZED).then_some(challenge), axum::Json(body)).into_response()
    }
}
