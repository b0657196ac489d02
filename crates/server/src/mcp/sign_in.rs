//! When and how an MCP client is told to sign in by OAuth.
//!
//! | The request has | Answer |
//! |---|---|
//! | An access token that is not in force | 401, at which the client refreshes it |
//! | Nothing, and calls a tool that needs a key | 401, at which the client signs in |
//! | Nothing, and `?auth=required` | 401, for clients that decide at `initialize` whether to sign in |
//! | A wrong API key, or it comes from a stdio server | A tool error: no sign-in could replace the key that is set |
//!
//! ChatGPT documents only one way to start a sign-in from a tool call: the challenge inside a failed result.

use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use rmcp::model::{ErrorCode, MetaObject};
use sandlot_control::oauth::ACCESS_TOKEN_PREFIX;
use serde_json::{Value, json};

use super::tool::{Tool, failure};
use super::{Authentication, Options, Transport, tools};
use crate::error::ApiError;
use crate::extract::key_of;
use crate::oauth::{Issuer, SCOPE};

const CHATGPT_USER_AGENT: &[u8] = b"openai-mcp/";

pub(super) fn access_token(headers: &HeaderMap) -> Option<&str> {
    key_of(headers).filter(|key| key.starts_with(ACCESS_TOKEN_PREFIX))
}

fn needs_key(tool: &Tool) -> bool {
    tool.name != tools::KEYLESS
}

/// A tool's `_meta`, without which ChatGPT offers no sign-in for it.
pub(super) fn security_schemes(tool: &Tool) -> MetaObject {
    let scheme = if needs_key(tool) { json!({"type": "oauth2", "scopes": [SCOPE]}) } else { json!({"type": "noauth"}) };
    MetaObject([("securitySchemes".to_owned(), json!([scheme]))].into_iter().collect())
}

/// The answer to a request that has no caller, if it is one that a sign-in would help. `body` is empty if it was unread.
pub(super) fn challenge(
    issuer: &Issuer,
    options: &Options,
    Parts { headers, uri, .. }: &Parts,
    body: &[u8],
    error: &ApiError,
) -> Option<Response> {
    let message: Value = serde_json::from_slice(body).unwrap_or_default();
    let is_called = |tool: &Tool| message["method"] == "tools/call" && message["params"]["name"] == tool.name;
    let challenge = if access_token(headers).is_some() {
        issuer.challenge(uri, Some(&error.message))
    } else if key_of(headers).is_some() || options.transport == Transport::Stdio {
        return None;
    } else if options.auth == Authentication::Required {
        issuer.challenge(uri, None)
    } else if !tools::offered(options).any(|tool| is_called(tool) && needs_key(tool)) {
        return None;
    } else if headers.get(header::USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(CHATGPT_USER_AGENT)) {
        let mut result = json!(failure(error));
        result["_meta"] =
            json!({"mcp/www_authenticate": [issuer.challenge(uri, Some("Sign in to Sandlot to continue"))]});
        return Some(axum::Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})).into_response());
    } else {
        issuer.challenge(uri, None)
    };
    // A client that cannot sign in shows this message, which says how to get a key.
    let error = json!({"code": ErrorCode::INVALID_REQUEST, "message": error.message});
    let body = axum::Json(json!({"jsonrpc": "2.0", "id": message["id"], "error": error}));
    Some((StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, challenge)], body).into_response())
}
