//! Sandlot's doors: REST, MCP, previews and the dashboard.
//!
//! One port serves them all. `listener` accepts connections, `router` sends each request to a
//! preview or to the API by its host, and the handlers translate it into one call of a feature,
//! where the rules live.

mod audit;
mod cluster;
mod dashboard;
mod discovery;
mod e2b;
pub mod error;
pub mod extract;
mod install;
mod listener;
mod local;
pub mod mcp;
mod metrics;
mod oauth;
mod preview;
mod request_id;
mod rest;
mod router;
mod routes;
mod settings;
mod socket;
mod ssh;
mod tls;
mod urls;

use std::path::Path;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use sandlot_control::{Control, Error};
use sandlot_environments::Environments;
use tokio_util::sync::CancellationToken;

pub use cluster::{Discovery, NodeAddress, Replica};
pub use dashboard::XTERM_FILES;
pub use listener::Server;
use routes::{Routes, Routing};
pub use settings::{Settings, StartError, Tls};
pub use urls::Urls;

/// What every handler can reach.
#[derive(Clone)]
pub struct AppState {
    pub control: Arc<Control>,
    pub environments: Arc<Environments>,
    pub urls: Arc<Urls>,
    pub xterm_dir: Arc<Path>,
    /// Fires when the server stops accepting connections.
    pub shutdown: CancellationToken,
    metrics: Arc<metrics::Metrics>,
}

impl AppState {
    /// Ends a stream with an error when the server stops, so that no client takes that for its proper end.
    fn until_shutdown<T, S>(&self, items: S) -> impl Stream<Item = Result<T, Error>> + use<T, S>
    where
        S: Stream<Item = Result<T, Error>>,
    {
        stream::unfold(Some((Box::pin(items), self.shutdown.clone())), |state| async {
            let (mut items, shutdown) = state?;
            match shutdown.run_until_cancelled(items.next()).await {
                Some(item) => Some((item?, Some((items, shutdown)))),
                None => Some((Err(Error::unavailable("the server is shutting down")), None)),
            }
        })
    }
}
