//! A TCP or SSH connection to a sandbox, over a WebSocket.

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use reqwest::{Upgraded, header};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::{Client, ClientError, Method, RequestBuilder};
use crate::SandboxId;
use crate::tunnels::TunnelQuery;

/// Drive the two halves side by side: a server that cannot write may stop reading.
pub struct Tunnel {
    pub sender: TunnelSender,
    pub receiver: TunnelReceiver,
}

pub struct TunnelSender(SplitSink<WebSocketStream<Upgraded>, Message>);

pub struct TunnelReceiver(SplitStream<WebSocketStream<Upgraded>>);

impl Client {
    pub async fn tunnel(&self, id: &SandboxId, query: TunnelQuery) -> Result<Tunnel, ClientError> {
        self.open_tunnel(self.request(Method::GET, &["v1", "sandboxes", id.as_str(), "tunnel"]).query(&query)).await
    }

    /// The other end is an SSH server that needs no further authentication.
    pub async fn ssh_tunnel(&self, id: &SandboxId) -> Result<Tunnel, ClientError> {
        self.open_tunnel(self.request(Method::GET, &["v1", "sandboxes", id.as_str(), "ssh"])).await
    }

    async fn open_tunnel(&self, request: RequestBuilder) -> Result<Tunnel, ClientError> {
        let request = request
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let connection = self.send(request).await?.upgrade().await.map_err(ClientError::interrupted)?;
        let (sender, receiver) = WebSocketStream::from_raw_socket(connection, Role::Client, None).await.split();
        Ok(Tunnel { sender: TunnelSender(sender), receiver: TunnelReceiver(receiver) })
    }
}

impl TunnelSender {
    /// At most 1 MiB at a time. No bytes at all say that this side has finished sending.
    pub async fn send(&mut self, bytes: Bytes) -> Result<(), ClientError> {
        self.0.send(Message::Binary(bytes)).await.map_err(|_| lost())
    }
}

impl TunnelReceiver {
    /// `None` once the tunnel has closed in good order. No bytes at all say that the other side has finished sending.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ClientError> {
        loop {
            match self.0.next().await.and_then(Result::ok).ok_or_else(lost)? {
                Message::Binary(bytes) => return Ok(Some(bytes)),
                Message::Close(Some(frame)) if frame.code != CloseCode::Normal => {
                    return Err(ClientError::TunnelEnded(frame.reason.to_string()));
                }
                Message::Close(_) => return Ok(None),
                _ => {}
            }
        }
    }
}

fn lost() -> ClientError {
    ClientError::TunnelEnded("the connection to the server was lost".to_owned())
}
