//! Hosted MCP servers.

use std::sync::Arc;

use axum::Router;

use crate::server::Agent;

pub fn routes() -> Router<Arc<Agent>> {
    Router::new()
}
