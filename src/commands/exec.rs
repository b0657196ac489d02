//! `sandlot exec` and `sandlot run`: a command in a sandbox that behaves like a local one in a pipeline.
//!
//! Bytes pass unchanged in both directions. However this process ends (a signal, a closed pipe, an error), it first
//! stops the command, and `run` destroys its sandbox. A second signal skips that.

use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::TryStreamExt;
use sandlot_api::client::{Client, ClientError, Events, StatusCode};
use sandlot_api::executions::{ExecRequest, Execution, ExecutionQuery, ExecutionStatus, OutputChunk};
use sandlot_api::files::Encoding;
use sandlot_api::{ErrorBody, ExecutionId, SandboxId};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::io::ReaderStream;

use super::sandbox::Blueprint;
use super::settings::connect;
use super::tty::{self, Interrupts};
use super::{output, values};

const STDIN_CHUNK_BYTES: usize = 64 * 1024;
const STDIN_CHUNKS_PER_REQUEST: usize = 64;
const RATE_LIMIT_PAUSE: Duration = Duration::from_secs(1);

/// The command and its surroundings.
#[derive(clap::Args)]
struct Invocation {
    /// A variable; NAME alone takes its value from here. May be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable)]
    env: Vec<(String, String)>,
    /// The directory to run in [default: the image's working directory]
    #[arg(short = 'w', long, value_name = "PATH")]
    cwd: Option<String>,
    /// Whom to run as, such as root [default: the sandbox's user]
    #[arg(short, long)]
    user: Option<String>,
    /// Kill the command after this long, and exit with 124 [default: when the sandbox ends]
    #[arg(long, value_name = "DURATION", value_parser = values::seconds)]
    timeout: Option<u32>,
    /// Give the command no input, and leave stdin unread
    #[arg(short = 'n', long)]
    no_stdin: bool,
    /// The program and its arguments. No shell parses them: for a pipeline, use `sh -c '...'`
    #[arg(required = true, trailing_var_arg = true, value_name = "ARGV")]
    argv: Vec<String>,
}

