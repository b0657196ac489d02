//! Replies that are server-sent events.

use std::convert::Infallible;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use sandlot_api::ErrorBody;
use sandlot_control::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::request_id;

/// Sends one of the enums of `sandlot_api::events`. `failure` is its variant for an error.
pub(crate) fn event_stream<E: Serialize + 'static>(
    events: impl Stream<Item = Result<E>> + Send + 'static,
    failure: fn(ErrorBody) -> E,
) -> Response {
    let request_id = request_id::current();
    let events = events.map(move |event| {
        let event = json!(event.unwrap_or_else(|error| failure(ApiError::from(error).into_body(&request_id))));
        let name = event["event"].as_str().unwrap_or_default();
        Ok::<_, Infallible>(sse::Event::default().event(name).data(one_line(&event["data"])))
    });
    // The header keeps nginx from holding events back.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}

/// JSON may hold these three as they are, but clients that split lines as Python does would cut the event there.
fn one_line(value: &Value) -> String {
    value.to_string().replace('\u{85}', r"\u0085").replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029")
}
