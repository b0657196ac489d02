//! Sandlot's doors: REST, MCP, previews and the dashboard.
//!
//! One port serves them all. `listener` accepts connections, `router` sends each request to a
//! preview or to the API by its host, and the handlers translate it into one call of `control`,
//! where the rules live.

mod audit;
mod cluster;
mod dashboard;
mod discovery;
pub mod error;
pub mod extract;
mod install;
mod listener;
mod local;
pub mod mcp;
mod metrics;
mod preview;
mod request_id;
mod rest;
mod router;
mod settings;
mod socket;
mod tls;
mod urls;

use std::path::Path;
use std::sync::Arc;

use sandlot_control::Control;
use tokio_util::sync::CancellationToken;

pub use cluster::{Discovery, NodeAddress, Replica};
pub use dashboard::XTERM_FILES;
pub use listener::Server;
pub use settings::{Settings, StartError, Tls};
pub use urls::Urls;

/// What every handler can reach.
#[derive(Clone)]
pub struct AppState {
    pub control: Arc<Control>,
    pub urls: Arc<Urls>,
    pub xterm_dir: Arc<Path>,
    /// Fires when the server stops accepting connections.
    pub shutdown: CancellationToken,
    metrics: Arc<metrics::Metrics>,
}

/// Handlers together with their part of the OpenAPI document. Paths are written in full.
pub(crate) type Routes = utoipa_axum::router::OpenApiRouter<AppState>;
