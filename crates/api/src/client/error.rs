//! Why a call to the server failed.

use reqwest::{Response, StatusCode};
use serde_json::Value;

/// A refusal is a short message; more than this is some other server's page.
const MAX_ERROR_BYTES: usize = 64 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the server's address is not valid: {reason}")]
    InvalidUrl { reason: String },
    #[error("the key holds spaces or other characters that no key has")]
    InvalidKey,
    #[error("cannot set up the HTTP client")]
    Setup(#[source] reqwest::Error),
    /// Nothing was sent, so the call may be repeated.
    #[error("cannot reach the server at {url}")]
    Unreachable { url: String, source: reqwest::Error },
    /// The server may have acted on the call.
    #[error("the connection to the server was lost")]
    Interrupted(#[source] reqwest::Error),
    /// The server answered with an error. `kind` is its `error.type`, if the reply had one.
    #[error("{message}")]
    Refused { status: StatusCode, kind: Option<String>, message: String, request_id: Option<String> },
    #[error("the server's reply was not understood")]
    Malformed(#[source] serde_json::Error),
    #[error("the server's reply was not understood: {0}")]
    Protocol(&'static str),
    #[error("the terminal closed: {0}")]
    TerminalEnded(String),
    #[error("the tunnel closed: {0}")]
    TunnelEnded(String),
}

impl ClientError {
    /// The HTTP status, if the server answered.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// Drops the URL, which may be a credential.
    pub fn interrupted(source: reqwest::Error) -> Self {
        Self::Interrupted(source.without_url())
    }

    /// Reads the error in a reply that is not a success.
    pub async fn from_response(mut response: Response) -> Self {
        let status = response.status();
        let mut body = Vec::new();
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let message = text(&body["error"]["message"])
            .or_else(|| describe_detail(&body["detail"]))
            .unwrap_or_else(|| format!("the server answered {status}, and not as Sandlot does; check its address"));
        Self::Refused { status, kind: text(&body["error"]["type"]), message, request_id: text(&body["request_id"]) }
    }
}

/// The local-sandbox routes report errors as `detail`: text, or a list of errors with their places.
fn describe_detail(detail: &Value) -> Option<String> {
    if let Some(text) = detail.as_str() {
        return Some(text.to_owned());
    }
    let errors = detail.as_array()?.iter().map(|error| {
        let place: Vec<_> = error["loc"].as_array().into_iter().flatten().skip(1).filter_map(Value::as_str).collect();
        format!("{}: {}", place.join("."), error["msg"].as_str().unwrap_or("invalid"))
    });
    Some(errors.collect::<Vec<_>>().join("; "))
}
