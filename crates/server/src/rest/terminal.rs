//! A terminal over a WebSocket: binary frames are bytes, text frames are [`TerminalMessage`]s.

use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, header};
use sandlot_api::SandboxId;
use sandlot_api::executions::{
    ENCODED_KEY_PROTOCOL_PREFIX, KEY_PROTOCOL_PREFIX, TERMINAL_PROTOCOL, TerminalMessage, TerminalQuery,
};
use sandlot_control::processes::ProcessEvent;
use sandlot_control::terminals::{Terminal, TerminalOptions};
use serde_json::json;
use tokio::time::{MissedTickBehavior, timeout};
use tokio_util::sync::CancellationToken;
use utoipa_axum::routes;

use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Path, Query, key_of};
use crate::{AppState, Routes, Routing};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Keeps proxies from closing a quiet terminal.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn routes() -> Routes {
    Routes::new().add(Routing::Sandbox, routes!(open_terminal))
}

/// Open a terminal
///
/// A WebSocket. Binary frames carry keystrokes and the screen. The client may send
/// `{"type":"resize","cols":80,"rows":24}`; the server ends with `{"type":"exit","exit_code":0}` or
/// `{"type":"error","message":"…"}`. A browser offers the subprotocols `sandlot.terminal.v1` and
/// `sandlot.key.KEY` in place of a header. With `keep` or `pid` the server begins with `{"type":"start","pid":42}`.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/terminal", tag = "executions",
    params(("id" = String, Path), TerminalQuery),
    responses((status = 101, description = "The WebSocket is open")),
)]
async fn open_terminal(
    State(state): State<AppState>,
    headers: HeaderMap,
    id: ApiResult<Path<SandboxId>>,
    query: ApiResult<Query<TerminalQuery>>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> ApiResult<Response> {
    let offered = key_in_subprotocols(&headers);
    let Auth(caller) = Auth::check(key_of(&headers).or(offered.as_deref()), &state).await?;
    let (Path(id), Query(query)) = (id?, query?);
    let Ok(upgrade) = upgrade else {
        // Another account's sandbox is not found, here as everywhere.
        state.control.sandboxes.get_sandbox(&caller, &id).await?;
        return Err(ApiError::invalid("this route is a WebSocket: connect with a WebSocket client over HTTP/1.1"));
    };
    let tells_pid = query.keep == Some(true) || query.pid.is_some();
    let terminal = state.control.terminals.open_terminal(&caller, &id, query, TerminalOptions::default()).await?;
    let greeting = terminal.process.pid.filter(|_| tells_pid).map(|pid| TerminalMessage::Start { pid });
    let upgrade = upgrade.protocols([TERMINAL_PROTOCOL]).max_message_size(MAX_MESSAGE_BYTES);
    Ok(upgrade.on_upgrade(|socket| relay(socket, greeting, terminal, state.shutdown)))
}

fn key_in_subprotocols(headers: &HeaderMap) -> Option<String> {
    let lists = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim).find_map(|protocol| {
        match protocol.strip_prefix(ENCODED_KEY_PROTOCOL_PREFIX) {
            Some(encoded) => String::from_utf8(URL_SAFE_NO_PAD.decode(encoded).ok()?).ok(),
            None => protocol.strip_prefix(KEY_PROTOCOL_PREFIX).map(str::to_owned),
        }
    })
}

async fn relay(
    mut socket: WebSocket,
    greeting: Option<TerminalMessage>,
    terminal: Terminal,
    shutdown: CancellationToken,
) {
    if let Some(greeting) = greeting
        && socket.send(Message::text(json!(greeting).to_string())).await.is_err()
    {
        return;
    }
    let (mut to_client, mut from_client) = socket.split();
    let outcome = tokio::select! {
        outcome = show(&terminal, &mut to_client) => outcome,
        outcome = type_in(&terminal, &mut from_client) => outcome,
        error = terminal.process.cut_off() => Err(error.into()),
        () = shutdown.cancelled() => Err(ApiError::invalid("the server is shutting down")),
    };
    drop(terminal);
    let farewell = async {
        if let Some(last) = outcome.unwrap_or_else(|error| Some(TerminalMessage::Error { message: error.message })) {
            to_client.send(Message::text(json!(last).to_string())).await?;
        }
        to_client.close().await
    };
    // The client may be gone already.
    let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
}

/// The last message for the client, or none if it has left.
type Outcome = ApiResult<Option<TerminalMessage>>;

async fn show(terminal: &Terminal, client: &mut SplitSink<WebSocket, Message>) -> Outcome {
    let mut screen = std::pin::pin!(terminal.screen());
    let mut pings = tokio::time::interval_at(tokio::time::Instant::now() + PING_INTERVAL, PING_INTERVAL);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            _ = pings.tick() => Message::Ping(Default::default()),
            shown = screen.next() => match shown.transpose()? {
                Some(ProcessEvent::Output(_, bytes)) => Message::Binary(bytes),
                Some(ProcessEvent::Skipped(..)) => continue,
                Some(ProcessEvent::Exit(exit)) => return Ok(Some(TerminalMessage::Exit { exit_code: exit.code })),
                None => return Ok(None),
            },
        };
        if client.send(message).await.is_err() {
            return Ok(None);
        }
    }
}

async fn type_in(terminal: &Terminal, client: &mut SplitStream<WebSocket>) -> Outcome {
    while let Some(Ok(message)) = client.next().await {
        match message {
            Message::Binary(keys) => terminal.process.send_input(keys, false).await?,
            Message::Text(text) => match serde_json::from_str(&text) {
                Ok(TerminalMessage::Resize { cols, rows }) => terminal.process.resize(cols, rows).await?,
                _ => return Err(ApiError::invalid("a text frame must be a resize; send keystrokes in binary frames")),
            },
            Message::Ping(_) | Message::Pong(_) | Message::Close(_) => {}
        }
    }
    Ok(None)
}
