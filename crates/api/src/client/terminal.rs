//! A terminal in a sandbox, over a WebSocket.

use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use reqwest::{Upgraded, header};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{Client, ClientError, Method};
use crate::SandboxId;
use crate::executions::{TERMINAL_PROTOCOL, TerminalMessage, TerminalQuery};

/// The half that types. Drive it beside [`Screen`]: a program that cannot print may stop reading.
pub struct Keyboard(SplitSink<WebSocketStream<Upgraded>, Message>);

/// The half that shows.
pub struct Screen(SplitStream<WebSocketStream<Upgraded>>);

#[derive(Debug)]
pub enum ScreenEvent {
    /// The process id of a terminal that outlives its connection.
    Start(u32),
    Output(Bytes),
    Exit(i32),
}

impl Client {
    pub async fn terminal(&self, id: &SandboxId, query: &TerminalQuery) -> Result<(Keyboard, Screen), ClientError> {
        // Through the same HTTP client as every other call, so TLS and proxies are set up once.
        let request = self
            .request(Method::GET, &["v1", "sandboxes", id.as_str(), "terminal"])
            .query(query)
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key())
            .header(header::SEC_WEBSOCKET_PROTOCOL, TERMINAL_PROTOCOL);
        let connection = self.send(request).await?.upgrade().await.map_err(ClientError::interrupted)?;
        let (keyboard, screen) = WebSocketStream::from_raw_socket(connection, Role::Client, None).await.split();
        Ok((Keyboard(keyboard), Screen(screen)))
    }
}

impl Keyboard {
    pub async fn press(&mut self, keys: Bytes) -> Result<(), ClientError> {
        self.0.send(Message::Binary(keys)).await.map_err(|_| lost())
    }

    pub async fn resize(&mut self, cols: u16, rows: u16) -> Result<(), ClientError> {
        let message = serde_json::to_string(&TerminalMessage::Resize { cols, rows }).map_err(ClientError::Malformed)?;
        self.0.send(Message::text(message)).await.map_err(|_| lost())
    }
}

impl Screen {
    /// Nothing follows [`ScreenEvent::Exit`].
    pub async fn next(&mut self) -> Result<ScreenEvent, ClientError> {
        loop {
            match self.0.next().await.and_then(Result::ok).ok_or_else(lost)? {
                Message::Binary(output) => return Ok(ScreenEvent::Output(output)),
                Message::Text(text) => match serde_json::from_str(&text) {
                    Ok(TerminalMessage::Start { pid }) => return Ok(ScreenEvent::Start(pid)),
                    Ok(TerminalMessage::Exit { exit_code }) => return Ok(ScreenEvent::Exit(exit_code)),
                    Ok(TerminalMessage::Error { message }) => return Err(ClientError::TerminalEnded(message)),
                    // A newer server may say more.
                    _ => {}
                },
                _ => {}
            }
        }
    }
}

fn lost() -> ClientError {
    ClientError::TerminalEnded("the connection to the server was lost".to_owned())
}
