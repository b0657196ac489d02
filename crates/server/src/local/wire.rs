//! Requests and errors as FastAPI reads and writes them.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::uri::Authority;
use http::{StatusCode, header};
use sandlot_api::local::{LocalError, LocalErrorDetail, Violation};
use sandlot_control::Caller;
use sandlot_environments::RequestSource;
use serde_json::{Value, json};

use super::validation::{Field, Violations};
use crate::AppState;
use crate::error::ApiError;
use crate::extract::{self, Json, MAX_JSON_BYTES, read_body};
use crate::socket::LocalAddress;

pub(super) type Reply<T> = Result<T, Refusal>;

pub(super) enum Refusal {
    Invalid(Violations),
    Other(ApiError),
}

impl From<Violations> for Refusal {
    fn from(violations: Violations) -> Self {
        Self::Invalid(violations)
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self::Other(error)
    }
}

impl From<sandlot_control::Error> for Refusal {
    fn from(error: sandlot_control::Error) -> Self {
        Self::Other(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Invalid(Violations(violations)) => {
                let body = LocalError { detail: LocalErrorDetail::Violations(violations) };
                (StatusCode::UNPROCESSABLE_ENTITY, Json(body)).into_response()
            }
            Self::Other(error) => {
                let body = LocalError { detail: LocalErrorDetail::Text(error.message.clone()) };
                // The same status and headers as under /v1.
                let (mut parts, _) = error.into_response().into_parts();
                parts.headers.remove(header::CONTENT_LENGTH);
                (parts, Json(body)).into_response()
            }
        }
    }
}

pub(super) struct Auth(pub Caller);

impl FromRequestParts<AppState> for Auth {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Reply<Self> {
        Ok(Self(extract::Auth::from_request_parts(parts, state).await?.0))
    }
}

/// Where the request came from, with its headers as yet unjudged.
pub(super) struct Source(pub Option<RequestSource>);

impl<S: Sync> FromRequestParts<S> for Source {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> Result<Self, Infallible> {
        const MAX_HOST_BYTES: usize = 253;
        let Parts { headers, extensions, .. } = &*parts;
        let (Some(peer), Some(LocalAddress(Some(local)))) = (extensions.get::<SocketAddr>(), extensions.get()) else {
            return Ok(Self(None));
        };
        let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.map(|host| host.host().trim_matches(['[', ']']).to_ascii_lowercase());
        let is_proxied = ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| headers.contains_key(*name));
        let lists = headers.get_all("x-forwarded-for").iter();
        let entries = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
        let entries = entries.map(|entry| String::from_utf8_lossy(entry.trim_ascii()).into_owned());
        Ok(Self(Some(RequestSource {
            peer: peer.ip().to_canonical(),
            local: local.ip().to_canonical(),
            host: host.filter(|host| (1..=MAX_HOST_BYTES).contains(&host.len())),
            forwarded_for: is_proxied.then(|| entries.collect()),
        })))
    }
}

/// Any JSON. An empty body is null.
pub(super) struct Input(pub Value);

impl<S: Sync> FromRequest<S> for Input {
    type Rejection = Refusal;

    async fn from_request(request: Request, _state: &S) -> Reply<Self> {
        let body = read_body(request.into_body(), MAX_JSON_BYTES).await?;
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        if text.trim_ascii().is_empty() {
            return Ok(Self(Value::Null));
        }
        serde_json::from_slice(text).map(Self).map_err(|error| {
            let lines_before = text.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
            let position = lines_before.map(<[u8]>::len).sum::<usize>() + error.column().saturating_sub(1);
            let (kind, msg) = ("json_invalid".into(), "JSON decode error".into());
            Violations(vec![Violation { kind, loc: vec!["body".into(), position.into()], msg, input: json!({}) }])
                .into()
        })
    }
}

/// The query as an object of strings. Klavis's parameters that mean nothing here are still checked.
pub(super) struct Query(Value);

impl Query {
    pub fn field(&self, name: &str) -> Field<'_> {
        Field::root("query", &self.0).member(name)
    }

    pub fn cursor(&self, violations: &mut Violations) -> u64 {
        self.field("cursor").integer(violations, 0..=1 << 53).unwrap_or(0)
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> Reply<Self> {
        let query = Self(url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).collect());
        let mut violations = Violations::default();
        query.field("region").choice(&mut violations, &["us", "asia"]);
        query.field("is_ttl").boolean(&mut violations);
        query.field("init_default_data").boolean(&mut violations);
        Ok(violations.or_ok(query)?)
    }
}
