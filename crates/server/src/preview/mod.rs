//! The preview door.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};

use crate::AppState;

pub(crate) struct Previews;

impl Previews {
    pub(crate) fn new(_state: AppState) -> Arc<Self> {
        Arc::new(Self)
    }

    pub(crate) async fn handle(&self, _name: &str, _request: Request, _peer: SocketAddr) -> Response {
        http::StatusCode::NOT_FOUND.into_response()
    }
}
