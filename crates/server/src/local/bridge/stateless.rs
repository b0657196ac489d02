//! Clients of revision 2026-07-28, in which each request stands alone.

use axum::response::{IntoResponse, Response};
use base64::Engine;
use http::{HeaderMap, StatusCode};
use sandlot_environments::hosted::{Json, Members, Outcome, json};
use sandlot_environments::{Exchange, HostedServer};
use serde_json::json as literal;

use super::relay::{Client, Era, Relay, parse_question_id};
use super::{
    INVALID_PARAMS, METHOD_NOT_FOUND, Message, Request, VERSION_HEADER, handshake, listen, takes_events, text,
};
use crate::AppState;

pub(super) const VERSION: &str = "2026-07-28";

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";

const RESOURCE_NOT_FOUND: i64 = -32002;
const HEADER_MISMATCH: i64 = -32020;
const MISSING_CAPABILITY: i64 = -32021;
const UNSUPPORTED_VERSION: i64 = -32022;

const REMOVED_METHODS: [&str; 5] =
    ["initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"];
const CACHEABLE_METHODS: [&str; 6] =
    ["server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"];
const LOG_LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub(super) fn is_meant(request: &Request, headers: &HeaderMap) -> bool {
    let declared = request.param("_meta").raw(VERSION_KEY).is_some();
    let announced = text(headers, VERSION_HEADER) == Some(VERSION) && request.method != "initialize";
    declared || announced || request.method == "server/discover"
}

pub(super) async fn serve(
    state: &AppState,
    server: HostedServer,
    request: Request,
    headers: &HeaderMap,
) -> Result<Response, Message> {
    check(&request, headers)?;
    let mut meta = request.param("_meta");
    let client = Client {
        era: Era::Stateless { least_severity: meta.get::<String>(LOG_LEVEL_KEY).and_then(|level| severity(&level)) },
        takes_events: takes_events(headers),
        capabilities: Client::capabilities_in(&meta.object(CAPABILITIES_KEY)),
    };
    match request.method.as_str() {
        "server/discover" => return discover(&server, &request).await.map(IntoResponse::into_response),
        "subscriptions/listen" => {
            let stream = listen::to_subscriptions(state, server, &request).await;
            return stream.map_err(|error| Message::failure(&request.id, &error));
        }
        _ => {}
    }
    let Request { id, method, params } = request;
    let mut params = params.unwrap_or_default();
    for key in [VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY] {
        meta.remove(key);
    }
    params.remove("_meta");
    let responses = params.remove("inputResponses");
    let exchange = match params.remove("requestState").filter(|state| state.get() != "null") {
        Some(state) => resume(&server, &id, &state, responses).await?,
        None => server.request(&method, Some(if meta.is_empty() { params } else { params.with("_meta", meta) }), None),
    };
    Ok(Relay::new(exchange, client, id, method).respond().await)
}

fn check(request: &Request, headers: &HeaderMap) -> Result<(), Message> {
    let refuse = |code, why: String| Err(Message::error(StatusCode::BAD_REQUEST, &request.id, code, why));
    let meta = request.param("_meta");
    let (Some(version), Some(_)) = (meta.get::<String>(VERSION_KEY), meta.get::<Members>(CAPABILITIES_KEY)) else {
        return refuse(INVALID_PARAMS, format!("params._meta must hold {VERSION_KEY} and {CAPABILITIES_KEY}"));
    };
    let name = match request.method.as_str() {
        "tools/call" | "prompts/get" => request.params.as_ref().and_then(|params| params.get("name")),
        "resources/read" => request.params.as_ref().and_then(|params| params.get("uri")),
        _ => None,
    };
    let mirrored =
        [(VERSION_HEADER, Some(&version)), ("mcp-method", Some(&request.method)), ("mcp-name", name.as_ref())];
    for (header, in_body) in mirrored {
        if in_body.is_some() && text(headers, header).and_then(decode).as_ref() != in_body {
            return refuse(HEADER_MISMATCH, format!("the header {header} is missing or differs from the body"));
        }
    }
    if version != VERSION {
        let data = literal!({"supported": supported_versions(), "requested": version});
        let error = literal!({"code": UNSUPPORTED_VERSION, "message": "Unsupported protocol version", "data": data});
        return Err(finish(&request.id, &request.method, Outcome::Error(json(error))));
    }
    if REMOVED_METHODS.contains(&request.method.as_str()) {
        let why = format!("revision {VERSION} has no method {}", request.method);
        return Err(Message::error(StatusCode::NOT_FOUND, &request.id, METHOD_NOT_FOUND, why));
    }
    Ok(())
}

