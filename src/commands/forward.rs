//! `sandlot forward`: local ports whose connections go to ports of a sandbox, each through a tunnel of its own.

use std::future::pending;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use sandlot_api::SandboxId;
use sandlot_api::client::{Client, ClientError, StatusCode, Tunnel};
use sandlot_api::tunnels::TunnelQuery;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::io::ReaderStream;

use super::{names, output};

const CHUNK_BYTES: usize = 128 << 10;
/// For each port. More wait until one has ended.
const MAX_CONNECTIONS: usize = 256;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sandlot forward $id 5432 8080:80")]
pub struct Args {
    /// The sandbox
    id: SandboxId,
    /// A port of the sandbox, and the local one if that differs. A LOCAL of 0 takes any that is free
    #[arg(required = true, value_name = "[LOCAL:]PORT", value_parser = ports)]
    ports: Vec<(u16, u16)>,
    /// The local address to listen on. Whoever can reach it gets in with no key
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    address: IpAddr,
}

fn ports(text: &str) -> Result<(u16, u16), String> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    match (local.trim().parse(), remote.trim().parse()) {
        (Ok(local), Ok(remote @ 1..)) => Ok((local, remote)),
        _ => Err("expected a port from 1 to 65535, such as 5432, or a local port and that, such as 8080:80".to_owned()),
    }
}

/// Runs until it is interrupted, or a connection finds that the sandbox has ended.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, id) = names::connect_to(&args.id).await?;
    if let Some(reason) = client.sandbox(&id).await?.end_reason {
        bail!("sandbox {id} has ended ({reason})");
    }
    let mut listeners = Vec::new();
    for (local, port) in args.ports {
        let listener = TcpListener::bind((args.address, local)).await;
        let advice =
            || format!("cannot listen on port {local} of {}; choose another, as in LOCAL:{port}", args.address);
        listeners.push((listener.with_context(advice)?, port));
    }
    for (listener, port) in &listeners {
        output::line(format_args!("Forwarding {} to port {port} of {id}", listener.local_addr()?))?;
    }
    try_join_all(listeners.into_iter().map(|(listener, port)| accept(&client, &id, listener, port))).await.map(drop)
}

async fn accept(client: &Client, id: &SandboxId, listener: TcpListener, port: u16) -> anyhow::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                connections.spawn(serve(client.clone(), id.clone(), port, accepted?.0));
            }
            Some(ended) = connections.join_next() => {
                let Err(error) = ended? else { continue };
                match error.downcast_ref().map(ClientError::status) {
                    Some(Some(StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED)) => return Err(error),
                    Some(_) => output::remark(format_args!("port {port}: {}", output::printable(&error.to_string()))),
                    // The local client reset its own connection.
                    None => {}
                }
            }
        }
    }
}

async fn serve(client: Client, id: SandboxId, port: u16, mut local: TcpStream) -> anyhow::Result<()> {
    local.set_nodelay(true)?;
    let carried = async {
        let tunnel = client.tunnel(&id, TunnelQuery { port, half_close: true }).await?;
        let (input, output) = local.split();
        carry(tunnel, input, output).await
    };
    let outcome = carried.await;
    if outcome.is_err() {
        // A reset, so that the local client does not take a cut for an end.
        let _ = local.set_zero_linger();
    }
    outcome
}

/// Copies both ways until the server closes the tunnel, passing on the end of each direction.
pub async fn carry(
    Tunnel { mut sender, mut receiver }: Tunnel,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> anyhow::Result<()> {
    let upload = async {
        let mut chunks = ReaderStream::with_capacity(input, CHUNK_BYTES);
        loop {
            let chunk: Bytes = chunks.try_next().await?.unwrap_or_default();
            let is_last = chunk.is_empty();
            // If sending fails, the other half has the reason.
            if sender.send(chunk).await.is_err() || is_last {
                return pending().await;
            }
        }
    };
    let download = async {
        while let Some(bytes) = receiver.next().await? {
            if bytes.is_empty() {
                output.shutdown().await?;
            }
            output.write_all(&bytes).await?;
            output.flush().await?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = upload => outcome,
        outcome = download => outcome,
    }
}
