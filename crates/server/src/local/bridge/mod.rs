//! Streamable HTTP in front of a stdio server, for clients of both protocol eras.
//!
//! The bridge keeps nothing between HTTP requests: the agent in the guest holds every request in
//! flight, and the session id holds the little that a handshake settles. So a client carries on
//! across a restart of the daemon, and may open a new connection for each call.
//!
//! The child has had its one handshake with the agent. `initialize` and `server/discover` are
//! answered from the result of that, and never reach it. All else passes through.

mod handshake;
mod listen;
mod relay;
mod stateless;

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::{Stream, StreamExt};
use http::{HeaderMap, StatusCode, header};
use sandlot_environments::HostedServer;
use sandlot_environments::hosted::{Json, MAX_MESSAGE_BYTES, Members, Outcome, json};

use crate::error::ApiError;
use crate::extract::{Path, read_body};
use crate::{AppState, Routes, Routing, Urls};

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const INTERNAL_ERROR: i64 = -32603;

const VERSION_HEADER: &str = "mcp-protocol-version";
/// Shorter than the five seconds after which httpx gives up on a silent stream.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub(super) fn routes() -> Routes {
    Routes::new().add_undocumented(
        Routing::Token,
        "/hosted/{token}/mcp",
        post(receive).get(open_stream).delete(end_session),
    )
}

pub(super) fn url(urls: &Urls, token: &str) -> String {
    format!("{}/hosted/{token}/mcp", urls.public())
}

/// A JSON-RPC request from a client.
struct Request {
    id: Json,
    method: String,
    params: Option<Members>,
}

impl Request {
    fn param(&self, name: &str) -> Members {
        self.params.as_ref().map(|params| params.object(name)).unwrap_or_default()
    }
}

/// One JSON-RPC message, and the status that it has when it is a whole HTTP reply.
struct Message {
    status: StatusCode,
    members: Members,
}

impl Message {
    fn new(members: Members) -> Self {
        Self { status: StatusCode::OK, members }
    }

    fn error(status: StatusCode, id: &Json, code: i64, message: impl Into<String>) -> Self {
        Self { status, members: Outcome::error(code, message).response(id) }
    }

    /// A failure past the door is the call's own: clients take any other status for a broken connection.
    fn failure(id: &Json, error: &sandlot_control::Error) -> Self {
        Self::error(StatusCode::OK, id, INTERNAL_ERROR, error.to_string())
    }

    fn refusal(error: impl Into<ApiError>) -> Self {
        let error = error.into();
        Self::error(error.status(), &Json::default(), INVALID_REQUEST, error.message)
    }
}

impl IntoResponse for Message {
    fn into_response(self) -> Response {
        (self.status, axum::Json(self.members)).into_response()
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

fn takes_events(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    accepted.any(|value| value.contains("text/event-stream"))
}

fn event_stream(messages: impl Stream<Item = Members> + Send + 'static) -> Response {
    let events = messages.map(|message| {
        // JSON strings may hold these as they are, but clients that split lines as Python does would cut the event there.
        let escape = |data: String, end: char| data.replace(end, &format!("\\u{:04x}", u32::from(end)));
        let data = ['\u{85}', '\u{2028}', '\u{2029}'].into_iter().fold(json(message).to_string(), escape);
        Ok::<_, Infallible>(Event::default().event("message").data(data))
    });
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE))).into_response()
}

async fn admit(state: &AppState, token: &str, headers: &HeaderMap) -> Result<HostedServer, Message> {
    // `Host` may be anything: a page on a rebound name would not know the token.
    let is_own = |origin: &str| origin == state.urls.public();
    if !headers.get_all(header::ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_own)) {
        let why = "Origin: pages of other origins may not call this server";
        return Err(Message::error(StatusCode::FORBIDDEN, &Json::default(), INVALID_REQUEST, why));
    }
    let mailbox = headers.get("x-email-config").map(http::HeaderValue::as_bytes);
    state.environments.hosted_server(token, mailbox).await.map_err(Message::refusal)
}

async fn receive(
    State(state): State<AppState>,
    Path(token): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Message> {
    let server = admit(&state, &token, &headers).await?;
    let mut message = parse(&read_body(body, MAX_MESSAGE_BYTES).await.map_err(Message::refusal)?)?;
    let params = message.remove("params").filter(|params| params.get() != "null");
    let id = message.remove("id");
    let invalid = |why| Message::error(StatusCode::BAD_REQUEST, &id.clone().unwrap_or_default(), INVALID_REQUEST, why);
    if params.as_ref().is_some_and(|params| !params.get().starts_with('{')) {
        return Err(invalid("params must be an object"));
    }
    let params = params.map(|params| Members::of(&params));
    let passed_on = match (message.get::<String>("method"), id.clone(), Outcome::take_from(&mut message)) {
        (Some(method), Some(id), None) => {
            let request = Request { id, method, params };
            return if stateless::is_meant(&request, &headers) {
                stateless::serve(&state, server, request, &headers).await
            } else {
                handshake::serve(server, request, &headers).await
            };
        }
        (Some(method), None, None) => handshake::notify(&server, &method, params, &headers).await,
        (None, Some(id), Some(outcome)) => handshake::answer(&server, &id, outcome).await,
        _ => return Err(invalid("the body is no JSON-RPC request, notification or response")),
    };
    passed_on.map_err(Message::refusal)?;
    Ok(StatusCode::ACCEPTED.into_response())
}

fn parse(body: &[u8]) -> Result<Members, Message> {
    // Outside strings, where alone JSON allows them, line ends are mere space; stdio needs one line.
    let line: Vec<u8> = body.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }).collect();
    serde_json::from_slice(&line).map_err(|error| {
        let (code, why) = match error.is_data() {
            true => (INVALID_REQUEST, "the body must be one JSON-RPC message; batches are not taken".into()),
            false => (PARSE_ERROR, format!("the body is not valid JSON: {error}")),
        };
        Message::error(StatusCode::BAD_REQUEST, &Json::default(), code, why)
    })
}

async fn open_stream(
    State(state): State<AppState>,
    Path(token): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Message> {
    let server = admit(&state, &token, &headers).await?;
    if !takes_events(&headers) || text(&headers, VERSION_HEADER) == Some(stateless::VERSION) {
        let why = "this is an MCP endpoint for Streamable HTTP: POST JSON-RPC to it";
        let refusal = Message::error(StatusCode::METHOD_NOT_ALLOWED, &Json::default(), INVALID_REQUEST, why);
        return Ok(([(header::ALLOW, "POST")], refusal).into_response());
    }
    listen::to_everything(&state, server).await.map_err(Message::refusal)
}

/// There is nothing to forget, and the server's state is meant to outlive its clients.
async fn end_session(
    State(state): State<AppState>,
    Path(token): Path<String>,
    headers: HeaderMap,
) -> Result<(), Message> {
    admit(&state, &token, &headers).await.map(drop)
}
