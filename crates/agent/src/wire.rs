//! Frames in and out of HTTP bodies.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use futures_util::{TryFutureExt, stream};
use sandlot_protocol::ports::TUNNEL_PROTOCOL;
use sandlot_protocol::{Call, Failure, FailureKind, frame};
use serde::Serialize;

use crate::error::Result;

/// Adds the protocol's calls to a router. Each handler is given the router's state `S`, which is its service.
///
/// A handler's future is dropped if its connection dies, and the call then comes again.
pub trait Serve<S>: Sized {
    /// Serves a call that has payloads.
    fn exchange<C: Call, F>(self, handler: impl Fn(S, C, Bytes) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(C::Reply, Bytes)>> + Send + 'static;

    fn call<C: Call, F>(self, handler: impl Fn(S, C) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        self.exchange(move |service, call: C, _| handler(service, call).map_ok(|reply| (reply, Bytes::new())))
    }
}

impl<S: Clone + Send + Sync + 'static> Serve<S> for Router<S> {
    fn exchange<C: Call, F>(self, handler: impl Fn(S, C, Bytes) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(C::Reply, Bytes)>> + Send + 'static,
    {
        let serve = move |State(service), body: Body| async move {
            respond(read(body).and_then(move |(call, payload)| handler(service, call, payload)).await)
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

/// Agrees to turn the connection into a plain stream of bytes.
pub fn switch_protocols() -> Response {
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, TUNNEL_PROTOCOL)];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

fn framed(status: StatusCode, message: &impl Serialize, payload: Bytes) -> Response {
    let Ok(head) = frame::head(message) else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
    let length = [(header::CONTENT_LENGTH, head.len() + payload.len())];
    // Two pieces, so that a large payload is not copied.
    let pieces = stream::iter([head.into(), payload].map(Ok::<Bytes, Infallible>));
    (status, length, Body::from_stream(pieces)).into_response()
}
