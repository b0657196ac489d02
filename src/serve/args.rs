//! The flags of `sandlot serve`, and the settings of each part that they make.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use humantime::Duration;
use sandlot_api::sandboxes::Size;
use sandlot_control::OnShutdown;
use sandlot_environments::{PortRange, PortSettings, TrustedProxy};
use sandlot_image::{Limits, ListedRegistry, Mirror, Registries, Rules};
use sandlot_node::backend::choose::{self, Choice};
use sandlot_node::network::{self, Rule};
use sandlot_server::Tls;

use super::cluster;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/sandlot";
pub const DEFAULT_CACHE_DIR: &str = "/var/cache/sandlot";

/// Every flag is also a `SANDLOT_*` variable and a key of the config file.
#[derive(clap::Args)]
#[command(mut_args = with_variable)]
pub struct Args {
    /// A TOML file whose keys are these flags' names; flags and variables win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The one address for REST, MCP, previews and the dashboard
    #[arg(long, value_name = "IP:PORT", default_value_t = sandlot_server::Settings::default().listen)]
    pub(super) listen: SocketAddr,
    /// The database, sandboxes and snapshots; one server each
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,
    /// Keep records in PostgreSQL, not in SQLite: postgres://USER@HOST/DATABASE
    #[arg(long, value_name = "URL", hide_env_values = true)]
    pub(super) database_url: Option<String>,
    /// Downloads and built-in images; servers can share it
    #[arg(long, value_name = "DIR", default_value = DEFAULT_CACHE_DIR)]
    pub cache_dir: PathBuf,
    /// What SIGINT and SIGTERM do to sandboxes: pause, keep or destroy
    #[arg(long, value_name = "WHAT", default_value_t)]
    pub on_shutdown: OnShutdown,
    /// How long an ended sandbox's record and the audit trail stay readable
    #[arg(long, value_name = "TIME", default_value = "30d")]
    retention: Duration,
    /// How long a sandbox that its owner paused is kept
    #[arg(long, value_name = "TIME", default_value = "30d")]
    keep_paused: Duration,
    /// The most that unused images for sets of MCP servers may take of the cache
    #[arg(long, value_name = "MIB", default_value_t = sandlot_environments::DEFAULT_IMAGE_CACHE_MIB)]
    local_image_cache_mib: u64,
    /// A directory of extra MCP servers and benchmarks for local sandboxes
    #[arg(long, value_name = "DIR")]
    catalogue_dir: Option<PathBuf>,
    /// Which log lines to write, as in RUST_LOG
    #[arg(long, value_name = "FILTER", default_value = "info")]
    pub log: String,
    /// Write the log as one JSON object a line
    #[arg(long)]
    pub log_json: bool,

    /// auto, firecracker, qemu or gvisor
    #[arg(long, default_value_t, help_heading = "Backend")]
    backend: Choice,
    /// Without KVM, emulate a VM rather than use gVisor
    #[arg(long, help_heading = "Backend")]
    require_vm: bool,
    /// A directory with firecracker and jailer, instead of PATH or a download
    #[arg(long, value_name = "DIR", help_heading = "Backend")]
    firecracker_dir: Option<PathBuf>,
    /// gVisor's runsc, instead of the pinned release or PATH
    #[arg(long, value_name = "FILE", help_heading = "Backend")]
    runsc: Option<PathBuf>,
    /// Fetch a runtime's pinned release when it is needed, and the dashboard's terminal
    #[arg(long, default_value_t = choose::Settings::default().downloads, help_heading = "Backend")]
    downloads: bool,
    /// CPU time that a trial boot may take before KVM counts as broken
    #[arg(long, value_name = "TIME", default_value_t = choose::Settings::default().kvm_probe_time.into(), help_heading = "Backend")]
    kvm_probe_time: Duration,

    /// Ready sandboxes of the default image and size, to which bursts add more; 0 turns the pool off
    #[arg(long, value_name = "N", default_value_t = node().pool, help_heading = "Capacity")]
    pool: usize,
    /// Sandboxes that may run at once
    #[arg(long, value_name = "N", default_value_t = node().max_sandboxes, help_heading = "Capacity")]
    max_sandboxes: usize,
    /// How long a create waits for room on a full host
    #[arg(long, value_name = "TIME", default_value_t = sandlot_control::Settings::default().sandboxes.queue_time.into(), help_heading = "Capacity")]
    queue_time: Duration,
    /// Start no sandbox while the host has less memory available
    #[arg(long, value_name = "MIB", default_value_t = node().reserve_memory_mib, help_heading = "Capacity")]
    reserve_memory_mib: u64,
    /// Free data disk that is kept for the database and for pausing; below it, nothing starts and writers wait
    #[arg(long, value_name = "MIB", default_value_t = node().reserve_disk_mib, help_heading = "Capacity")]
    reserve_disk_mib: u64,
    /// End a sandbox whose guest has not answered for this long
    #[arg(long, value_name = "TIME", default_value_t = node().unresponsive_after.into(), help_heading = "Capacity")]
    unresponsive_after: Duration,
    /// Replace small, medium and large; the first is the default
    #[arg(long, value_name = "NAME:CPUS:MEMORY_MIB:DISK_GIB:USD_PER_HOUR", value_parser = size, value_delimiter = ',', help_heading = "Capacity")]
    sizes: Vec<Size>,