fn decode(header: &str) -> Option<String> {
    match header.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(base64::engine::general_purpose::STANDARD.decode(encoded).ok()?).ok(),
        None => Some(header.into()),
    }
}

fn supported_versions() -> Vec<&'static str> {
    [VERSION].into_iter().chain(handshake::VERSIONS).collect()
}

async fn discover(server: &HostedServer, request: &Request) -> Result<Message, Message> {
    let mut result = server.greeting().await.map_err(|error| Message::failure(&request.id, &error))?;
    result.remove("protocolVersion");
    let identity = result.remove("serverInfo");
    result.set("_meta", result.object("_meta").with(SERVER_KEY, identity));
    // Tasks of the handshake era have other methods than the extension of the same name.
    let mut capabilities = result.object("capabilities");
    capabilities.remove("tasks");
    let result = result.with("capabilities", capabilities).with("supportedVersions", supported_versions());
    Ok(finish(&request.id, &request.method, Outcome::Result(json(result))))
}

/// The child is still at work on the first request, waiting for these answers.
async fn resume(server: &HostedServer, id: &Json, state: &Json, responses: Option<Json>) -> Result<Exchange, Message> {
    let invalid = |why| Message::error(StatusCode::BAD_REQUEST, id, INVALID_PARAMS, why);
    let state: String = serde_json::from_str(state.get()).unwrap_or_default();
    let Some((ticket, Ok(from))) = parse_question_id(&state).map(|(ticket, from)| (ticket, from.parse())) else {
        return Err(invalid("requestState is not one that this server gave out"));
    };
    let responses = responses.map(|responses| Members::of(&responses)).unwrap_or_default();
    if responses.iter().any(|(_, response)| !response.get().starts_with('{')) {
        return Err(invalid("each of inputResponses must be an object"));
    }
    for (key, response) in responses.iter() {
        let answered = server.answer(ticket, key, Outcome::Result(response.clone())).await;
        answered.map_err(|error| Message::failure(id, &error))?;
    }
    Ok(server.resume(ticket, from))
}

pub(super) fn severity(level: &str) -> Option<usize> {
    LOG_LEVELS.iter().position(|known| *known == level)
}

pub(super) fn missing_capability(capability: &str) -> Outcome {
    let message = format!("The server needs the client capability {capability}");
    let data = literal!({"requiredCapabilities": {capability: {}}});
    Outcome::Error(json(literal!({"code": MISSING_CAPABILITY, "message": message, "data": data})))
}

/// Adds what this revision asks of every response.
pub(super) fn finish(id: &Json, method: &str, outcome: Outcome) -> Message {
    let mut body = Members::of(outcome.body());
    let Outcome::Error(_) = outcome else {
        body.set("resultType", "complete");
        if CACHEABLE_METHODS.contains(&method) {
            body = body.with("ttlMs", 0).with("cacheScope", "private");
        }
        return Message::new(Outcome::Result(json(body)).response(id));
    };
    let status = match body.get("code") {
        Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(MISSING_CAPABILITY | UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
        Some(RESOURCE_NOT_FOUND) if method == "resources/read" => {
            body.set("code", INVALID_PARAMS);
            StatusCode::OK
        }
        _ => StatusCode::OK,
    };
    Message { status, members: Outcome::Error(json(body)).response(id) }
}
