//! One request through a replica: carrying it to its node, and the reply back.
//!
//! A request is sent again only if it is certain that no node acted on it, or if doing so twice is
//! harmless. A body too long to keep is sent once, after a probe has found the node that will take it.

use std::error::Error as _;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use sandlot_api::ErrorKind;
use sandlot_api::accounts::NodeStatus;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::Replica;
use super::body::Payload;
use super::link::{Envelope, HEADER};
use super::placement::Fleet;
use super::routing::{Attempts, Route, unavailable};
use super::target::Target;
use crate::error::{ApiError, ApiResult};
use crate::extract::{MAX_JSON_BYTES, key_of};
use crate::{Routing, Urls, request_id};

/// How long a call waits for a node that is restarting, a sandbox that is moving, or the database.
const HOLD: Duration = Duration::from_secs(30);
const KNOCK_DEADLINE: Duration = Duration::from_secs(15);
const KEPT_BYTES: usize = 64 << 10;
/// An MCP call names its sandbox in its body, so more of that is read; with a known key, all.
const KEYLESS_MCP_BYTES: usize = 1 << 20;
const TUNNEL_BUFFER_BYTES: usize = 32 << 10;

enum Sent {
    Answered(Response),
    /// Nothing was done.
    Declined,
    /// The node may have acted.
    Broken,
}

impl Replica {
    pub(crate) async fn handle(self: Arc<Self>, request: Request, peer: SocketAddr, urls: &Urls) -> Response {
        self.forward(request, peer, urls).await.unwrap_or_else(|error| {
            let id = request_id::generate();
            if error.kind == ErrorKind::ServiceUnavailable {
                tracing::warn!(%id, cause = error.message, "unavailable");
            }
            let wait = (error.kind == ErrorKind::ServiceUnavailable).then_some([(header::RETRY_AFTER, "1")]);
            // Its body may be unread.
            let headers = [("x-request-id", &*id), ("connection", "close")];
            (error.status(), wait, headers, axum::Json(error.into_body(&id))).into_response()
        })
    }

    async fn forward(&self, request: Request, peer: SocketAddr, urls: &Urls) -> ApiResult<Response> {
        let (mut head, body) = request.into_parts();
        if !head.uri.path().starts_with('/') || head.method == Method::CONNECT {
            return Err(ApiError::new(ErrorKind::MethodNotAllowed, "this server is no proxy"));
        }
        let preview = Target::of_preview(&head, urls);
        let (routing, id) = self.routes.find(&head);
        let mut payload = match routing {
            _ if preview.is_some() => Payload::if_short(body, KEPT_BYTES).await?,
            _ if head.uri.path() == "/healthz" && [Method::GET, Method::HEAD].contains(&head.method) => {
                let health = axum::Json(json!({ "status": "ok", "version": env!("CARGO_PKG_VERSION") }));
                return self.problem().map_or(Ok(health.into_response()), |problem| Err(unavailable(problem)));
            }
            Routing::ToolCall => self.read_message(&head, body).await?,
            Routing::Create | Routing::E2bCreate => Payload::up_to(body, KEPT_BYTES).await?,
            _ => Payload::if_short(body, KEPT_BYTES).await?,
        };
        let is_repeatable = [Method::GET, Method::HEAD].contains(&head.method) && preview.is_none();
        let target = preview.unwrap_or_else(|| Target::of(routing, id, &head, payload.bytes()));
        let visitor = head.extensions.remove::<OnUpgrade>().filter(|_| head.headers.contains_key(header::UPGRADE));
        strip_hop_headers(&mut head.headers, visitor.is_some());

        let (deadline, mut attempts) = (Instant::now() + HOLD, Attempts::default());
        loop {
            let route = self.wait_for_route(&target, &mut attempts, deadline).await?;
            if payload.bytes().is_some() || self.is_welcome(&route).await {
                let body =
                    payload.take().ok_or_else(|| unavailable("the sandbox moved as the call began: repeat it"))?;
                match self.send(&route, &head, Some(peer), body).await {
                    Sent::Answered(response) => return Ok(pass_back(response, visitor)),
                    Sent::Broken if !is_repeatable => {
                        return Err(unavailable(
                            "the connection to the node broke, and the call may or may not have been carried out",
                        ));
                    }
                    _ => {}
                }
            }
            attempts.tried.push(route.node);
        }
    }

