//! `sandlot serve`: puts the parts together, from the host up to the doors.

mod args;
mod cluster;
mod config;
mod dashboard;
mod init;
pub mod process;
mod stop;

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use sandlot_control::Control;
use sandlot_environments::Environments;
use sandlot_image::{Progress, Store};
use sandlot_node::backend::choose::choose;
use sandlot_node::host::Pins;
use sandlot_node::network::Gateway;
use sandlot_node::{HostNode, Node, NodeInfo, Parts};
use sandlot_server::Server;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub use self::args::{Args, DEFAULT_CACHE_DIR, DEFAULT_DATA_DIR};
pub use self::process::prepare as prepare_process;

/// The guest's init, a static binary that `build.rs` makes.
pub static AGENT: &[u8] = include_bytes!(env!("SANDLOT_AGENT_PATH"));

pub async fn run(args: Args) -> Result<()> {
    let args = args.resolve()?;
    args.cluster.check()?;
    if init::is_needed() && args.cluster.role != cluster::Role::Api {
        std::process::exit(init::run_server_as_child().await?);
    }
    match args.cluster.role {
        cluster::Role::All => run_alone(args).await,
        cluster::Role::Api => cluster::run_replica(args).await,
        cluster::Role::Node => cluster::run_node(args).await,
    }
}

/// Returns the lock on the data directory.
fn prepare_host(args: &mut Args) -> Result<std::fs::File> {
    process::require_root()?;
    process::prepare()?;
    process::start_logging(&args.log, args.log_json)?;
    args.control().check()?;
    args.data_dir = process::directory(&args.data_dir, 0o700)?;
    args.cache_dir = process::directory(&args.cache_dir, 0o755)?;
    process::lock(&args.data_dir)
}

async fn run_alone(mut args: Args) -> Result<()> {
    let _lock = prepare_host(&mut args)?;
    args.control().check_database().await?;
    // Before the slow work, so that a port in use is known at once. Early clients wait in its queue.
    let server = Server::bind(args.server()?).await?;

    let (node, gateway) = open_node(&args).await?;
    let stop_signal = process::stop_signal()?;
    let opened = async {
        let control = Control::on_single_host(&args.control(), Arc::new(node.clone())).await?;
        anyhow::Ok((start(&args, &control).await?, control))
    };
    let (environments, control) = unless_failed(&node, opened.await).await?;
    announce(&args, &server, &control, &gateway).await;
    let closing = CancellationToken::new();
    let serving = tokio::spawn(server.serve(control.clone(), environments, closing.clone()));
    serve_until(stop_signal, &args, &control, serving, closing).await
}

/// Adds the features that are crates of their own, and starts them all.
async fn start(args: &Args, control: &Control) -> Result<Arc<Environments>> {
    let environments = Environments::open(control, &args.environments()).await?;
    control.start().await?;
    Ok(environments)
}

/// A node that is not shut down leaves its pool behind.
async fn unless_failed<T>(node: &HostNode, step: Result<T, impl Into<anyhow::Error>>) -> Result<T> {
    if step.is_err() {
        node.shut_down().await;
    }
    step.map_err(Into::into)
}

async fn serve_until(
    stop_signal: impl Future<Output = stop::StopRequest>,
    args: &Args,
    control: &Arc<Control>,
    serving: JoinHandle<()>,
    closing: CancellationToken,
) -> Result<()> {
    if args.backend().downloads {
        tokio::spawn(dashboard::fetch_xterm(args.cache_dir.clone()));
    }
    let choice = stop_signal.await.apply_to(args.on_shutdown).await;
    say(format!("Stopping, with --on-shutdown {choice}. Interrupt again to leave sandboxes as they are."));
    closing.cancel();
    tokio::select! {
        (stopped, _) = async { tokio::join!(control.sandboxes.shut_down(choice), serving) } => Ok(stopped?),
        _ = process::stop_signal()? => Ok(()),
    }
}

fn open_images(args: &Args) -> Result<Store> {
    let (data_dir, cache_dir) = (args.data_dir.clone(), args.cache_dir.clone());
    Ok(Store::open(sandlot_image::Settings { cache_dir, data_dir, agent: AGENT })?.with_rules(args.images()))
}

/// Returns once a create would succeed.
async fn open_node(args: &Args) -> Result<(HostNode, Arc<Gateway>)> {
    let (data_dir, cache_dir) = (args.data_dir.clone(), args.cache_dir.clone());
    let progress = Progress::new(|line| say(line));
    let pins = Arc::new(Pins::open(data_dir.join("pins"))?);
    let (backend, backend_reason) = choose(&args.backend(), &cache_dir, &pins, AGENT, &progress).await?;
    let gateway = Gateway::open(args.network(), &data_dir, &cache_dir).await?;
    let images = Arc::new(open_images(args)?);
    let image = images.default_image(progress).await.context("preparing the default image")?;
    let settings = args.node();
    let parts =
        Parts { settings, data_dir, backend, backend_reason, gateway: gateway.clone(), images, pins, agent: AGENT };
    let node = HostNode::open(parts).await?;
    if let Err(error) = node.keep_ready(&image.id, args.control().default_resources(node.info().cpus)?).await {
        node.shut_down().await;
        return Err(error).context("booting the default image (`sudo sandlot doctor` checks this host)");
    }
    Ok((node, gateway))
}

async fn announce(args: &Args, server: &Server, control: &Control, gateway: &Gateway) {
    let urls = server.urls();
    let NodeInfo { backend, backend_reason: reason, .. } = control.sandboxes.host();
    let scheme = if args.server().is_ok_and(|settings| settings.tls.is_some()) { "https" } else { "http" };
    let mut lines = vec![format!("\nSandlot is ready, listening on {scheme}://{}\n", server.local_addr())];
    lines.push(format!("  Backend    {backend} ({reason})"));
    if !gateway.mirrors().is_empty() {
        let mirrors: Vec<_> = gateway.mirrors().iter().map(ToString::to_string).collect();
        lines.push(format!(
            "  Mirrors    {} (private, but open to sandboxes; --mirrors=false closes them)",
            mirrors.join(" ")
        ));
    }
    // Keys are never logged, and a service's output is its log.
    let key = control.accounts.take_new_admin_key().filter(|_| !process::writes_to_the_journal());
    lines.push(match &key {
        Some(key) => format!("  Admin key  {key} (shown only this once)"),
        None => "  Admin key  not shown; for a new one: sudo sandlot account recover".to_owned(),
    });
    let link = match &key {
        Some(key) => dashboard::sign_in_link(control, key, urls.public()).await.ok(),
        None => None,
    };
    let dashboard = link.map_or_else(|| urls.public().to_owned(), |link| format!("{link} (signs in once)"));
    lines.push(format!("  Dashboard  {dashboard}"));
    lines.push(format!(
        "\nConnect Claude Code:\n  claude mcp add --transport http sandlot {}/v1/mcp --header \"Authorization: Bearer {}\"\n",
        urls.public(),
        key.as_deref().unwrap_or("$SANDLOT_API_KEY"),
    ));
    lines.extend(server.notices());
    say(lines.join("\n"));
}

/// For the operator. A closed terminal must not stop the server.
fn say(text: impl AsRef<str>) {
    let _ = std::io::stdout().write_all(format!("{}\n", text.as_ref()).as_bytes());
}
