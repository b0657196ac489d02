//! Replies that are server-sent events.

use std::convert::Infallible;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use sandlot_control::Result;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::request_id;

/// Each item is an event's name and data. An error becomes the event `error`.
pub(super) fn event_stream(events: impl Stream<Item = Result<(&'static str, Value)>> + Send + 'static) -> Response {
    let request_id = request_id::current();
    let events = events.map(move |event| {
        let (name, data) = event.unwrap_or_else(|error| ("error", json!(ApiError::from(error).into_body(&request_id))));
        Ok::<_, Infallible>(sse::Event::default().event(name).data(one_line(&data)))
    });
    // The header keeps nginx from holding events back.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}

/// JSON may hold these three as they are, but clients that split lines as Python does would cut the event there.
fn one_line(value: &Value) -> String {
    value.to_string().replace('\u{85}', r"\u0085").replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029")
}
