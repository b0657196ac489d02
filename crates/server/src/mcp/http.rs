//! Streamable HTTP at `/v1/mcp`.
//!
//! A missing or bad key fails only the calls that need one. `sign_in` says which of those failures is a 401.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use rmcp::model::{ErrorCode, JsonObject};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use sandlot_api::{ErrorKind, ProjectId};
use sandlot_control::{AuditEvent, Caller, Progress};
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::Instrument;
use url::{Host, Url};

use super::arguments::Arguments;
use super::handler::Handler;
use super::tool::{Call, Effect, Outcome, Tool};
use super::{Options, Transport, sign_in};
use crate::audit::{self, Pending};
use crate::error::{ApiError, ApiResult};
use crate::extract::{MAX_JSON_BYTES, Query, key_of, read_body};
use crate::oauth::Issuer;
use crate::{AppState, Routes, Routing, Urls};

/// A stranger needs room only for discovery, and for a first call that learns how to get a key.
const MAX_KEYLESS_BYTES: usize = 1 << 20;

pub(crate) fn routes() -> Routes {
    let add =
        |routes: Routes, path| routes.add_undocumented(Routing::ToolCall, path, post(answer).fallback(wrong_method));
    ["/v1/mcp", "/v1/mcp/"].into_iter().fold(Routes::new(), add)
}

async fn answer(State(state): State<AppState>, options: ApiResult<Query<Options>>, request: Request) -> Response {
    serve(state, options, request).await.unwrap_or_else(|error| refusal(ErrorCode::INVALID_REQUEST, &error))
}

async fn serve(state: AppState, options: ApiResult<Query<Options>>, request: Request) -> ApiResult<Response> {
    let (mut parts, body) = request.into_parts();
    check_origin(&state.urls, &parts.headers)?;
    let Query(options) = options?;
    let issuer = Issuer::new(&state.urls, &parts.headers);
    let caller = authenticate(&state, &issuer, &parts.headers, options.transport).await;
    let no_key = caller.as_ref().err().filter(|error| error.kind == ErrorKind::Unauthorized);
    // A page on a name that was rebound to this server has no key. A client whose token has expired must get its 401.
    if let Some(no_key) = no_key
        && sign_in::access_token(&parts.headers).is_none()
        && known_host(&state.urls, &parts.headers).is_none()
    {
        let message = format!("Host: not this server's address or the name in its --public-url, and {no_key}");
        return Err(ApiError::new(ErrorKind::Forbidden, message));
    }
    let body = read_body(body, if caller.is_ok() { MAX_JSON_BYTES } else { MAX_KEYLESS_BYTES }).await;
    let message = body.as_deref().unwrap_or_default();
    let challenge = no_key.and_then(|error| sign_in::challenge(&issuer, &options, &parts, message, error));
    let body = match (body, &caller) {
        (Err(error), Err(no_key)) if error.kind == ErrorKind::PayloadTooLarge => {
            return challenge.ok_or_else(|| ApiError::new(error.kind, format!("{error}, and {no_key}")));
        }
        (body, _) => body?,
    };
    if let Err(error) = serde_json::from_slice::<IgnoredAny>(&body) {
        return Ok(refusal(ErrorCode::PARSE_ERROR, &ApiError::invalid(format!("the body is not valid JSON: {error}"))));
    }
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(ApiError::invalid("the body must be one JSON-RPC message; batches are not taken"));
    }

    // rmcp refuses a client that does not list both types; such a client gets plain JSON.
    let mut accepted = parts.headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let takes_events = accepted.any(|value| value.to_ascii_lowercase().contains("text/event-stream"));
    parts.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(!takes_events)
        .with_max_request_body_bytes(MAX_JSON_BYTES)
        .disable_allowed_hosts();

    let project = options.project.clone().map(ProjectId::new);
    let request = Arc::new(audit::event(&parts.extensions));
    let runner = Direct { state, caller, project, request, span: tracing::Span::current() };
    let handler = Handler { options, runner, reports_progress: takes_events };
    let service =
        StreamableHttpService::new(move || Ok(handler.clone()), Arc::new(NeverSessionManager::default()), config);
    let response = service.handle(Request::from_parts(parts, Body::from(body))).await;
    // Only rmcp knows whether the request is malformed, which no sign-in would mend. With no caller it has done nothing.
    if let Some(challenge) = challenge.filter(|_| response.status() != StatusCode::BAD_REQUEST) {
        return Ok(challenge);
    }
    Ok(response.map(|body| Body::new(body.map_frame(|frame| frame.map_data(escape_line_breaks)))))
}

/// JSON may hold these as they are, but a client that splits lines as Python does would cut the event there.
/// rmcp writes each message as one piece.
fn escape_line_breaks(message: Bytes) -> Bytes {
    const BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];
    let Some(text) = str::from_utf8(&message).ok().filter(|text| text.contains(BREAKS)) else { return message };
    let escape = |text: String, found: char| text.replace(found, &format!("\\u{:04x}", u32::from(found)));
    BREAKS.into_iter().fold(text.to_owned(), escape).into()
}

