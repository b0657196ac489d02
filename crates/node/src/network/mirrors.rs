//! Finding the host's package mirrors, which companies often keep on private addresses.
//!
//! pip and npm each download one fixed package with the host's own settings, through a proxy on
//! loopback that notes where they connect; no code of a package runs. apt just lists its sources.
//! The names with private addresses are kept in the cache. Nothing is ever learned from a guest.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use url::Url;

use super::address::{AddressClass, classify};
use super::resolver::Resolver;
use super::rule::{Name, Rule};
use super::upstream::{Destination, Upstream, copy, read_head};
use crate::{Context, Result};

const FILE_NAME: &str = "mirrors.v1.json";
const PROBE_DEADLINE: Duration = Duration::from_secs(60);
/// How long a probe that failed is believed, so that a host with no network still starts quickly.
const RETRY_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// The last part of the paths of a distribution's own archives, as against a vendor's or a company's.
const DISTRIBUTION_ARCHIVES: [&str; 4] = ["debian", "debian-security", "ubuntu", "ubuntu-ports"];

#[derive(Serialize, Deserialize)]
struct Findings {
    /// The clients that were installed.
    clients: Vec<String>,
    failed_at: Option<Timestamp>,
    mirrors: Vec<Rule>,
}

pub async fn find(cache_dir: &Path, resolver: &Resolver, upstream: &Upstream) -> Result<Vec<Rule>> {
    let path = cache_dir.join(FILE_NAME);
    let clients: Vec<_> =
        ["apt-get", "pip3", "npm"].into_iter().filter(|name| is_installed(name)).map(String::from).collect();
    let known = tokio::fs::read(&path).await.ok().and_then(|bytes| serde_json::from_slice::<Findings>(&bytes).ok());
    if let Some(known) = &known
        && clients.iter().all(|client| known.clients.contains(client))
        && known.failed_at.is_none_or(|at| Timestamp::now().duration_since(at) < RETRY_AFTER)
    {
        return Ok(known.mirrors.clone());
    }

    tracing::info!("looking for this host's package mirrors");
    // A client that fails this time must not cost the mirrors that it showed before.
    let seen = Mutex::new(known.iter().flat_map(|known| &known.mirrors).map(Rule::to_string).collect());
    let probe = Probe { resolver, upstream, password: format!("{:032x}", rand::random::<u128>()), seen };
    let findings = probe.run(clients).await.context("looking for the host's package mirrors")?;
    let keep = || {
        std::fs::create_dir_all(cache_dir)?;
        let mut file = tempfile::NamedTempFile::new_in(cache_dir)?;
        file.write_all(&serde_json::to_vec_pretty(&findings)?)?;
        io::Result::Ok(file.persist(&path).map(drop)?)
    };
    keep().context(format!("writing {}", path.display()))?;
    Ok(findings.mirrors)
}

fn is_installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(program).is_file())
}

struct Probe<'a> {
    resolver: &'a Resolver,
    upstream: &'a Upstream,
    /// Keeps the host's other users from adding names.
    password: String,
    seen: Mutex<BTreeSet<String>>,
}

