//! `sandlot logs` and `sandlot stop`, for commands that run in the background.

use std::io::{self, Write};

use sandlot_api::ExecutionId;
use sandlot_api::client::Client;
use sandlot_api::executions::{OutputQuery, OutputStream};
use sandlot_api::files::Encoding;

use super::output::{self, Format};
use super::settings::connect;

const FOLLOW_WAIT_MS: u64 = 30_000;

#[derive(clap::Args)]
pub struct Logs {
    /// The execution
    id: ExecutionId,
    /// Go on printing until the command ends
    #[arg(short, long)]
    follow: bool,
}

pub async fn logs(args: Logs) -> anyhow::Result<()> {
    let client = connect()?;
    let stdout = print_stream(&client, &args, OutputStream::Stdout, io::stdout());
    let stderr = print_stream(&client, &args, OutputStream::Stderr, io::stderr());
    tokio::try_join!(stdout, stderr).map(drop)
}

async fn print_stream(client: &Client, args: &Logs, stream: OutputStream, mut to: impl Write) -> anyhow::Result<()> {
    let wait_ms = if args.follow { FOLLOW_WAIT_MS } else { 0 };
    let mut query = OutputQuery { stream, wait_ms, encoding: Some(Encoding::Base64), ..OutputQuery::default() };
    let mut end = args.follow.then_some(u64::MAX);
    loop {
        let page = client.output(&args.id, query).await?;
        if page.offset > query.offset {
            output::remark(format_args!("[{} bytes are no longer kept]", page.offset - query.offset));
        }
        to.write_all(&Encoding::Base64.decode(page.data)?)?;
        to.flush()?;
        // Without --follow, stop at what had been written when the first page was read.
        if page.eof || page.next_offset >= *end.get_or_insert(page.total_bytes) {
            return Ok(());
        }
        query.offset = page.next_offset;
    }
}

#[derive(clap::Args)]
pub struct Stop {
    /// The execution
    id: ExecutionId,
    #[command(flatten)]
    format: Format,
}

pub async fn stop(args: Stop) -> anyhow::Result<()> {
    args.format.print(&connect()?.stop_execution(&args.id).await?, |execution| output::line(&execution.id))
}
