//! The one shape in which the API reports a failure.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use sandlot_api::{ErrorBody, ErrorCode, ErrorDetail, ErrorKind};

use crate::request_id;

pub type ApiResult<T> = Result<T, ApiError>;

/// Its message is for the client; an internal cause is already in the log.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ErrorKind,
    pub code: ErrorCode,
    pub message: String,
    retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, code: kind.into(), message: message.into(), retry_after: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.kind.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    pub fn into_body(self, request_id: &str) -> ErrorBody {
        ErrorBody {
            error: ErrorDetail { kind: self.kind, code: self.code, message: self.message },
            request_id: request_id.to_owned(),
        }
    }
}

impl From<sandlot_control::Error> for ApiError {
    fn from(error: sandlot_control::Error) -> Self {
        Self { kind: error.kind(), code: error.code(), message: error.to_string(), retry_after: error.retry_after() }
    }
}

/// Marks the reply to a call that did nothing, and that a replica should take to another node.
#[derive(Clone)]
pub(crate) struct Misdirected;

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, retry_after) = (self.status(), self.retry_after);
        let is_misdirected = self.message == sandlot_control::GROUP_IS_ELSEWHERE;
        if status == StatusCode::SERVICE_UNAVAILABLE && !is_misdirected {
            tracing::warn!(cause = self.message, "unavailable");
        }
        // The extension lets a door with errors of another form reword this one.
        let mut response =
            (status, axum::Extension(self.clone()), axum::Json(self.into_body(&request_id::current()))).into_response();
        if is_misdirected {
            response.extensions_mut().insert(Misdirected);
        }
        let headers = response.headers_mut();
        if let Some(wait) = retry_after {
            headers.insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
        }
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
