//! A node's side of the link: it takes a request or declines it, before its doors see it.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http_body_util::BodyExt;
use sandlot_api::ErrorKind;
use sandlot_control::cluster::Member;

use super::link::{Envelope, HEADER};
use crate::error::{ApiError, Misdirected};
use crate::extract::read_body;
use crate::router::Doors;

fn declined() -> Response {
    (StatusCode::MISDIRECTED_REQUEST, [(HEADER, "declined")]).into_response()
}

pub(crate) async fn receive(member: Arc<Member>, doors: Doors, mut request: Request) -> Response {
    let envelope = request.headers_mut().remove(HEADER).and_then(|text| serde_json::from_slice(text.as_bytes()).ok());
    let Some(Envelope { call, peer }) = envelope else {
        return ApiError::invalid("this is a node's link: call one of the cluster's API replicas").into_response();
    };
    let accepted = match member.accept(&call).await {
        Ok(Some(accepted)) => accepted,
        Err(error) if error.kind() != ErrorKind::ServiceUnavailable => return ApiError::from(error).into_response(),
        _ => {
            // Or the connection would close, and the reply could be lost with it.
            let _ = read_body(request.into_body(), crate::extract::MAX_JSON_BYTES).await;
            return declined();
        }
    };
    let Some(peer) = peer else { return StatusCode::NO_CONTENT.into_response() };
    let mut response = doors.handle(request, peer).await;
    if response.extensions().get::<Misdirected>().is_some() {
        return declined();
    }
    // A preview's app may send any header.
    response.headers_mut().remove(HEADER);
    if let Some(template) = call.template.filter(|_| response.status().is_success()) {
        member.note_template(template).await;
    }
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _held_by_the_body = &accepted;
            error
        }))
    })
}
