//! Sends each request to a preview or to the API, by its host alone.
//!
//! The log gets the route's pattern and never the path, the query or a preview's name, because
//! each of those can be a credential.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, Method, Version, header};
use sandlot_api::ErrorKind;
use tower::ServiceExt;
use tracing::Instrument;

use crate::error::ApiError;
use crate::extract::read_body;
use crate::preview::Previews;
use crate::{
    AppState, Routes, audit, dashboard, discovery, e2b, install, local, mcp, metrics, oauth, request_id, rest,
};

const SMALL_BODY_BYTES: usize = 64 << 10;

/// Every door but previews. A new one takes a line here.
pub(crate) fn routes() -> Routes {
    rest::routes()
        .merge(local::routes())
        .merge(mcp::routes())
        .merge(e2b::routes())
        .merge(oauth::routes())
        .merge(metrics::routes())
        .merge(install::routes())
        .merge(dashboard::routes())
        .merge(discovery::routes())
}

#[derive(Clone)]
pub(crate) struct Doors {
    api: axum::Router,
    previews: Arc<Previews>,
    pub state: AppState,
}

impl Doors {
    pub(crate) fn new(state: AppState) -> Self {
        let api = discovery::describe(routes(), &state.urls)
            .fallback(no_such_route)
            .method_not_allowed_fallback(no_such_method)
            .layer(middleware::from_fn_with_state(state.clone(), audit::record))
            .layer(middleware::from_fn_with_state(state.clone(), observe))
            .with_state(state.clone());
        Self { api, previews: Previews::new(state.clone()), state }
    }

    pub(crate) async fn handle(self, mut request: Request, peer: SocketAddr) -> Response {
        let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
        match host.and_then(|host| self.state.urls.preview_name(host)) {
            Some(name) => {
                let response = match e2b::PortAddress::parse(&name) {
                    Some(address) => e2b::visit_port(&self.state, &self.previews, &address, request, peer).await,
                    None => self.previews.handle(&name, request, peer).await,
                };
                self.state.metrics.previewed(response.status());
                response
            }
            None => {
                request.extensions_mut().insert(peer);
                self.api.oneshot(request).await.unwrap_or_else(|never| match never {})
            }
        }
    }
}

async fn observe(State(state): State<AppState>, request: Request, next: Next) -> Response {
    let id = request_id::generate();
    let (method, matched) = (request.method().clone(), request.extensions().get::<MatchedPath>().cloned());
    let route = matched.as_ref().map_or("(unknown)", MatchedPath::as_str);
    let span = tracing::info_span!("request", %id, %method, route);
    let began = Instant::now();
    let mut response = request_id::scope(id.clone(), settle_body(request, next)).instrument(span.clone()).await;
    let (status, elapsed) = (response.status(), began.elapsed());
    state.metrics.answered(&method, route, status, elapsed);
    if status.is_server_error() {
        tracing::warn!(parent: &span, status = status.as_u16(), ?elapsed, "failed");
    } else {
        tracing::debug!(parent: &span, status = status.as_u16(), ?elapsed, "answered");
    }
    if let Ok(id) = HeaderValue::from_str(&id) {
        response.headers_mut().insert("x-request-id", id);
    }
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// A body that its handler leaves unread costs the connection, and the client may find out only
/// when its next request fails. So a small body is read first, and otherwise a refusal says so.
async fn settle_body(request: Request, next: Next) -> Response {
    let is_small = request.body().size_hint().upper().is_some_and(|bytes| bytes <= SMALL_BODY_BYTES as u64);
    if is_small {
        let (head, body) = request.into_parts();
        return match read_body(body, SMALL_BODY_BYTES).await {
            Ok(bytes) => next.run(Request::from_parts(head, bytes.into())).await,
            Err(error) => error.into_response(),
        };
    }
    let is_http1 = request.version() <= Version::HTTP_11;
    let mut response = next.run(request).await;
    if is_http1 && !response.status().is_success() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn no_such_route() -> ApiError {
    ApiError::not_found("there is no such route; /openapi.json lists them all")
}

async fn no_such_method(method: Method) -> ApiError {
    ApiError::new(ErrorKind::MethodNotAllowed, format!("this route does not take {method}; see the Allow header"))
}