impl Invocation {
    fn into_request(self) -> ExecRequest {
        ExecRequest {
            argv: Some(self.argv),
            env: self.env.into_iter().collect(),
            cwd: self.cwd,
            user: self.user,
            timeout_ms: self.timeout.map(|seconds| u64::from(seconds) * 1000),
            open_stdin: !self.no_stdin && !tty::is_background_job(),
            encoding: Encoding::Base64,
            // Only a background command may run for longer than ten minutes.
            background: true,
            ..ExecRequest::default()
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tar c src | sandlot exec $id -- tar x")]
pub struct Exec {
    /// The sandbox
    id: SandboxId,
    /// Leave the command running and print its id, for `logs` and `stop`
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    invocation: Invocation,
}

pub async fn exec(mut args: Exec) -> anyhow::Result<ExitCode> {
    let client = connect()?;
    args.id = super::names::sandbox(&client, &args.id).await?;
    let request = args.invocation.into_request();
    if args.detach {
        let execution = client.exec(&args.id, ExecRequest { open_stdin: false, ..request }).await?;
        output::line(execution.id)?;
        return Ok(ExitCode::SUCCESS);
    }
    attach(&client, &args.id, request, &mut Interrupts::catch()?).await
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sandlot run --memory 1G -- python3 - < script.py")]
pub struct Run {
    #[command(flatten)]
    blueprint: Blueprint,
    #[command(flatten)]
    invocation: Invocation,
}

pub async fn run(args: Run) -> anyhow::Result<ExitCode> {
    /// Lets a command's own time limit strike before its sandbox's.
    const MARGIN_SECONDS: u32 = 60;
    const MAX_TTL_SECONDS: u32 = 30 * 24 * 60 * 60;

    let client = connect()?;
    let mut request = args.blueprint.prepare(&client).await?;
    let needed = args.invocation.timeout.map(|seconds| seconds.saturating_add(MARGIN_SECONDS).min(MAX_TTL_SECONDS));
    request.ttl_seconds = request.ttl_seconds.or(needed);

    let mut interrupts = Interrupts::catch()?;
    let mut creating = Box::pin(output::waiting("Creating a sandbox", client.create_sandbox(&request)));
    let (sandbox, interrupted) = tokio::select! {
        sandbox = &mut creating => (sandbox?, None),
        // The server goes on creating, and only its answer tells what to destroy.
        code = interrupts.next() => tokio::select! {
            sandbox = creating => (sandbox?, Some(code)),
            _ = interrupts.next() => return Ok(code),
        },
    };
    let outcome = match interrupted {
        Some(code) => Ok(code),
        None => attach(&client, &sandbox.id, args.invocation.into_request(), &mut interrupts).await,
    };
    if let Err(reason) = clean_up(client.destroy_sandbox(&sandbox.id), &mut interrupts).await {
        output::remark(format_args!("{} is left until its deadline: {reason}", sandbox.id));
    }
    outcome
}

async fn attach(
    client: &Client,
    sandbox: &SandboxId,
    request: ExecRequest,
    interrupts: &mut Interrupts,
) -> anyhow::Result<ExitCode> {
    let has_stdin = request.open_stdin;
    let mut running = None;
    let session = async {
        let mut events = client.exec_streamed(sandbox, request).await?;
        let id = running.insert(started(&mut events).await?);
        tokio::select! {
            execution = print_output(&mut events) => execution,
            error = forward_stdin(client, id), if has_stdin => Err(error),
        }
    };
    let outcome = tokio::select! {
        finished = session => match finished {
            Ok(execution) => return exit_code(&execution),
            Err(error) => Err(error),
        },
        code = interrupts.next() => Ok(code),
    };
    if let Some(id) = running
        && let Err(reason) = clean_up(client.stop_execution(&id), interrupts).await
    {
        output::remark(format_args!("{id} may still be running: {reason}"));
    }
    outcome
}

async fn clean_up<T>(
    call: impl Future<Output = Result<T, ClientError>>,
    interrupts: &mut Interrupts,
) -> anyhow::Result<T> {
    tokio::select! {
        outcome = call => Ok(outcome?),
        _ = interrupts.next() => bail!("interrupted"),
    }
}

async fn started(events: &mut Events) -> anyhow::Result<ExecutionId> {
    match events.next().await? {
        Some(event) if event.name == "start" => Ok(event.json::<Execution>()?.id),
        Some(event) if event.name == "error" => bail!(event.json::<ErrorBody>()?.error.message),
        _ => Err(ClientError::Protocol("the stream has no start event").into()),
    }
}

async fn print_output(events: &mut Events) -> anyhow::Result<Execution> {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    while let Some(event) = events.next().await? {
        match event.name.as_str() {
            "stdout" => print_chunk(event.json()?, &mut stdout).await?,
            "stderr" => print_chunk(event.json()?, &mut stderr).await?,
            "exit" => return Ok(event.json()?),
            "error" => bail!(event.json::<ErrorBody>()?.error.message),
            _ => {}
        }
    }
    bail!("the connection to the server was lost before the command ended")
}

async fn print_chunk(chunk: OutputChunk, target: &mut (impl AsyncWrite + Unpin)) -> anyhow::Result<()> {
    if let Some(skipped @ 1..) = chunk.skipped {
        bail!("{skipped} bytes of the output were lost because they were read too slowly");
    }
    target.write_all(&Encoding::Base64.decode(chunk.data)?).await?;
    Ok(target.flush().await?)
}

/// Returns only if input was lost. A command that has stopped reading is no error.
async fn forward_stdin(client: &Client, id: &ExecutionId) -> anyhow::Error {
    // What arrives during one request goes into the next, so a fast pipe needs few requests.
    let (sender, mut receiver) = mpsc::channel(STDIN_CHUNKS_PER_REQUEST);
    let read = async move {
        let mut chunks = ReaderStream::with_capacity(tokio::io::stdin(), STDIN_CHUNK_BYTES);
        while let Some(chunk) = chunks.try_next().await.context("cannot read stdin")? {
            sender.send(chunk).await?;
        }
        anyhow::Ok(())
    };
    let write = async {
        loop {
            let mut chunks = Vec::new();
            let is_last = receiver.recv_many(&mut chunks, STDIN_CHUNKS_PER_REQUEST).await == 0;
            write_stdin(client, id, chunks.concat().into(), is_last).await.context("cannot pass on stdin")?;
            if is_last {
                return Ok(());
            }
        }
    };
    let Err(error) = tokio::try_join!(biased; read, write) else { return pending().await };
    match client.execution(id, ExecutionQuery::default()).await {
        // The output stream is about to say how it ended.
        Ok(execution) if execution.status != ExecutionStatus::Running => pending().await,
        _ => error,
    }
}

async fn write_stdin(client: &Client, id: &ExecutionId, bytes: Bytes, close: bool) -> Result<(), ClientError> {
    loop {
        match client.write_stdin(id, bytes.clone(), close).await {
            Ok(_) => return Ok(()),
            // Refused before any byte was taken.
            Err(error) if error.status() == Some(StatusCode::TOO_MANY_REQUESTS) => sleep(RATE_LIMIT_PAUSE).await,
            // The command or its sandbox has ended, or the command has closed its input.
            Err(error) if matches!(error.status(), Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT)) => {
                return pending().await;
            }
            Err(error) => return Err(error),
        }
    }
}

fn exit_code(execution: &Execution) -> anyhow::Result<ExitCode> {
    let reason = execution.message.as_deref();
    let code = execution.exit_code.with_context(|| reason.unwrap_or("the command did not finish").to_owned())?;
    if let Some(reason) = reason {
        output::remark(format_args!("sandlot: {}", output::printable(reason)));
    }
    Ok(ExitCode::from(u8::try_from(code).unwrap_or(u8::MAX)))
}
