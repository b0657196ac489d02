//! `PORT-ID.DOMAIN`: any port of a sandbox that was made through this door, served as a preview is.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, Version, header};
use serde_json::json;

use super::address::{PortAddress, TRAFFIC_TOKEN_HEADER, e2b_id};
use super::errors::{SANDBOX_GONE, is_sandbox_gone, reword_from_sandbox};
use super::network::{host_mask, masked_host};
use crate::AppState;
use crate::error::ApiError;
use crate::preview::{AppHost, Previews};

pub(crate) async fn visit_port(
    state: &AppState,
    previews: &Previews,
    PortAddress { name, port, sandbox }: &PortAddress,
    mut request: Request,
    peer: SocketAddr,
) -> Response {
    let (token, is_http1) = (request.headers_mut().remove(TRAFFIC_TOKEN_HEADER), request.version() <= Version::HTTP_11);
    let token = token.as_ref().and_then(|token| token.to_str().ok());
    let bad_gateway = |message: &str| {
        let body = json!({ "code": 502, "message": message, "sandboxId": e2b_id(sandbox), "port": port });
        (StatusCode::BAD_GATEWAY, axum::Json(body)).into_response()
    };
    let opened = state.control.e2b_sandboxes.open_port(sandbox, *port, name, token).await;
    let mut refusal = match opened.map_err(ApiError::from) {
        Ok((open, registration)) => {
            if let Some(host) = host_mask(&registration).and_then(|mask| masked_host(mask, *port).ok()) {
                request.extensions_mut().insert(AppHost(host));
            }
            request.extensions_mut().insert(Arc::new(open));
            let response = previews.handle(name, request, peer).await;
            if response.headers().get("x-sandlot-error").is_none_or(|code| code != "not_listening") {
                return response;
            }
            // Clients look for these words.
            bad_gateway("The sandbox is running but port is not open")
        }
        Err(error) if is_sandbox_gone(&error) => bad_gateway(SANDBOX_GONE),
        Err(error) => reword_from_sandbox(error.into_response()).await,
    };
    // The request's body may be unread.
    if is_http1 {
        refusal.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    refusal
}
