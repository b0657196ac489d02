//! Frames in and out of HTTP bodies.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use futures_util::{TryFutureExt, stream};
use sandlot_protocol::{Call, Failure, FailureKind, frame};
use serde::Serialize;

use crate::refusal::Result;
use crate::server::Agent;

/// A handler's future is dropped if its connection dies, and the call then comes again.
pub trait Serve: Sized {
    /// Serves a call that has payloads.
    fn exchange<C: Call, F>(self, handler: impl Fn(Arc<Agent>, C, Bytes) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(C::Reply, Bytes)>> + Send + 'static;

    fn call<C: Call, F>(self, handler: impl Fn(Arc<Agent>, C) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        self.exchange(move |agent, call: C, _| handler(agent, call).map_ok(|reply| (reply, Bytes::new())))
    }
}

impl Serve for Router<Arc<Agent>> {
    fn exchange<C: Call, F>(self, handler: impl Fn(Arc<Agent>, C, Bytes) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(C::Reply, Bytes)>> + Send + 'static,
    {
        let serve = move |State(agent), body: Body| async move {
            respond(read(body).and_then(move |(call, payload)| handler(agent, call, payload)).await)
        };
        self.route(C::ROUTE, post(serve))
    }
}

pub async fn read<C: Call>(body: Body) -> Result<(C, Bytes)> {
    let bytes = axum::body::to_bytes(body, frame::MAX_REQUEST_BYTES)
        .await
        .map_err(|error| Failure::new(FailureKind::TooLarge, format!("reading the request: {error}")))?;
    let (call, payload) = frame::parse(&bytes).map_err(|error| Failure::internal(format!("{}: {error}", C::ROUTE)))?;
    Ok((call, bytes.slice(payload..)))
}

pub fn respond(outcome: Result<(impl Serialize, Bytes)>) -> Response {
    match outcome {
        Ok((reply, payload)) => framed(StatusCode::OK, &reply, payload),
        Err(failure) => refuse(&failure),
    }
}

pub fn refuse(failure: &Failure) -> Response {
    framed(StatusCode::BAD_REQUEST, failure, Bytes::new())
}

fn framed(status: StatusCode, message: &impl Serialize, payload: Bytes) -> Response {
    let Ok(head) = frame::head(message) else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
    let length = [(header::CONTENT_LENGTH, head.len() + payload.len())];
    // Two pieces, so that a large payload is not copied.
    let pieces = stream::iter([head.into(), payload].map(Ok::<Bytes, Infallible>));
    (status, length, Body::from_stream(pieces)).into_response()
}
