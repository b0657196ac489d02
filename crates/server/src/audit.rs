//! Puts each call that may change something into the audit trail, before it is answered.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use axum::RequestExt;
use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, RawPathParams, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::{Method, StatusCode};
use sandlot_control::{AuditEvent, Caller, Control};
use serde_json::Value;

use crate::{AppState, e2b, request_id};

/// The GETs that give control of a sandbox.
const WEBSOCKETS: [&str; 3] = ["/v1/sandboxes/{id}/terminal", "/v1/sandboxes/{id}/tunnel", "/v1/sandboxes/{id}/ssh"];

tokio::task_local! {
    static CALLER: Arc<OnceLock<Caller>>;
}

/// Tells the trail whose request is being handled.
pub(crate) fn identify(caller: &Caller) {
    let _ = CALLER.try_with(|known| known.set(caller.clone()).is_ok());
}

/// What a call made, in the form of the REST API, from a door whose replies have another form.
#[derive(Clone)]
pub(crate) struct Made(pub Value);

/// A call under way. Dropped unfinished, it is recorded with no status.
pub(crate) struct Pending {
    control: Arc<Control>,
    caller: Arc<OnceLock<Caller>>,
    event: Option<AuditEvent>,
}

impl Pending {
    pub(crate) fn new(control: Arc<Control>, caller: Option<Caller>, event: AuditEvent) -> Self {
        Self { control, caller: Arc::new(caller.map_or_else(OnceLock::new, OnceLock::from)), event: Some(event) }
    }

    /// `made` is the reply of a call that makes something.
    pub(crate) async fn finish(mut self, status: StatusCode, made: Option<&Value>) {
        if let (Some(caller), Some(event)) = (self.caller.get(), self.event.take()) {
            let mut created = made.map(ids_in).unwrap_or_default();
            created.retain(|id| Some(id) != event.target.as_ref());
            self.control.audit.record(caller, AuditEvent { status: Some(status.as_u16()), created, ..event }).await;
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let (Some(caller), Some(event)) = (self.caller.get(), self.event.take()) {
            drop(self.control.audit.record(caller, event));
        }
    }
}

/// What every entry of the current request starts from.
pub(crate) fn event(extensions: &http::Extensions) -> AuditEvent {
    let address = extensions.get::<SocketAddr>().map(|peer| peer.ip().to_canonical().to_string());
    AuditEvent { request_id: request_id::current().to_string(), address, ..AuditEvent::default() }
}

pub(crate) async fn record(State(state): State<AppState>, mut request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    if [Method::GET, Method::HEAD].contains(request.method()) && !WEBSOCKETS.contains(&route) || e2b::only_reads(route)
    {
        return next.run(request).await;
    }
    let action = format!("{} {route}", request.method());
    let parameters = request.extract_parts::<RawPathParams>().await.ok();
    let target = parameters.and_then(|parameters| Some(parameters.iter().next()?.1.to_owned()));
    let target = e2b::audit_target(&request).or(target);
    let pending = Pending::new(state.control, None, AuditEvent { action, target, ..event(request.extensions()) });
    let response = CALLER.scope(pending.caller.clone(), next.run(request)).await;
    let (mut response, made) = peek(response).await;
    let made = response.extensions_mut().remove::<Made>().map(|Made(made)| made).or(made);
    pending.finish(response.status(), made.as_ref()).await;
    response
}

/// Reads a 201's reply, which is in memory already.
async fn peek(response: Response) -> (Response, Option<Value>) {
    if response.status() != StatusCode::CREATED || response.body().size_hint().exact().is_none() {
        return (response, None);
    }
    let (head, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let made = serde_json::from_slice(&bytes).ok();
    (Response::from_parts(head, Body::from(bytes)), made)
}

/// The reply's own id, or those of the list in it.
fn ids_in(reply: &Value) -> Vec<String> {
    match ["id", "sandbox_id", "local_sandbox_id"].into_iter().find_map(|name| reply[name].as_str()) {
        Some(id) => vec![id.to_owned()],
        None => reply
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.values())
            .filter_map(Value::as_array)
            .flatten()
            .flat_map(ids_in)
            .collect(),
    }
}
