//! A cluster's node whose guests cost nothing, so that `scripts/bench writers` measures the database and not the CPU.
//!
//! All above the `Node` trait is real. A guest is a name in a set, and each command ends at once with no output.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use clap::Parser;
use parking_lot::Mutex;
use sandlot_control::cluster::{ClusterKey, Member, Membership, NodeSettings};
use sandlot_environments::Environments;
use sandlot_image::{ImageId, Store};
use sandlot_node::guest::Guest;
use sandlot_node::link::{Dial, Lease, Link};
use sandlot_node::network::{LogEntry, Policy};
use sandlot_node::*;
use sandlot_protocol::executions::{Exit, Outcome, Progress, Span};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

/// The flags of `sandlot serve --role node` that matter here.
#[derive(Parser)]
struct Args {
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    data_dir: PathBuf,
    /// Must hold the default image.
    #[arg(long, env = "SANDLOT_CACHE_DIR", default_value = "/var/cache/sandlot")]
    cache_dir: PathBuf,
    #[arg(long)]
    database_url: String,
    #[arg(long)]
    node_name: String,
    #[arg(long)]
    object_store: String,
    #[arg(long, env = "SANDLOT_CLUSTER_KEY")]
    cluster_key: String,
    #[arg(long, env = "SANDLOT_ADMIN_KEY")]
    admin_key: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Args { listen, data_dir, cache_dir, database_url, node_name, object_store, cluster_key, admin_key } =
        Args::parse();
    let agent = include_bytes!(env!("SANDLOT_AGENT_PATH"));
    let images = Arc::new(Store::open(sandlot_image::Settings { cache_dir, data_dir: data_dir.clone(), agent })?);
    let node =
        Arc::new(StandIn { images, guests: Mutex::default(), agent: Guest::new(Arc::new(Agent::start().await?)) });

    let (key, lease) = (ClusterKey::new(&cluster_key)?, Duration::from_mins(1));
    let own = NodeSettings { name: node_name, key: key.clone(), object_store, lease, link_port: listen.port() };
    let mut settings =
        sandlot_control::Settings { admin_key: Some(admin_key), cluster: Some(own.clone()), ..Default::default() };
    (settings.database.data_dir, settings.database.database_url) = (data_dir.clone(), Some(database_url));
    let member = Member::new(Membership::join(&settings.database, own).await?, &settings, node).await?;
    let ports =
        sandlot_environments::PortSettings { listen: [127, 0, 0, 1].into(), range: None, trusted_proxies: Vec::new() };
    let local = sandlot_environments::Settings { data_dir, catalogue_dir: None, image_cache_mib: u64::MAX, ports };
    let environments = Environments::open(&member.control, &local).await?;
    member.control.start().await?;

    let server = sandlot_server::Server::bind(sandlot_server::Settings { listen, ..Default::default() }).await?;
    let serving = tokio::spawn(server.serve_link(member.clone(), environments, &key, CancellationToken::new())?);
    member.announce().await;
    Ok(serving.await?)
}

/// Answers every call as if it had started a command that has already succeeded.
#[derive(Clone, Copy)]
struct Agent(SocketAddr);

impl Agent {
    async fn start() -> anyhow::Result<Self> {
        let exit = Exit { outcome: Outcome::Completed, code: 0, signal: None, out_of_memory: false, duration_ms: 0 };
        let reply = sandlot_protocol::frame::head(&Progress {
            stdout: Span::default(),
            stderr: Span::default(),
            exit: Some(exit),
            pid: None,
        })?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let routes = axum::Router::new().fallback(|_request: bytes::Bytes| async { reply });
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self(address))
    }
}

#[async_trait]
impl Link for Agent {
    async fn open(&self) -> Result<Lease> {
        Ok(Lease {
            dialer: Arc::new(*self),
            token: "".into(),
            epoch: 0,
            severed: CancellationToken::new(),
            in_use: Arc::default(),
        })
    }
}

#[async_trait]
impl Dial for Agent {
    async fn dial(&self) -> std::io::Result<TcpStream> {
        let stream = TcpStream::connect(self.0).await?;
        stream.set_nodelay(true).map(|()| stream)
    }
}

struct StandIn {
    images: Arc<Store>,
    guests: Mutex<HashSet<SandboxId>>,
    agent: Guest,
}

fn unsupported<T>() -> Result<T> {
    Err(Error::Incompatible("a stand-in node only starts, runs and destroys".to_owned()))
}

#[async_trait]
impl Node for StandIn {
    fn info(&self) -> NodeInfo {
        NodeInfo {
            backend: "stand-in",
            backend_reason: String::new(),
            fingerprint: String::new(),
            cpus: 2,
            memory_mib: 1 << 20,
            memory_available_mib: 1 << 20,
            disk_available_bytes: 1 << 40,
            sandboxes: self.guests.lock().len(),
            max_sandboxes: 1000,
            pooled: 0,
        }
    }

    fn check_room(&self) -> Result<()> {
        Ok(())
    }

    fn images(&self) -> Arc<Store> {
        self.images.clone()
    }

    fn inventory(&self) -> Inventory {
        Inventory { sandboxes: self.guests.lock().iter().cloned().collect(), snapshots: Vec::new() }
    }

    async fn prepare(&self, _: &ImageId, _: Resources) -> Result<()> {
        Ok(())
    }

    async fn start(&self, request: Start) -> Result<Started> {
        self.guests.lock().insert(request.id);
        Ok(Started { memory_lost: false })
    }

    async fn snapshot(&self, _: &SandboxId, _: &SnapshotId, _: Purpose) -> Result<SnapshotInfo> {
        unsupported()
    }

    fn snapshot_directory(&self, _: &SnapshotId) -> Option<PathBuf> {
        None
    }

    async fn import_snapshot(&self, _: &SnapshotId, _: &Path) -> Result<()> {
        unsupported()
    }

    async fn delete_snapshot(&self, _: &SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn destroy(&self, sandbox: &SandboxId) -> Result<()> {
        self.guests.lock().remove(sandbox);
        Ok(())
    }

    fn guest(&self, sandbox: &SandboxId) -> Result<Guest> {
        self.guests.lock().contains(sandbox).then(|| self.agent.clone()).ok_or(Error::NotRunning)
    }

    async fn set_network(&self, _: &SandboxId, _: Policy) -> Result<()> {
        Ok(())
    }

    async fn network_log(&self, _: &SandboxId) -> Result<Vec<LogEntry>> {
        Ok(Vec::new())
    }

    async fn metrics(&self, _: &SandboxId) -> Result<Metrics> {
        unsupported()
    }

    fn disk_usage(&self) -> Vec<(SandboxId, u64)> {
        Vec::new()
    }

    async fn next_death(&self) -> (SandboxId, Ending) {
        std::future::pending().await
    }

    async fn shut_down(&self) {}
}
