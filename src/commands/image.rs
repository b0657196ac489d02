//! `sandlot image`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Read, Seek};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use indicatif::HumanBytes;
use sandlot_api::client::{Body, Client, ClientError, Method, RequestBuilder, StatusCode};
use sandlot_api::images::{
    BuildImage, CommitSandbox, Image, ImageLog, ImportImage, PruneImages, Pruned, PullImage, Registry, RegistryLogin,
    StartCommand, TagImage,
};
use sandlot_api::{Deleted, ErrorBody, List};
use sandlot_build_context::PACKED_DOCKERFILE;
use serde::de::DeserializeOwned;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use super::copy::download;
use super::output::{Format, line, optional, printable, relative, remark, table, transfer, waiting};
use super::settings::connect;

const UPLOAD_CHUNK_BYTES: usize = 1 << 20;
const MAX_PASSWORD_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List images
    #[command(alias = "list")]
    Ls,
    /// Pull an image from a registry, or update one whose tag has moved
    Pull {
        /// A reference, as in python:3.13-slim
        name: String,
    },
    /// Import a `docker save` or OCI archive
    #[command(alias = "load")]
    Import {
        /// The archive, or - for standard input
        archive: PathBuf,
        /// A name in place of the archive's tag
        #[arg(short = 't', long = "tag", value_name = "NAME")]
        name: Option<String>,
    },
    /// Build an image from a Dockerfile, inside a sandbox
    Build(Build),
    /// Keep a sandbox's disk as an image, which starts at any size
    Commit {
        /// The sandbox
        sandbox: String,
        /// The image's name
        name: String,
    },
    /// Give an image another name
    Tag {
        /// The image
        from: String,
        /// The new name
        to: String,
    },
    /// Write an image as an OCI archive, which `docker load` takes too
    Save {
        /// The image
        name: String,
        /// A file in place of standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Have a command already running in each new sandbox of an image
    Start(Start),
    /// Remove images that no sandbox or snapshot needs
    Rm {
        /// The images
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Remove unused pulled images and the build cache
    Prune {
        /// Unused built and imported images too
        #[arg(short, long)]
        all: bool,
    },
    /// Build the default image again, with Debian's updates (as root, on the server's host)
    #[cfg(server)]
    Update {
        /// The server's cache directory
        #[arg(long, value_name = "DIR", env = "SANDLOT_CACHE_DIR", default_value = crate::serve::DEFAULT_CACHE_DIR)]
        cache_dir: PathBuf,
    },
    /// Save credentials for a registry; the password is read from standard input
    Login {
        /// HOST or HOST:PORT
        registry: String,
        /// The name to sign in with
        #[arg(short, long)]
        username: String,
    },
    /// Forget the credentials for a registry
    Logout {
        /// HOST or HOST:PORT
        registry: String,
    },
    /// List the registries that have credentials
    Registries,
}

#[derive(clap::Args)]
struct Build {
    /// The directory that COPY reads from
    dir: PathBuf,
    /// The image's name
    #[arg(short = 't', long = "tag", value_name = "NAME")]
    name: String,
    /// The Dockerfile, if not DIR/Dockerfile
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// A value for an ARG; without one, this shell's variable
    #[arg(long, value_name = "NAME[=VALUE]")]
    build_arg: Vec<String>,
    /// A file or a variable for RUN --mount=type=secret; with neither, the variable named ID
    #[arg(long, value_name = "id=ID[,src=FILE|,env=NAME]")]
    secret: Vec<String>,
    /// The stage to build
    #[arg(long)]
    target: Option<String>,
    /// The size of the sandboxes that run the steps
    #[arg(long)]
    size: Option<String>,
    /// Run every step again
    #[arg(long)]
    no_cache: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
struct Start {
    /// The image
    name: String,
    /// A shell command
    #[arg(short, long, group = "what")]
    command: Option<String>,
    /// A program and its arguments
    #[arg(last = true, group = "what")]
    argv: Option<Vec<String>>,
    /// The image's own ENTRYPOINT and CMD
    #[arg(long, group = "what")]
    entrypoint: bool,
    /// Start nothing any more
    #[arg(long, group = "what")]
    clear: bool,
    /// A shell command that succeeds once it is ready
    #[arg(long, value_name = "COMMAND")]
    ready: Option<String>,
    /// A port that listens once it is ready
    #[arg(long, value_name = "PORT")]
    ready_port: Option<u16>,
    /// Whom it runs as, if not the image's user
    #[arg(short, long)]
    user: Option<String>,
    /// A variable for the command and the check
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// How long it may take to be ready [default: 60s]
    #[arg(long, value_name = "TIME")]
    timeout: Option<humantime::Duration>,
}

pub async fn run(Args { command, format }: Args) -> Result<()> {
    let client = connect()?;
    let name_of = |image: &Image| line(&image.name);
    match command {
        Command::Ls => format.print(&client.get::<List<Image>>(&["v1", "images"]).await?, print_images),
        Command::Pull { name } => format.print(&pull(&client, name, false).await?, name_of),
        Command::Import { archive, name } => {
            format.print(&import(&client, archive, name).await?, |all| all.data.iter().try_for_each(name_of))
        }
        Command::Build(options) => format.print(&build(&client, options).await?, name_of),
        Command::Commit { sandbox, name } => {
            let sandbox = super::names::sandbox(&client, &sandbox.into()).await?;
            let request = client.request(Method::POST, &["v1", "sandboxes", sandbox.as_str(), "image"]);
            format.print(&follow(&client, request.json(&CommitSandbox { name, stream: true })).await?, name_of)
        }
        Command::Tag { from, to } => {
            format.print(&client.post(&["v1", "images", &from, "tag"], &TagImage { name: to }).await?, name_of)
        }
        Command::Save { name, output } => save(&client, &name, output).await,
        Command::Start(options) => format.print(&start(&client, options).await?, name_of),
        Command::Rm { names } => {
            for name in names {
                format.print(&client.delete::<Deleted>(&["v1", "images", &name]).await?, |gone| line(&gone.id))?;
            }
            Ok(())
        }
        Command::Prune { all } => {
            let pruned: Pruned = client.post(&["v1", "images", "prune"], &PruneImages { all }).await?;
            remark(format_args!("Freed {}", HumanBytes(pruned.freed_bytes)));
            format.print(&pruned, |pruned| pruned.names.iter().try_for_each(line))
        }
        #[cfg(server)]
        Command::Update { cache_dir } => update_default(cache_dir).await,
        Command::Login { registry, username } => {
            let login = RegistryLogin { username, password: read_password()? };
            let saved: Registry = client.put(&["v1", "registries", &registry], &login).await?;
            format.print(&saved, |saved| line(&saved.name))
        }
        Command::Logout { registry } => {
            format.print(&client.delete::<Deleted>(&["v1", "registries", &registry]).await?, |gone| line(&gone.id))
        }
        Command::Registries => format.print(&client.get::<List<Registry>>(&["v1", "registries"]).await?, |all| {
            table(["REGISTRY", "USERNAME"], all.data.iter().map(|it| [it.name.clone(), it.username.clone()]))
        }),
    }
}

/// Shows the pull's progress. With `if_missing`, an image that the account has costs one quick call.
pub async fn pull(client: &Client, name: String, if_missing: bool) -> Result<Image> {
    let request = client.request(Method::POST, &["v1", "images", "pull"]);
    follow(client, request.json(&PullImage { name, if_missing, stream: true })).await
}

async fn import(client: &Client, archive: PathBuf, name: Option<String>) -> Result<List<Image>> {
    let body = if archive.as_os_str() == "-" {
        upload(tokio::io::stdin(), None)
    } else {
        let file = tokio::fs::File::open(&archive).await.with_context(|| format!("opening {}", archive.display()))?;
        let metadata = file.metadata().await?;
        if metadata.is_dir() {
            bail!("{} is a directory; pack it with `tar -C DIR -c . | sandlot image import -`", archive.display());
        }
        upload(file, metadata.is_file().then_some(metadata.len()))
    };
    let request = client.request(Method::POST, &["v1", "images", "import"]);
    follow(client, request.query(&ImportImage { name, stream: true }).body(body)).await
}

async fn build(client: &Client, options: Build) -> Result<Image> {
    let Build { dir, name, file, build_arg, secret, target, size, no_cache } = options;
    let secrets = secret.iter().map(|flag| read_secret(flag).context("--secret")).collect::<Result<_>>()?;
    let (args, has_secrets) =
        (Some(serde_json::to_string(&variables(build_arg))?), (!secret.is_empty()).then_some(true));
    let pack = tokio::task::spawn_blocking(move || {
        // Whole before it is sent, so that a file that cannot be read never yields a shorter context.
        let mut context = tempfile::tempfile().context("making a temporary file")?;
        let dockerfile = file.unwrap_or_else(|| dir.join("Dockerfile"));
        sandlot_build_context::pack(&dir, &dockerfile, &secrets, BufWriter::new(&mut context))?;
        let bytes = context.stream_position()?;
        context.rewind()?;
        anyhow::Ok((context, bytes))
    });
    let (context, bytes) = waiting("Packing the context", pack).await??;
    let dockerfile = Some(PACKED_DOCKERFILE.to_owned());
    let query = BuildImage { name, dockerfile, target, args, size, no_cache, has_secrets, stream: true };
    let request = client.request(Method::POST, &["v1", "images", "build"]).query(&query);
    follow(client, request.body(upload(tokio::fs::File::from_std(context), Some(bytes)))).await
}

/// The id and the value that a `--secret` names.
fn read_secret(flag: &str) -> Result<(String, Vec<u8>)> {
    let (mut id, mut source, mut variable, mut is_variable) = (None, None, None, false);
    for field in flag.split(',') {
        match field.split_once('=') {
            Some(("id", value)) => id = Some(value),
            Some(("src" | "source", value)) => source = Some(value),
            Some(("env", value)) => variable = Some(value),
            Some(("type", kind @ ("env" | "file"))) => is_variable = kind == "env",
            // Not quoted, since it may be the secret itself.
            _ => bail!("write id=ID,src=FILE or id=ID,env=NAME"),
        }
    }
    let id = id.filter(|id| !matches!(*id, "" | "." | "..") && !id.contains('/'));
    let id = id.context("give it an id, with no / in it")?;
    let value = match (variable, source) {
        (None, Some(file)) if !is_variable => std::fs::read(file).with_context(|| format!("reading {file}"))?,
        _ => {
            let name = variable.or(source).unwrap_or(id);
            std::env::var_os(name).with_context(|| format!("the variable {name} is not set"))?.into_encoded_bytes()
        }
    };
    Ok((id.to_owned(), value))
}

/// A running server looks the default image up at each create, so it needs no restart.
#[cfg(server)]
async fn update_default(cache_dir: PathBuf) -> Result<()> {
    use sandlot_image::{Progress, Settings, Store};

    anyhow::ensure!(rustix::process::geteuid().is_root(), "building the default image needs root: run it with sudo");
    // Not the server's, whose unfinished images a store clears away as it opens.
    let data_dir = tempfile::tempdir().context("making a temporary directory")?;
    let store = Store::open(Settings { cache_dir, data_dir: data_dir.path().to_owned(), agent: crate::serve::AGENT })?;
    remark("Building the default image, which takes a few minutes.");
    let image = store.update_default_image(Progress::new(|text| remark(text))).await?;
    remark("New sandboxes start from it. Those that exist, and snapshots, keep the image that they have.");
    Ok(line(image.id)?)
}

async fn save(client: &Client, name: &str, output: Option<PathBuf>) -> Result<()> {
    if output.is_none() && io::stdout().is_terminal() {
        bail!("an archive is not for a terminal: redirect the output, or give -o FILE");
    }
    let response = client.send(client.request(Method::GET, &["v1", "images", name, "archive"])).await?;
    download::to_file(response, output.unwrap_or_else(|| "-".into())).await
}

async fn start(client: &Client, options: Start) -> Result<Image> {
    let Start { name, command, argv, entrypoint, clear, ready, ready_port, user, env, timeout } = options;
    let path = ["v1", "images", &name, "start"];
    if clear {
        return Ok(client.delete(&path).await?);
    }
    let timeout_seconds = timeout.map(|timeout| timeout.as_secs().try_into().unwrap_or(u32::MAX));
    let start =
        StartCommand { command, argv, entrypoint, ready, ready_port, user, env: variables(env), timeout_seconds };
    Ok(waiting("Waiting until it is ready", client.put(&path, &start)).await?)
}

/// As Docker reads them: a bare name takes its value from the environment, or is left out.
fn variables(words: Vec<String>) -> BTreeMap<String, String> {
    let pair = |word: String| match word.split_once('=') {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => std::env::var(&word).ok().map(|value| (word, value)),
    };
    words.into_iter().filter_map(pair).collect()
}

fn upload(source: impl AsyncRead + Send + 'static, bytes: Option<u64>) -> Body {
    let bar = transfer("Uploading", bytes);
    let chunks = ReaderStream::with_capacity(source, UPLOAD_CHUNK_BYTES);
    Body::wrap_stream(chunks.inspect_ok(move |chunk| bar.inc(chunk.len() as u64)))
}

/// Prints a job's log as it comes, and returns its result.
async fn follow<T: DeserializeOwned>(client: &Client, request: RequestBuilder) -> Result<T> {
    let shown =
        |text: &str| text.lines().map(|line| printable(&line.replace('\t', "    "))).collect::<Vec<_>>().join("\n");
    let mut events = client.events(request).await?;
    while let Some(event) = events.next().await? {
        match event.name.as_str() {
            "log" => remark(shown(&event.json::<ImageLog>()?.data)),
            "result" => return Ok(event.json()?),
            "error" => {
                let ErrorBody { error, request_id } = event.json()?;
                // Its other lines repeat the end of the log.
                let message = shown(error.message.lines().next().unwrap_or_default());
                let status = StatusCode::from_u16(error.kind.status())?;
                bail!(ClientError::Refused { status, kind: None, message, request_id: Some(request_id) })
            }
            _ => {}
        }
    }
    bail!("the server hung up before the image was ready")
}

fn read_password() -> Result<String> {
    use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

    let (stdin, mut password) = (io::stdin(), String::new());
    if !stdin.is_terminal() {
        stdin.take(MAX_PASSWORD_BYTES).read_to_string(&mut password).context("reading the password")?;
        return Ok(password);
    }
    remark("Password or token:");
    let usual = tcgetattr(&stdin)?;
    let mut quiet = usual.clone();
    quiet.local_modes.remove(LocalModes::ECHO);
    tcsetattr(&stdin, OptionalActions::Now, &quiet)?;
    let read = stdin.read_line(&mut password);
    tcsetattr(&stdin, OptionalActions::Now, &usual)?;
    read.context("reading the password").map(|_| password)
}

fn print_images(images: &List<Image>) -> io::Result<()> {
    let row = |image: &Image| {
        let source = serde_json::to_value(image.source).unwrap_or_default();
        let start = image.start.as_ref().map(|start| {
            start.command.clone().unwrap_or_else(|| start.argv.as_ref().unwrap_or(&image.entrypoint).join(" "))
        });
        [
            image.name.clone(),
            format!("{:.12}", image.id),
            source.as_str().unwrap_or_default().replace('_', " "),
            HumanBytes(image.bytes).to_string(),
            optional(image.created_at.map(relative)),
            format!("{:.40}", optional(start)),
        ]
    };
    table(["NAME", "ID", "SOURCE", "SIZE", "CREATED", "START"], images.data.iter().map(row))
}
