//! The stdio server behind `sandlot mcp` and `cps-mcp`.
//!
//! Discovery is answered here, so a client starts even while the server is down. Each call is one request to the
//! server's `/v1/mcp` and is never repeated, since it may have taken effect. Cancelling a call hangs that request up.

use std::io;

use http::header;
use rmcp::ServiceExt;
use rmcp::model::{CallToolResult, ErrorData, JsonObject};
use rmcp::service::ServerInitializeError;
use sandlot_api::ErrorKind;
use sandlot_api::client::{Client, ClientError, Method};
use sandlot_control::Progress;
use serde::Deserialize;
use serde_json::{Value, json};

use super::handler::{Handler, Runner};
use super::tool::{Outcome, Tool};
use super::{Options, Profile, Transport};
use crate::error::ApiError;

/// Under this revision the server opens its stream at once and keeps it alive, which proxies need for long calls.
const RELAY_REVISION: &str = "2025-11-25";

/// Serves until stdin ends.
pub async fn serve_stdio(client: Client, profile: Profile, project: Option<String>) -> io::Result<()> {
    let options = Options { profile, transport: Transport::Stdio, project };
    let handler = Handler { options: options.clone(), runner: Relay { client, options }, reports_progress: true };
    match handler.serve(rmcp::transport::stdio()).await {
        Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(io::Error::other(error)),
    }
}

struct Relay {
    client: Client,
    options: Options,
}

#[derive(Deserialize)]
struct Reply {
    result: Option<CallToolResult>,
    error: Option<ErrorData>,
    /// Of a progress notification.
    #[serde(default)]
    params: Value,
}

impl Runner for Relay {
    async fn run(&self, tool: &'static Tool, arguments: JsonObject, progress: Progress) -> Outcome {
        self.send(tool, arguments, progress).await.unwrap_or_else(|error| {
            let advice = match error {
                ClientError::Unreachable { .. } => "The call was not made. The user must start it, or set SANDLOT_URL.",
                ClientError::Refused { .. } => "The call was not made.",
                _ => "The call may have taken effect: check before repeating it.",
            };
            Err(ApiError::new(ErrorKind::ServiceUnavailable, format!("{error}. {advice}")))
        })
    }
}

impl Relay {
    async fn send(&self, tool: &Tool, arguments: JsonObject, progress: Progress) -> Result<Outcome, ClientError> {
        let params = json!({"name": tool.name, "arguments": arguments, "_meta": {"progressToken": 1}});
        let request = (self.client.request(Method::POST, &["v1", "mcp"]).query(&self.options))
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header("mcp-protocol-version", RELAY_REVISION)
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}));
        let mut events = self.client.events(request).await?;
        while let Some(event) = events.next().await? {
            match event.json()? {
                Reply { result: Some(result), .. } => return Ok(Ok(result)),
                Reply { error: Some(error), .. } => return Ok(Err(ApiError::invalid(error.message))),
                Reply { params, .. } => progress.say(params["message"].as_str().unwrap_or(tool.title)),
            }
        }
        Err(ClientError::Protocol("it ended before the result"))
    }
}