    async fn read_message(&self, head: &Parts, body: Body) -> ApiResult<Payload> {
        match (Payload::up_to(body, KEYLESS_MCP_BYTES).await?, key_of(&head.headers)) {
            (Payload::Stream(Some(body)), Some(key)) => match self.locator.knows_key(key).await? {
                true => Payload::up_to(body, MAX_JSON_BYTES).await,
                false => Ok(Payload::Stream(Some(body))),
            },
            (payload, _) => Ok(payload),
        }
    }

    /// Has a node take over a sandbox that has none. A failure is made up for in the next round.
    pub(super) async fn probe(&self, target: &Target) {
        if let Ok(Some(mut route)) = self.route(target, &Attempts::default()).await {
            route.call.has_choice = true;
            self.is_welcome(&route).await;
        }
    }

    async fn is_welcome(&self, route: &Route) -> bool {
        let (head, ()) = http::Request::new(()).into_parts();
        matches!(timeout(KNOCK_DEADLINE, self.send(route, &head, None, Body::empty())).await, Ok(Sent::Answered(_)))
    }

    async fn send(&self, route: &Route, head: &Parts, peer: Option<SocketAddr>, body: Body) -> Sent {
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let envelope = HeaderValue::try_from(json!(Envelope { call: route.call.clone(), peer }).to_string());
        let (Ok(uri), Ok(envelope)) = (format!("https://{}{path}", route.address).parse(), envelope) else {
            return Sent::Broken;
        };
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (head.method.clone(), uri, head.headers.clone());
        request.headers_mut().insert(HEADER, envelope);

        let mut fleets = self.fleet.subscribe();
        let is_lost =
            |fleet: &Arc<Fleet>| fleet.named(&route.node).is_none_or(|node| node.record.status() == NodeStatus::Lost);
        let answer = tokio::select! {
            answer = self.client.request(request) => answer,
            () = async { drop(fleets.wait_for(is_lost).await) } => return Sent::Broken,
        };
        match answer {
            Ok(response) if response.headers().contains_key(HEADER) => Sent::Declined,
            Ok(response) => Sent::Answered(response.map(Body::new)),
            Err(error) if error.source().and_then(|cause| cause.downcast_ref()).is_some_and(hyper::Error::is_user) => {
                Sent::Answered(ApiError::invalid("the body was cut off").into_response())
            }
            Err(error) => {
                tracing::debug!(node = route.node, ?error, "a call did not get through");
                if error.is_connect() { Sent::Declined } else { Sent::Broken }
            }
        }
    }
}

/// Removes what concerns only the client's own connection.
fn strip_hop_headers(headers: &mut HeaderMap, is_upgrade: bool) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<String> =
        listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_lowercase()).collect();
    let is_upgrade = is_upgrade && listed.iter().any(|name| name == "upgrade");
    let always = ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "expect", "upgrade"];
    for name in listed.iter().map(String::as_str).chain(always) {
        if name != "host" && !(is_upgrade && name == "upgrade") {
            headers.remove(name);
        }
    }
    if is_upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    }
}

fn pass_back(mut response: Response, visitor: Option<OnUpgrade>) -> Response {
    response.headers_mut().remove(header::TRANSFER_ENCODING);
    let Some(visitor) = visitor.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) else {
        return response;
    };
    let node = hyper::upgrade::on(&mut response);
    tokio::spawn(async move {
        let Ok((visitor, node)) = tokio::try_join!(visitor, node) else { return };
        let (mut visitor, mut node) = (TokioIo::new(visitor), TokioIo::new(node));
        // A reset from either side is an ordinary way for a tunnel to end.
        let _ =
            tokio::io::copy_bidirectional_with_sizes(&mut visitor, &mut node, TUNNEL_BUFFER_BYTES, TUNNEL_BUFFER_BYTES)
                .await;
    });
    response.map(|_| Body::empty())
}
