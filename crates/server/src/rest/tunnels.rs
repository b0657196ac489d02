//! WebSockets that carry the bytes of one connection: to a port of a sandbox, or to an SSH server for it.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use sandlot_api::SandboxId;
use sandlot_api::tunnels::TunnelQuery;
use sandlot_control::Caller;
use sandlot_control::tunnels::Visit;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;
use utoipa_axum::routes;

use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Path, Query};
use crate::{AppState, Routes, Routing, ssh};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 128 << 10;
/// Keeps proxies from closing a quiet tunnel.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// How long a client has to read what is still on its way. Closing the socket sooner could discard that.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(60);
const LAST_BYTES_WAIT: Duration = Duration::from_secs(1);
/// All that a close frame has room for.
const MAX_REASON_BYTES: usize = 123;

type Upgrade = Result<WebSocketUpgrade, WebSocketUpgradeRejection>;

pub(crate) fn routes() -> Routes {
    Routes::new().add(Routing::Sandbox, routes!(open_tunnel)).add(Routing::Sandbox, routes!(open_ssh))
}

/// Open a TCP connection to a port
///
/// A WebSocket whose binary frames are the connection's bytes. An empty one from the client says that
/// it has finished sending. The close code is 1000 after an orderly end, and otherwise 1011 with a reason.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/tunnel", tag = "tunnels",
    params(("id" = String, Path, description = "The sandbox"), TunnelQuery),
    responses((status = 101, description = "The WebSocket is open")),
)]
async fn open_tunnel(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    Query(query): Query<TunnelQuery>,
    upgrade: Upgrade,
) -> ApiResult<Response> {
    let (upgrade, visit) = admit(&state, &caller, &id, upgrade).await?;
    let server = visit.connect(query.port).await?;
    Ok(upgrade.on_upgrade(move |socket| relay(socket, server, query.half_close, Arc::new(visit), state.shutdown)))
}

/// Open an SSH connection
///
/// A WebSocket like that of `…/tunnel`, to an SSH server that Sandlot runs for the sandbox. It accepts
/// the authentication method `none`, and its host key is new each time. The user `default` is the sandbox's own.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/ssh", tag = "tunnels",
    params(("id" = String, Path, description = "The sandbox")),
    responses((status = 101, description = "The WebSocket is open")),
)]
async fn open_ssh(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<SandboxId>,
    upgrade: Upgrade,
) -> ApiResult<Response> {
    let (upgrade, visit) = admit(&state, &caller, &id, upgrade).await?;
    Ok(upgrade.on_upgrade(|socket| async move {
        let (visit, (near, far)) = (Arc::new(visit), tokio::io::duplex(BUFFER_BYTES));
        // The relay drops its end when it stops, and that ends the server.
        tokio::join!(ssh::serve(visit.clone(), far), relay(socket, near, false, visit, state.shutdown));
    }))
}

async fn admit(
    state: &AppState,
    caller: &Caller,
    id: &SandboxId,
    upgrade: Upgrade,
) -> ApiResult<(WebSocketUpgrade, Visit)> {
    let Ok(upgrade) = upgrade else {
        // Another account's sandbox is not found, here as everywhere.
        state.control.sandboxes.get_sandbox(caller, id).await?;
        return Err(ApiError::invalid("this route is a WebSocket: connect with a WebSocket client over HTTP/1.1"));
    };
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    Ok((upgrade, state.control.tunnels.visit(caller, id).await?))
}

async fn relay(
    socket: WebSocket,
    server: impl AsyncRead + AsyncWrite,
    half_close: bool,
    visit: Arc<Visit>,
    shutdown: CancellationToken,
) {
    let ((mut to_client, mut from_client), (from_server, to_server)) = (socket.split(), tokio::io::split(server));
    let client_has_finished = CancellationToken::new();
    let download = async {
        send_all(from_server, &mut to_client).await?;
        if half_close {
            to_client.send(Message::Binary(Bytes::new())).await.map_err(broken)?;
            client_has_finished.cancelled().await;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        biased;
        error = visit.cut_off() => Err(error.to_string()),
        () = shutdown.cancelled() => Err("the server is shutting down".to_owned()),
        outcome = download => outcome,
        outcome = receive_all(&mut from_client, to_server, &client_has_finished) => outcome,
    };
    drop(visit);
    let (code, reason) =
        outcome.map_or_else(|reason| (close_code::ERROR, reason), |()| (close_code::NORMAL, String::new()));
    let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
    let farewell = async {
        // The client may be gone already.
        let _ = to_client.send(Message::Close(Some(CloseFrame { code, reason }))).await;
        while let Some(Ok(_)) = from_client.next().await {}
    };
    let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
}

fn broken(cause: impl std::fmt::Display) -> String {
    format!("the connection broke: {cause}")
}

async fn send_all(server: impl AsyncRead + Unpin, client: &mut SplitSink<WebSocket, Message>) -> Result<(), String> {
    let mut chunks = ReaderStream::with_capacity(server, BUFFER_BYTES);
    loop {
        let message = match timeout(PING_INTERVAL, chunks.next()).await {
            Ok(Some(chunk)) => Message::Binary(chunk.map_err(broken)?),
            Ok(None) => return Ok(()),
            Err(_) => Message::Ping(Bytes::new()),
        };
        client.send(message).await.map_err(broken)?;
    }
}

/// Returns when the client has left.
async fn receive_all(
    client: &mut SplitStream<WebSocket>,
    mut server: impl AsyncWrite + Unpin,
    has_finished: &CancellationToken,
) -> Result<(), String> {
    while let Some(message) = client.next().await {
        let written = match message.map_err(broken)? {
            Message::Binary(bytes) if bytes.is_empty() => server.shutdown().await.map(|()| has_finished.cancel()),
            Message::Binary(bytes) if !has_finished.is_cancelled() => server.write_all(&bytes).await,
            Message::Binary(_) => return Err("bytes came after the empty frame that ended them".to_owned()),
            Message::Text(_) => return Err("a tunnel takes only binary frames".to_owned()),
            Message::Ping(_) | Message::Pong(_) | Message::Close(_) => Ok(()),
        };
        if let Err(error) = written {
            // A server may answer and leave without reading all, so its last bytes get time to be passed on.
            tokio::time::sleep(LAST_BYTES_WAIT).await;
            return Err(broken(error));
        }
    }
    Ok(())
}
