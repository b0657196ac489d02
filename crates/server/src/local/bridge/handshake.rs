//! Clients of the revisions that begin with `initialize`.

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use sandlot_environments::HostedServer;
use sandlot_environments::hosted::{Json, Members, Outcome, json};

use super::relay::{Client, Era, Relay, parse_question_id};
use super::{INVALID_REQUEST, Message, Request, VERSION_HEADER, takes_events, text};

/// The newest first.
pub(super) const VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const SESSION_HEADER: &str = "mcp-session-id";
const MAX_ALIAS_BYTES: usize = 512;

pub(super) async fn serve(server: HostedServer, request: Request, headers: &HeaderMap) -> Result<Response, Message> {
    if request.method == "initialize" {
        return initialize(&server, &request).await;
    }
    if let Some(version) = text(headers, VERSION_HEADER).filter(|version| !VERSIONS.contains(version)) {
        let why = format!("protocol version {version:?} is not supported; these are: {}", VERSIONS.join(", "));
        return Err(Message::error(StatusCode::BAD_REQUEST, &request.id, INVALID_REQUEST, why));
    }
    let takes_events = takes_events(headers);
    // A question reaches the client on the event stream or not at all.
    let session = text(headers, SESSION_HEADER).filter(|_| takes_events).unwrap_or_default();
    let client = Client {
        era: Era::Handshake,
        takes_events,
        capabilities: session.split('.').skip(1).map(Into::into).collect(),
    };
    let exchange = server.request(&request.method, request.params, alias(headers, &request.id));
    Ok(Relay::new(exchange, client, request.id, request.method).respond().await)
}

/// The session id is a random name, by which cancellations find their request, and what the client can be asked.
async fn initialize(server: &HostedServer, request: &Request) -> Result<Response, Message> {
    let greeting = server.greeting().await.map_err(|error| Message::failure(&request.id, &error))?;
    let offered: Option<String> = request.params.as_ref().and_then(|params| params.get("protocolVersion"));
    let version = VERSIONS.into_iter().find(|version| offered.as_deref() == Some(version)).unwrap_or(VERSIONS[0]);
    let mut session = vec![hex::encode(rand::random::<[u8; 16]>())];
    session.extend(Client::capabilities_in(&request.param("capabilities")));
    let result = Outcome::Result(json(greeting.with("protocolVersion", version)));
    Ok(([(SESSION_HEADER, session.join("."))], Message::new(result.response(&request.id))).into_response())
}

fn alias(headers: &HeaderMap, id: &Json) -> Option<String> {
    Some(format!("{}/{id}", text(headers, SESSION_HEADER)?)).filter(|alias| alias.len() <= MAX_ALIAS_BYTES)
}

/// Other notifications concern the child's own session, which is the agent's.
pub(super) async fn notify(
    server: &HostedServer,
    method: &str,
    params: Option<Members>,
    headers: &HeaderMap,
) -> sandlot_control::Result<()> {
    match params.and_then(|params| alias(headers, params.raw("requestId")?)) {
        Some(alias) if method == "notifications/cancelled" => server.cancel(alias).await,
        _ => Ok(()),
    }
}

pub(super) async fn answer(server: &HostedServer, id: &Json, outcome: Outcome) -> sandlot_control::Result<()> {
    let id: String = serde_json::from_str(id.get()).unwrap_or_default();
    let unknown = || sandlot_control::Error::invalid("no request with this id was sent to a client");
    let (ticket, key) = parse_question_id(&id).ok_or_else(unknown)?;
    server.answer(ticket, key, outcome).await
}