#[derive(Clone)]
pub(super) struct Direct {
    state: AppState,
    caller: ApiResult<Caller>,
    project: Option<ProjectId>,
    /// What the audit trail says of the request.
    request: Arc<AuditEvent>,
    /// rmcp runs the call in a task of its own, and the log should still name the request.
    span: tracing::Span,
}

impl Direct {
    pub(super) async fn run(&self, tool: &'static Tool, arguments: JsonObject, progress: Progress) -> Outcome {
        let Self { state, caller, project, request, span } = self.clone();
        let target = ["sandbox_id", "id"].into_iter().find_map(|name| arguments.get(name)?.as_str()).map(str::to_owned);
        let audited = caller.clone().ok().filter(|_| tool.effect != Effect::Reads);
        let event = AuditEvent { action: format!("MCP {}", tool.name), target, ..AuditEvent::clone(&request) };
        let pending = Pending::new(state.control.clone(), audited, event);
        let outcome = match Arguments::check(tool.parameters, arguments) {
            Ok(arguments) => (tool.run)(Call { state, caller, project, progress }, arguments).instrument(span).await,
            // Without a key, mending the arguments would get the client no further.
            Err(error) => Err(caller.err().unwrap_or(error)),
        };
        let reply = outcome.as_ref().ok().and_then(|result| result.structured_content.as_ref());
        let status = outcome.as_ref().map_or_else(ApiError::status, |_| StatusCode::OK);
        pending.finish(status, reply.filter(|_| tool.effect == Effect::Adds)).await;
        outcome
    }
}

async fn authenticate(
    state: &AppState,
    issuer: &Issuer,
    headers: &HeaderMap,
    transport: Transport,
) -> ApiResult<Caller> {
    if let Some(token) = sign_in::access_token(headers) {
        return Ok(state.control.accounts.authenticate_token(token, &issuer.resource()).await?);
    }
    let problem = match key_of(headers) {
        None => "this call needs an API key".to_owned(),
        Some(key) => match state.control.accounts.authenticate(key).await.map_err(ApiError::from) {
            Err(error) if error.kind == ErrorKind::Unauthorized => error.message,
            outcome => return outcome,
        },
    };
    let place = match transport {
        Transport::Http => "send it in the header `Authorization: Bearer KEY`, or sign in by OAuth",
        Transport::Stdio => "set SANDLOT_API_KEY for this MCP server, or run `sandlot login`, and restart it",
    };
    let source = "The server prints an admin key at its first start, and `sandlot token create` makes more";
    Err(ApiError::new(ErrorKind::Unauthorized, format!("{problem}. {source}; the user must {place}.")))
}

/// The request's `Host`, unless it is a name that could have been rebound to this server.
fn known_host(urls: &Urls, headers: &HeaderMap) -> Option<Authority> {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.filter(|host| match Host::parse(host.host()) {
        Ok(Host::Domain(name)) => ["localhost", urls.public_host()].contains(&name.trim_end_matches('.')),
        Ok(Host::Ipv4(_) | Host::Ipv6(_)) => true,
        Err(_) => false,
    })
}

/// Keeps out the web pages of other origins.
fn check_origin(urls: &Urls, headers: &HeaderMap) -> ApiResult<()> {
    let host = known_host(urls, headers);
    let is_own = |origin: &HeaderValue| {
        let Some(origin) = origin.to_str().ok().and_then(|origin| Url::parse(origin).ok()) else { return false };
        let own = host.as_ref().and_then(|host| Url::parse(&format!("{}://{host}", origin.scheme())).ok());
        origin.origin().ascii_serialization() == urls.public() || own.is_some_and(|own| own.origin() == origin.origin())
    };
    if !headers.get_all(header::ORIGIN).iter().all(is_own) {
        return Err(ApiError::new(ErrorKind::Forbidden, "Origin: pages of other origins may not call this server"));
    }
    Ok(())
}

async fn wrong_method(State(state): State<AppState>, headers: HeaderMap) -> Response {
    let error = check_origin(&state.urls, &headers).err().unwrap_or_else(|| {
        let message = "this MCP endpoint takes only POST: it has no sessions and no standalone event stream";
        ApiError::new(ErrorKind::MethodNotAllowed, message)
    });
    ([(header::ALLOW, "POST")], refusal(ErrorCode::INVALID_REQUEST, &error)).into_response()
}

/// A JSON-RPC error with no id, for a request that never reached the handler.
fn refusal(code: ErrorCode, error: &ApiError) -> Response {
    let body = json!({"jsonrpc": "2.0", "error": {"code": code, "message": error.message}});
    (error.status(), axum::Json(body)).into_response()
}
