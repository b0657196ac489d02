//! The stdio server behind `sandlot mcp` and `cps-mcp`.
//!
//! Each call is one request to the server's `/v1/mcp` and is never repeated, since it may have taken effect. Cancelling a
//! call hangs that request up.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerConfig, Tool,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use sandlot_api::ErrorKind;
use sandlot_api::client::{Client, ClientError, Method};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Under this revision the server opens its stream at once and keeps it alive, which proxies need for long calls.
const RELAY_REVISION: &str = "2025-11-25";

/// The server's `/v1/mcp`.
pub struct Endpoint {
    pub client: Client,
    pub profile: String,
    pub project: Option<String>,
}

/// A message of the server: a result, an error, or else a report of progress.
#[derive(Deserialize)]
struct Message<T> {
    result: Option<T>,
    error: Option<ErrorData>,
    params: Option<ProgressNotificationParam>,
}

impl Endpoint {
    /// Sends one request. The server's reports of progress go to `caller`, if it asked for them.
    async fn request<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
        caller: Option<&RequestContext<RoleServer>>,
    ) -> Result<Result<T, ErrorData>, ClientError> {
        let request = (self.client.request(Method::POST, &["v1", "mcp"]))
            .query(&[("profile", self.profile.as_str()), ("transport", "stdio")])
            .query(&[("project", &self.project)])
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", RELAY_REVISION)
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let mut events = self.client.events(request).await?;
        while let Some(event) = events.next().await? {
            match event.json()? {
                Message { result: Some(result), .. } => return Ok(Ok(result)),
                Message { error: Some(error), .. } => return Ok(Err(error)),
                Message { params, .. } => {
                    if let (Some(mut report), Some(caller)) = (params, caller)
                        && let Some(token) = caller.meta.get_progress_token()
                    {
                        report.progress_token = token;
                        // If the client is gone, the call is about to be cancelled.
                        let _ = caller.peer.notify_progress(report).await;
                    }
                }
            }
        }
        Err(ClientError::Protocol("it ended before the result"))
    }

    /// Asks the server what it says of itself, and for its tools.
    #[cfg(not(server))]
    pub async fn discover(&self) -> anyhow::Result<(ServerConfig, Vec<Tool>)> {
        use anyhow::Context;

        const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);
        let this_program = json!({"name": "sandlot", "version": env!("CARGO_PKG_VERSION")});
        let hello = json!({"protocolVersion": RELAY_REVISION, "capabilities": {}, "clientInfo": this_program});
        let discovery = async {
            let info = self.request("initialize", hello, None).await??;
            let listed: ListToolsResult = self.request("tools/list", json!({}), None).await??;
            Ok((info, listed.tools))
        };
        let silent = || format!("{} did not list its tools within {} s", self.client.url(), TIMEOUT.as_secs());
        tokio::time::timeout(TIMEOUT, discovery).await.with_context(silent)?
    }
}

pub struct Relay {
    pub endpoint: Endpoint,
    pub info: ServerConfig,
    pub tools: Vec<Tool>,
}

impl Relay {
    /// Serves until stdin ends.
    pub async fn serve_stdio(self) -> anyhow::Result<()> {
        match self.serve(rmcp::transport::stdio()).await {
            Ok(service) => Ok(service.waiting().await.map(drop)?),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl ServerHandler for Relay {
    fn get_info(&self) -> ServerConfig {
        self.info.clone()
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let params = json!({"name": request.name, "arguments": arguments, "_meta": {"progressToken": 1}});
        tokio::select! {
            reply = self.endpoint.request("tools/call", params, Some(&context)) => {
                reply.unwrap_or_else(|error| Ok(failure(&error))).map(CallToolResponse::from)
            }
            () = context.ct.cancelled() => Err(ErrorData::internal_error("the call was cancelled", None)),
        }
    }
}

/// A result and not a protocol error, so that the model reads it.
fn failure(error: &ClientError) -> CallToolResult {
    let advice = match error {
        ClientError::Unreachable { .. } => "The call was not made. The user must start it, or set SANDLOT_URL.",
        ClientError::Refused { .. } => "The call was not made.",
        _ => "The call may have taken effect: check before repeating it.",
    };
    let message = format!("{error}. {advice}");
    CallToolResult::structured_error(json!({"error": {"type": ErrorKind::ServiceUnavailable, "message": message}}))
}
