//! The Connect protocol, in JSON. A unary call is a plain `POST`. A stream is a row of envelopes, each a byte of flags,
//! a length and a message, and the last of a reply says how the call ended.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::{BufMut, Bytes};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use http::{StatusCode, header};
use sandlot_api::{ErrorCode, ErrorKind};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;

use crate::e2b::errors::{is_sandbox_gone, replace, sandbox_gone};
use crate::error::{ApiError, ApiResult};
use crate::extract::{MAX_JSON_BYTES, parse_json, patient};

const END_OF_STREAM: u8 = 2;
/// The flags and the length.
const HEAD_BYTES: usize = 5;
/// Keeps proxies from closing a quiet stream.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(20);

pub(super) struct Failure {
    pub code: &'static str,
    pub message: String,
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        if is_sandbox_gone(&error) {
            // The words that clients use for this.
            let message = format!("the sandbox was killed or reached its end of life: {error}");
            return Self { code: "unavailable", message };
        }
        let code = match (error.kind, error.code) {
            (_, ErrorCode::FileExists) => "already_exists",
            (ErrorKind::NotFound, _) => "not_found",
            (ErrorKind::Unauthorized, _) => "unauthenticated",
            (ErrorKind::Forbidden, _) => "permission_denied",
            (ErrorKind::Conflict | ErrorKind::InsufficientCredits, _) => "failed_precondition",
            (ErrorKind::RateLimited, _) => "resource_exhausted",
            (ErrorKind::ServiceUnavailable, _) => "unavailable",
            (ErrorKind::InternalError, _) => "internal",
            _ => "invalid_argument",
        };
        Self { code, message: error.message }
    }
}

impl From<sandlot_control::Error> for Failure {
    fn from(error: sandlot_control::Error) -> Self {
        ApiError::from(error).into()
    }
}

impl Failure {
    fn to_json(&self) -> Value {
        json!({ "code": self.code, "message": self.message })
    }
}

fn unary_error(error: ApiError) -> Response {
    if is_sandbox_gone(&error) {
        return sandbox_gone();
    }
    (error.status(), axum::Json(Failure::from(error).to_json())).into_response()
}

pub(super) async fn reword_unary(response: Response) -> Response {
    replace(response, unary_error)
}

/// A stream that fails to begin is still a 200, unless the call never got to a sandbox.
pub(super) async fn reword_streamed(response: Response) -> Response {
    replace(response, |error| {
        if is_sandbox_gone(&error) || error.status() == StatusCode::UNAUTHORIZED {
            return unary_error(error);
        }
        reply(stream::iter([Err(Failure::from(error))]), Value::Null)
    })
}

fn envelope(flags: u8, message: &Value) -> Bytes {
    let message = message.to_string();
    let mut bytes = Vec::with_capacity(HEAD_BYTES + message.len());
    bytes.put_u8(flags);
    bytes.put_u32(message.len() as u32);
    bytes.put_slice(message.as_bytes());
    bytes.into()
}

/// `keepalive` is the message for a time in which there is no other.
pub(super) fn reply(
    messages: impl Stream<Item = Result<Value, Failure>> + Send + 'static,
    keepalive: Value,
) -> Response {
    let envelopes = stream::unfold(Some((messages.boxed(), keepalive)), |state| async {
        let (mut messages, keepalive) = state?;
        let end = match tokio::time::timeout(KEEPALIVE, messages.next()).await {
            Err(_) => return Some((envelope(0, &keepalive), Some((messages, keepalive)))),
            Ok(Some(Ok(message))) => return Some((envelope(0, &message), Some((messages, keepalive)))),
            Ok(Some(Err(failure))) => json!({ "error": failure.to_json() }),
            Ok(None) => json!({}),
        };
        Some((envelope(END_OF_STREAM, &end), None))
    });
    // The second header keeps nginx from holding messages back.
    let headers = [(header::CONTENT_TYPE.as_str(), "application/connect+json"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(envelopes.map(Ok::<_, Infallible>))).into_response()
}

pub(super) fn messages<T: DeserializeOwned + 'static>(body: Body) -> BoxStream<'static, ApiResult<T>> {
    let mut framing = LengthDelimitedCodec::builder();
    framing.length_field_offset(1).length_adjustment(HEAD_BYTES as isize).num_skip(0).max_frame_length(MAX_JSON_BYTES);
    let envelopes = framing.new_read(StreamReader::new(patient(body)));
    envelopes
        .map(|envelope| {
            let envelope =
                envelope.map_err(|cause| ApiError::invalid(format!("the body is not Connect's envelopes: {cause}")))?;
            match envelope.split_first_chunk::<HEAD_BYTES>() {
                Some(([0, ..], message)) => parse_json(message),
                _ => Err(ApiError::invalid("a message must not be compressed")),
            }
        })
        .boxed()
}

/// The request of a call whose reply is a stream.
pub(super) async fn only_message<T: DeserializeOwned + Send + 'static>(body: Body) -> ApiResult<T> {
    let mut all = messages(body);
    match (all.next().await, all.next().await) {
        (Some(Err(error)), _) => Err(error),
        (Some(message), None) => message,
        _ => Err(ApiError::invalid("the body must hold one message")),
    }
}