impl Probe<'_> {
    async fn run(&self, clients: Vec<String>) -> io::Result<Findings> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let proxy = format!("http://probe:{}@{}", self.password, listener.local_addr()?);
        let scratch = tempfile::tempdir()?;
        let mut asking =
            std::pin::pin!(join_all(clients.iter().map(|client| self.ask(client, &proxy, scratch.path()))));
        let mut connections = FuturesUnordered::new();
        let outcomes = loop {
            tokio::select! {
                outcomes = &mut asking => break outcomes,
                accepted = listener.accept() => connections.push(self.pass_on(accepted?.0)),
                // The client reports a connection that failed.
                Some(_) = connections.next() => {}
            }
        };
        let mut failed_at = None;
        for (client, error) in
            clients.iter().zip(outcomes).filter_map(|(client, outcome)| Some((client, outcome.err()?)))
        {
            tracing::warn!(client, %error, "a package client could not show its mirror; --allow-private names one");
            failed_at = Some(Timestamp::now());
        }
        let mirrors = self.seen.lock().iter().filter_map(|mirror| mirror.parse().ok()).collect();
        Ok(Findings { clients: clients.clone(), failed_at, mirrors })
    }

    async fn ask(&self, client: &str, proxy: &str, scratch: &Path) -> io::Result<()> {
        let mut command = Command::new(client);
        command
            .current_dir(scratch)
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .env_remove("NO_PROXY")
            .env_remove("no_proxy");
        for variable in ["http_proxy", "https_proxy", "PIP_PROXY", "npm_config_proxy", "npm_config_https_proxy"] {
            command.env(variable, proxy);
        }
        match client {
            "pip3" => command
                .args(["download", "six", "--no-deps", "--only-binary=:all:", "--no-cache-dir", "--retries=0"])
                .args(["--disable-pip-version-check", "--no-input"])
                .env_remove("PIP_FIND_LINKS"),
            "npm" => command
                .args(["pack", "is-number@7.0.0", "--ignore-scripts", "--cache=cache", "--fetch-retries=0"])
                .arg("--no-update-notifier"),
            _ => command.args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]),
        };
        let output = tokio::time::timeout(PROBE_DEADLINE, command.output()).await??;
        if !output.status.success() {
            return Err(io::Error::other(output.status.to_string()));
        }
        if client == "apt-get" {
            for archive in distribution_archives(&String::from_utf8_lossy(&output.stdout)) {
                self.note(&archive).await;
            }
        }
        Ok(())
    }

    async fn pass_on(&self, client: TcpStream) -> io::Result<()> {
        let mut client = BufReader::new(client);
        let head = read_head(&mut client).await?;
        if !head.contains(&STANDARD.encode(format!("probe:{}", self.password))) {
            return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
        }
        let target = head.split_whitespace().nth(1).unwrap_or_default();
        let is_tunnel = head.starts_with("CONNECT ");
        let url = if is_tunnel { Url::parse(&format!("https://{target}")) } else { Url::parse(target) };
        let destination = self.note(&url.map_err(io::Error::other)?).await.ok_or(io::ErrorKind::InvalidInput)?;
        let mut server = self.upstream.dial(&destination).await?.stream;
        if is_tunnel {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        } else {
            // A client may send its next request, for another host, down the same connection.
            let is_kept = |line: &&str| {
                let line = line.to_ascii_lowercase();
                !(line.is_empty() || line.starts_with("proxy-") || line.starts_with("connection:"))
            };
            let lines: Vec<_> = head.lines().filter(is_kept).chain(["Connection: close\r\n\r\n"]).collect();
            server.write_all(lines.join("\r\n").as_bytes()).await?;
        }
        copy(client, server).await
    }

    /// Resolves the URL's host, and keeps it if sandboxes could not reach it otherwise.
    async fn note(&self, url: &Url) -> Option<Destination> {
        let (host, port) = (url.host_str()?, url.port_or_known_default()?);
        let name = host.parse::<Name>().ok();
        let addresses = match &name {
            Some(name) => self.resolver.addresses(name, ()).await.unwrap_or_default(),
            None => vec![host.trim_matches(['[', ']']).parse().ok()?],
        };
        if name.is_some()
            && addresses.iter().any(|address| matches!(classify(*address), AddressClass::Private | AddressClass::Host))
        {
            self.seen.lock().insert(format!("{host}:{port}"));
        }
        Some(Destination { name, addresses, port })
    }
}

fn distribution_archives(sources: &str) -> BTreeSet<Url> {
    let is_archive = |url: &Url| {
        url.path().trim_end_matches('/').rsplit('/').next().is_some_and(|last| DISTRIBUTION_ARCHIVES.contains(&last))
    };
    sources.lines().filter_map(|line| Url::parse(line).ok()).filter(is_archive).collect()
}
