//! `sandlot env`: the servers and benchmarks of local sandboxes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use sandlot_api::ErrorBody;
use sandlot_api::client::{Body, Client, Method};
use sandlot_api::local::{BenchmarkData, Catalogue, PrepareServers, ServerOrigin};
use serde_json::Value;
use tokio_util::io::ReaderStream;

use super::output::{self, Format};
use super::settings;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the MCP servers and the benchmarks
    #[command(visible_alias = "list")]
    Ls {
        #[command(flatten)]
        format: Format,
    },
    /// Build a benchmark or a set of servers now, so that no acquire waits for it (admin)
    Prepare {
        /// The servers, as an acquire will name them; by default, all that the benchmark's client asks for
        #[arg(value_delimiter = ',')]
        servers: Vec<String>,
        /// Build that benchmark's variants and data
        #[arg(long)]
        benchmark: Option<String>,
    },
    /// Give a benchmark its data from a directory, in place of fetching it (admin)
    Import {
        /// As `ls` names it
        benchmark: String,
        /// Becomes /data, as it is
        directory: PathBuf,
    },
    /// Forget the data that was imported for a benchmark (admin)
    Forget {
        /// As `ls` names it
        benchmark: String,
    },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = settings::connect()?;
    match args.command {
        Command::Ls { format } => format.print(&client.get(&["v1", "catalogue"]).await?, print_catalogue),
        Command::Prepare { servers, benchmark } => {
            let server_names = Some(servers).filter(|names| !names.is_empty());
            prepare(&client, &PrepareServers { server_names, benchmark }).await
        }
        Command::Import { benchmark, directory } => import(&client, &benchmark, directory).await,
        Command::Forget { benchmark } => Ok(client.delete::<Catalogue>(&data_route(&benchmark)).await.map(drop)?),
    }
}

fn data_route(benchmark: &str) -> [&str; 5] {
    ["v1", "catalogue", "benchmarks", benchmark, "data"]
}

fn print_catalogue(catalogue: &Catalogue) -> io::Result<()> {
    let pin = |origin: &ServerOrigin| {
        format!("{} {}{}", origin.package, origin.version, if origin.stand_in { " (stand-in)" } else { "" })
    };
    let servers = catalogue.servers.iter().map(|server| {
        let description = server.unavailable.as_ref().map(|reason| format!("Not available: {reason}"));
        let package = server.origin.as_ref().map_or("-".into(), pin);
        [server.name.clone(), package, description.unwrap_or_else(|| server.description.clone())]
    });
    output::table(["SERVER", "PACKAGE", "DESCRIPTION"], servers)?;
    output::line("")?;
    let benchmarks = catalogue.benchmarks.iter().map(|benchmark| {
        let data = match benchmark.data {
            BenchmarkData::Empty => "empty",
            BenchmarkData::Fetched => "fetched on first use",
            BenchmarkData::Imported => "imported",
        };
        let changed = benchmark.servers.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        [benchmark.name.clone(), data.into(), if changed.is_empty() { "-".into() } else { changed }]
    });
    output::table(["BENCHMARK", "DATA", "CHANGES"], benchmarks)
}

async fn prepare(client: &Client, request: &PrepareServers) -> anyhow::Result<()> {
    let mut events = client.events(client.request(Method::POST, &["v1", "catalogue", "prepare"]).json(request)).await?;
    while let Some(event) = events.next().await? {
        match event.name.as_str() {
            "log" => output::remark(output::printable(event.json::<Value>()?["data"].as_str().unwrap_or_default())),
            "done" => return Ok(output::line("Ready to acquire")?),
            "error" => bail!(event.json::<ErrorBody>()?.error.message),
            _ => {}
        }
    }
    bail!("the connection to the server was lost; unless the server stopped, the build goes on")
}

async fn import(client: &Client, benchmark: &str, directory: PathBuf) -> anyhow::Result<()> {
    // Before the work of packing, and because a refusal may not get past an upload in progress.
    let catalogue: Catalogue = client.get(&["v1", "catalogue"]).await?;
    let known: Vec<&str> = catalogue.benchmarks.iter().map(|benchmark| benchmark.name.as_str()).collect();
    ensure!(known.contains(&benchmark), "there is no benchmark {benchmark:?}; there are {}", known.join(", "));

    let spinner = output::spinner(format!("Importing {}", directory.display()));
    let archive = tokio::task::spawn_blocking(move || pack(&directory)).await??;
    let body = Body::wrap_stream(ReaderStream::new(tokio::fs::File::from_std(archive)));
    let imported = client.json::<Catalogue>(client.request(Method::PUT, &data_route(benchmark)).body(body)).await;
    spinner.finish_and_clear();
    imported?;
    Ok(output::line(format_args!("Imported the data of {benchmark}"))?)
}

/// The same files give the same bytes, so importing them again rebuilds nothing.
fn pack(root: &Path) -> anyhow::Result<File> {
    let mut archive = tar::Builder::new(GzEncoder::new(BufWriter::new(tempfile::tempfile()?), Compression::fast()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    let mut directories = vec![PathBuf::new()];
    while let Some(directory) = directories.pop() {
        let cannot_read = |path: &Path| format!("cannot read {}", root.join(path).display());
        let entries = fs::read_dir(root.join(&directory)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.with_context(|| cannot_read(&directory))?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = directory.join(entry.file_name());
            archive.append_path_with_name(entry.path(), &name).with_context(|| cannot_read(&name))?;
            if entry.file_type()?.is_dir() {
                directories.push(name);
            }
        }
    }
    let mut file = archive.into_inner()?.finish()?.into_inner()?;
    file.rewind()?;
    Ok(file)
}
