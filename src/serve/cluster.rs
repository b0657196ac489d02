//! `sandlot serve --role api` and `--role node`.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use humantime::Duration;
use sandlot_control::cluster::{ClusterKey, Locator, Member, Membership, NodeSettings};
use sandlot_image::Progress;
use sandlot_node::NodeInfo;
use sandlot_server::{Discovery, NodeAddress, Replica, Server};
use tokio_util::sync::CancellationToken;

use super::{open_images, open_node, prepare_host, process, say, serve_until, start, unless_failed};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// One machine that does everything
    All,
    /// A cluster's stateless front, which passes each call to a node
    Api,
    /// A cluster's host of sandboxes
    Node,
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::All => "all",
            Self::Api => "api",
            Self::Node => "node",
        })
    }
}

#[derive(clap::Args)]
#[group(id = "cluster")]
pub struct Args {
    /// What this process is; api and node need SANDLOT_CLUSTER_KEY
    #[arg(long, default_value_t = Role::All, help_heading = "Cluster")]
    pub role: Role,
    /// A node's name; on Kubernetes, that of its machine
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    node_name: Option<String>,
    /// Where a node shares snapshots and images, with AWS_* for credentials and endpoint
    #[arg(long, value_name = "s3://BUCKET[/PREFIX]", help_heading = "Cluster")]
    object_store: Option<String>,
    /// How long a node may go unheard before its running sandboxes are given up
    #[arg(long, value_name = "TIME", default_value = "60s", help_heading = "Cluster")]
    node_lease: Duration,
    /// The Kubernetes Service whose endpoints are a replica's nodes
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    node_service: Option<String>,
    /// Without Kubernetes, where a replica's nodes listen
    #[arg(long, value_name = "NAME=IP:PORT", value_delimiter = ',', help_heading = "Cluster")]
    nodes: Vec<NodeAddress>,
}

impl Args {
    /// A node that ran alone by mistake would serve the network without its link.
    pub fn check(&self) -> Result<()> {
        let flags = [
            ("--node-name", self.node_name.is_some()),
            ("--object-store", self.object_store.is_some()),
            ("--node-service", self.node_service.is_some()),
            ("--nodes", !self.nodes.is_empty()),
        ];
        match flags.iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) if self.role == Role::All => {
                bail!("{flag} is for a cluster: give --role api or --role node")
            }
            _ => Ok(()),
        }
    }

    fn discovery(&self) -> Result<Discovery> {
        match (&self.node_service, self.nodes.is_empty()) {
            (Some(service), true) => Ok(Discovery::kubernetes(service)?),
            (None, false) => Ok(Discovery::Listed(self.nodes.clone())),
            _ => bail!("--role api needs one of --node-service and --nodes"),
        }
    }
}

/// No flag: any user of the host can read a command line.
fn key() -> Result<ClusterKey> {
    let secret = std::env::var("SANDLOT_CLUSTER_KEY").ok();
    Ok(ClusterKey::new(&secret.context("a cluster needs SANDLOT_CLUSTER_KEY, the same for every replica and node")?)?)
}

pub async fn run_replica(args: super::Args) -> Result<()> {
    process::prepare()?;
    process::start_logging(&args.log, args.log_json)?;
    let (key, discovery, settings) = (key()?, args.cluster.discovery()?, args.server()?);
    let database_url = args.database_url.clone().context("--role api needs --database-url")?;
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    let server = Server::bind(settings).await?;
    let replica = Replica::start(Locator::open(database_url, &key).await?, discovery, &key).await?;
    let (stop_signal, closing) = (process::stop_signal()?, CancellationToken::new());
    say(format!("\nSandlot is ready, listening on {scheme}://{}\n\n  Role       api\n", server.local_addr()));
    server.notices().iter().for_each(say);
    let serving = tokio::spawn(server.serve_replica(replica, closing.clone()));
    stop_signal.await;
    closing.cancel();
    tokio::select! {
        _ = serving => Ok(()),
        _ = process::stop_signal()? => Ok(()),
    }
}

pub async fn run_node(mut args: super::Args) -> Result<()> {
    let own = NodeSettings {
        name: args.cluster.node_name.clone().context("--role node needs --node-name")?,
        key: key()?,
        object_store: args.cluster.object_store.clone().context("--role node needs --object-store")?,
        lease: args.cluster.node_lease.into(),
        link_port: args.listen.port(),
    };
    let settings = |args: &super::Args| sandlot_control::Settings { cluster: Some(own.clone()), ..args.control() };
    settings(&args).check()?;
    ensure!(
        args.cluster.nodes.is_empty() && args.cluster.node_service.is_none(),
        "--nodes and --node-service are for --role api"
    );
    // Mistakes in the settings and a port in use are known at once. It opens for good only when calls can be served.
    drop(Server::bind(args.server()?).await?);
    let _lock = prepare_host(&mut args)?;

    let membership = Membership::join(&settings(&args).database, own.clone()).await?;
    let prepared = membership.prepare_default_image(&open_images(&args)?, Progress::new(|line| say(line))).await;
    prepared.context("preparing the default image")?;
    let (node, _gateway) = open_node(&args).await?;
    let (stop_signal, closing) = (process::stop_signal()?, CancellationToken::new());
    let opened = async {
        let member = Member::new(membership, &settings(&args), Arc::new(node.clone())).await?;
        let environments = start(&args, &member.control).await?;
        let server = Server::bind(args.server()?).await?;
        let serving = tokio::spawn(server.serve_link(member.clone(), environments, &own.key, closing.clone())?);
        anyhow::Ok((member, serving))
    };
    let (member, serving) = unless_failed(&node, opened.await).await?;
    member.announce().await;
    let NodeInfo { backend, backend_reason: reason, .. } = member.control.sandboxes.host();
    say(format!(
        "\nSandlot is ready, listening on https://{}\n\n  Role       node {}\n  Backend    {backend} ({reason})\n",
        args.listen, own.name
    ));
    serve_until(stop_signal, &args, &member.control, serving, closing).await
}
