//! Turns the parts of a request into typed values, or into an error that names the field.

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use http::request::Parts;
use http::{HeaderMap, header};
use sandlot_api::ErrorKind;
use sandlot_control::Caller;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::error::{ApiError, ApiResult};
use crate::{AppState, audit};

/// Room for the largest file that JSON carries, in base64.
pub const MAX_JSON_BYTES: usize = 32 << 20;
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;
/// The longest silence within a request's body.
const BODY_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// For a body that is held in memory. A streamed one may take as long as it keeps moving.
const WHOLE_BODY_TIMEOUT: Duration = Duration::from_secs(300);

/// The caller whose key came with the request. Put it first, so that no stranger's input is read.
pub struct Auth(pub Caller);

impl FromRequestParts<AppState> for Auth {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> ApiResult<Self> {
        Self::check(key_of(&parts.headers), state).await
    }
}

impl Auth {
    pub(crate) async fn check(key: Option<&str>, state: &AppState) -> ApiResult<Self> {
        let key = key.ok_or_else(|| {
            ApiError::new(ErrorKind::Unauthorized, "send an API key as `Authorization: Bearer KEY` or `x-api-key: KEY`")
        })?;
        let caller = state.control.accounts.authenticate(key).await?;
        audit::identify(&caller);
        Ok(Self(caller))
    }
}

/// The API key in `Authorization: Bearer`, or else in `x-api-key`.
pub fn key_of(headers: &HeaderMap) -> Option<&str> {
    bearer_of(headers).or_else(|| headers.get("x-api-key")?.to_str().ok()).map(str::trim).filter(|key| !key.is_empty())
}

pub(crate) fn bearer_of(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(key)
}

pub struct IdempotencyKey(pub Option<String>);

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> ApiResult<Self> {
        match parts.headers.get("idempotency-key").map(|value| value.to_str()) {
            None => Ok(Self(None)),
            Some(Ok(key)) if (1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()) => Ok(Self(Some(key.to_owned()))),
            Some(_) => Err(ApiError::invalid(format!(
                "Idempotency-Key: must be 1 to {MAX_IDEMPOTENCY_KEY_BYTES} ASCII characters"
            ))),
        }
    }
}

/// A JSON object, whatever the `Content-Type` says. An empty body is `{}`.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _state: &S) -> ApiResult<Self> {
        parse_json(&read_body(request.into_body(), MAX_JSON_BYTES).await?).map(Self)
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> ApiResult<T> {
    let body = match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii() {
        [] => b"{}",
        object @ [b'{', ..] => object,
        _ => return Err(ApiError::invalid("the body must be a JSON object")),
    };
    let malformed = |error: &serde_json::Error| ApiError::invalid(format!("the body is not valid JSON: {error}"));
    let mut parser = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        let cause = error.inner();
        if !cause.is_data() {
            return malformed(cause);
        }
        let position = format!(" at line {} column {}", cause.line(), cause.column());
        field_error(error.path(), cause.to_string().trim_end_matches(&position))
    })?;
    parser.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

fn field_error(path: &serde_path_to_error::Path, problem: &str) -> ApiError {
    match path.iter().len() {
        0 => ApiError::invalid(problem),
        _ => ApiError::invalid(format!("{path}: {problem}")),
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> ApiResult<Self> {
        let pairs = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
            .map(Self)
            .map_err(|error| field_error(error.path(), &error.inner().to_string()))
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| ApiError::invalid(rejection.body_text()))
    }
}

/// The whole body, if it is at most `limit` bytes and arrives in time.
pub async fn read_body(body: Body, limit: usize) -> ApiResult<Bytes> {
    let too_large = || ApiError::new(ErrorKind::PayloadTooLarge, format!("the body is larger than {limit} bytes"));
    if hyper::body::Body::size_hint(&body).lower() > limit as u64 {
        return Err(too_large());
    }
    let collect = async {
        let mut chunks = patient(body);
        let mut whole = Vec::new();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| ApiError::invalid(error.to_string()))?;
            if whole.len() + chunk.len() > limit {
                return Err(too_large());
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    };
    timeout(WHOLE_BODY_TIMEOUT, collect).await.unwrap_or_else(|_| {
        Err(ApiError::invalid(format!("the body took more than {} s to arrive", WHOLE_BODY_TIMEOUT.as_secs())))
    })
}

/// The body as a stream that fails if the client falls silent or hangs up midway.
pub fn patient(body: Body) -> BoxStream<'static, io::Result<Bytes>> {
    let chunks = futures_util::stream::try_unfold(body.into_data_stream(), |mut chunks| async {
        match timeout(BODY_IDLE_TIMEOUT, chunks.next()).await {
            Ok(None) => Ok(None),
            Ok(Some(Ok(chunk))) => Ok(Some((chunk, chunks))),
            Ok(Some(Err(_))) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the body was cut off")),
            Err(_) => {
                let message = format!("the body stalled for {} s", BODY_IDLE_TIMEOUT.as_secs());
                Err(io::Error::new(io::ErrorKind::TimedOut, message))
            }
        }
    });
    chunks.fuse().boxed()
}

#[cfg(test)]
mod tests {
    use sandlot_api::executions::ExecRequest;

    use super::*;

    #[test]
    fn a_bad_body_is_refused_with_the_field_at_fault() {
        for (body, message) in [
            (r#"{"timeout_ms": "soon"}"#, "timeout_ms: invalid type"),
            (r#"{"env": {"A": 1}}"#, "env.A: invalid type"),
            (r#"{"comand": "ls"}"#, "comand: unknown field"),
            (r#"{"command": "ls""#, "the body is not valid JSON"),
            ("{} {}", "the body is not valid JSON"),
            ("[]", "the body must be a JSON object"),
        ] {
            let error = parse_json::<ExecRequest>(body.as_bytes()).unwrap_err();
            assert!(error.message.starts_with(message), "{body}: {error}");
        }
    }

    #[test]
    fn a_key_is_found_however_it_is_spaced_or_cased() {
        for (name, value, key) in [
            ("authorization", "bearer  k1 ", Some("k1")),
            ("x-api-key", " k2", Some("k2")),
            ("authorization", "Basic dXNlcg==", None),
            ("authorization", "Bearer ", None),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(key_of(&headers), key, "{name}: {value}");
        }
    }
}