    /// Let pulls use a private or plain-HTTP registry: [http://]HOST[:PORT]
    #[arg(long, value_name = "REGISTRY", value_delimiter = ',', help_heading = "Images")]
    allow_registry: Vec<ListedRegistry>,
    /// Pull from a mirror in place of a registry
    #[arg(long, value_name = "REGISTRY=URL", value_delimiter = ',', help_heading = "Images")]
    registry_mirror: Vec<Mirror>,
    /// Pull only from allowed and mirrored registries
    #[arg(long, help_heading = "Images")]
    listed_registries_only: bool,
    /// The most that one image may hold, unpacked
    #[arg(long, value_name = "MIB", default_value_t = Limits::default().bytes >> 20, help_heading = "Images")]
    max_image_mib: u64,
    /// The most files in one image
    #[arg(long, value_name = "N", default_value_t = Limits::default().files, help_heading = "Images")]
    max_image_files: usize,

    /// Let sandboxes reach a private NAME:PORT, address or CIDR
    #[arg(long, value_name = "RULE", value_delimiter = ' ', help_heading = "Outbound")]
    allow_private: Vec<Rule>,
    /// Find the host's package mirrors and let sandboxes reach them
    #[arg(long, default_value_t = network::Settings::default().mirrors, help_heading = "Outbound")]
    mirrors: bool,
    /// Resolve sandboxes' names here, not as the host does
    #[arg(long, value_name = "IP:PORT", help_heading = "Outbound")]
    dns_server: Option<SocketAddr>,
    /// Connections that one sandbox may hold
    #[arg(long, value_name = "N", default_value_t = network::Settings::default().max_connections, help_heading = "Outbound")]
    max_connections: u32,
    /// Traffic of one sandbox, each way; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = network::Settings::default().bandwidth_mbit, help_heading = "Outbound")]
    bandwidth_mbit: u32,

    /// Where clients reach this server, if not at the listen address
    #[arg(long, value_name = "URL", help_heading = "Inbound")]
    public_url: Option<String>,
    /// Each preview is one name directly below this domain
    #[arg(long, value_name = "DOMAIN", default_value_t = sandlot_server::Settings::default().preview_domain, help_heading = "Inbound")]
    preview_domain: String,
    /// A wildcard certificate for the preview domain, in PEM; reloaded when it changes
    #[arg(long, value_name = "FILE", help_heading = "Inbound")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Inbound")]
    tls_key: Option<PathBuf>,
    /// Serve HTTPS with a certificate authority of this server's own
    #[arg(long, help_heading = "Inbound")]
    tls_local: bool,
    /// Ports at which a harness on another machine reaches its local sandbox's mail and APIs, or none
    #[arg(long, value_name = "FIRST-LAST", default_value = sandlot_environments::DEFAULT_PORTS, help_heading = "Inbound")]
    local_ports: PortRange,
    /// A proxy whose X-Forwarded-For says whom those ports are for; repeatable
    #[arg(long, value_name = "IP|CIDR", value_delimiter = ',', help_heading = "Inbound")]
    trusted_proxy: Vec<TrustedProxy>,

    #[command(flatten)]
    pub(super) cluster: cluster::Args,
}

/// A switch also takes a value (`--mirrors=false`), since that is all a variable or a key can give.
fn with_variable(flag: clap::Arg) -> clap::Arg {
    let variable = format!("SANDLOT_{}", flag.get_id().as_str().to_uppercase());
    let flag = flag.env(variable);
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    let flag = if flag.get_default_values().is_empty() { flag.default_value("false") } else { flag };
    flag.action(ArgAction::Set)
        .num_args(0..=1)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(BoolishValueParser::new())
}

fn node() -> sandlot_node::Settings {
    sandlot_node::Settings::default()
}

fn size(text: &str) -> Result<Size> {
    let [name, cpus, memory_mib, disk_gib, price] = text.trim().split(':').collect::<Vec<_>>()[..] else {
        bail!("a size has five parts, as in tiny:1:512:2:0.02");
    };
    Ok(Size {
        name: name.to_owned(),
        cpus: cpus.parse().context("the CPUs must be a whole number")?,
        memory_mib: memory_mib.parse().context("the memory must be a whole number of MiB")?,
        disk_gib: disk_gib.parse().context("the disk must be a whole number of GiB")?,
        usd_per_hour: price.parse().context("the price must be a number")?,
    })
}

impl Args {
    /// With the config file's values beneath those of the command line and the environment.
    pub fn resolve(self) -> Result<Self> {
        match &self.config {
            // `doctor` takes these flags too, and one of its own.
            Some(path) => super::config::merge(path, std::env::args_os().skip(2).filter(|word| word != "--json")),
            None => Ok(self),
        }
    }

    pub fn backend(&self) -> choose::Settings {
        choose::Settings {
            backend: self.backend,
            require_vm: self.require_vm,
            firecracker_dir: self.firecracker_dir.clone(),
            runsc: self.runsc.clone(),
            downloads: self.downloads,
            kvm_probe_time: self.kvm_probe_time.into(),
        }
    }

    pub(super) fn node(&self) -> sandlot_node::Settings {
        sandlot_node::Settings {
            pool: self.pool,
            max_sandboxes: self.max_sandboxes,
            reserve_memory_mib: self.reserve_memory_mib,
            reserve_disk_mib: self.reserve_disk_mib,
            unresponsive_after: self.unresponsive_after.into(),
        }
    }

    pub(super) fn images(&self) -> Rules {
        let (listed, mirrors) = (self.allow_registry.clone(), self.registry_mirror.clone());
        Rules {
            registries: Registries { listed, mirrors, listed_only: self.listed_registries_only },
            limits: Limits { bytes: self.max_image_mib.saturating_mul(1 << 20), files: self.max_image_files },
        }
    }

    pub(super) fn network(&self) -> network::Settings {
        network::Settings {
            allow_private: self.allow_private.clone(),
            mirrors: self.mirrors,
            dns_server: self.dns_server,
            max_connections: self.max_connections,
            bandwidth_mbit: self.bandwidth_mbit,
        }
    }

    pub(super) fn control(&self) -> sandlot_control::Settings {
        let mut settings = sandlot_control::Settings::default();
        (settings.database.data_dir, settings.database.database_url) =
            (self.data_dir.clone(), self.database_url.clone());
        // No flag: any user of the host can read a command line.
        settings.admin_key = std::env::var("SANDLOT_ADMIN_KEY").ok();
        let sandboxes = &mut settings.sandboxes;
        if !self.sizes.is_empty() {
            sandboxes.sizes = self.sizes.clone();
        }
        sandboxes.retention = self.retention.into();
        sandboxes.keep_paused = self.keep_paused.into();
        sandboxes.queue_time = self.queue_time.into();
        settings.local_ports = self.ports().range;
        settings
    }

    /// A server that only loopback can call needs no range, so its guests are refused none.
    fn ports(&self) -> PortSettings {
        let (listen, trusted_proxies) = (self.listen.ip(), self.trusted_proxy.clone());
        let is_reachable = !listen.to_canonical().is_loopback() || !trusted_proxies.is_empty();
        PortSettings { listen, range: self.local_ports.0.clone().filter(|_| is_reachable), trusted_proxies }
    }

    pub(super) fn environments(&self) -> sandlot_environments::Settings {
        sandlot_environments::Settings {
            data_dir: self.data_dir.clone(),
            catalogue_dir: self.catalogue_dir.clone(),
            image_cache_mib: self.local_image_cache_mib,
            ports: self.ports(),
        }
    }

    pub(super) fn server(&self) -> Result<sandlot_server::Settings> {
        if self.cluster.role != cluster::Role::All {
            ensure!(
                self.public_url.is_some(),
                "--role {} needs --public-url: where clients reach the cluster",
                self.cluster.role
            );
            ensure!(
                !self.tls_local,
                "--tls-local is for one machine: give the replicas --tls-cert and --tls-key, or end TLS at an ingress"
            );
        }
        let tls = match (self.tls_cert.clone(), self.tls_key.clone(), self.tls_local) {
            (None, None, false) => None,
            // Its link has certificates of its own.
            _ if self.cluster.role == cluster::Role::Node => None,
            (None, None, true) => Some(Tls::Local { dir: self.data_dir.join("tls") }),
            (Some(cert), Some(key), false) => Some(Tls::Files { cert, key }),
            (_, _, true) => bail!("--tls-local makes its own certificate; leave out --tls-cert and --tls-key"),
            _ => bail!("--tls-cert and --tls-key go together"),
        };
        let (public_url, preview_domain) = (self.public_url.clone(), self.preview_domain.clone());
        let xterm_dir = super::dashboard::xterm_dir(&self.cache_dir);
        Ok(sandlot_server::Settings { listen: self.listen, public_url, preview_domain, tls, xterm_dir })
    }
}
