//! A session's channel: the requests that set it up, and then its command's streams.

use std::collections::BTreeMap;
use std::future::pending;

use futures_util::TryStreamExt;
use russh::server::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use sandlot_control::tunnels::{Job, Printed, Session, SessionRequest, Terminal, Visit};
use sandlot_control::{Error, Result};

pub(super) const SFTP: &str = "sftp";
const STDERR: u32 = 1;
/// What `ssh` itself exits with when it fails.
const OWN_FAILURE: u32 = 255;
/// Of names and values together. The check of the whole request then refuses what has passed it.
const MAX_ENV_BYTES: usize = 512 << 10;

pub(super) async fn serve(visit: &Visit, user: Option<String>, channel: Channel<Msg>) {
    let (mut from_client, to_client) = channel.split();
    let outcome = async {
        let session = visit.start_session(read_request(&mut from_client, user).await?).await?;
        tokio::select! {
            code = print(&session, &to_client) => code,
            error = feed(&session, &mut from_client) => Err(error),
        }
    };
    let outcome = outcome.await;
    // Unread messages would otherwise hold up the whole connection.
    drop(from_client);
    let farewell = async {
        if let Err(error) = &outcome {
            to_client.extended_data_bytes(STDERR, format!("sandlot: {error}\r\n")).await?;
        }
        to_client.exit_status(outcome.unwrap_or(OWN_FAILURE)).await?;
        to_client.eof().await?;
        to_client.close().await
    };
    // The client may be gone already.
    let _ = farewell.await;
}

fn client_left() -> Error {
    Error::conflict("the client has closed the session")
}

async fn read_request(client: &mut ChannelReadHalf, user: Option<String>) -> Result<SessionRequest> {
    let (mut env, mut env_bytes, mut terminal) = (BTreeMap::new(), 0, None);
    let job = loop {
        match client.wait().await.ok_or_else(client_left)? {
            ChannelMsg::RequestPty { term, col_width: columns, row_height: rows, .. } => {
                env.extend((!term.is_empty()).then(|| ("TERM".to_owned(), term)));
                terminal = Some(Terminal { columns, rows });
            }
            // Most clients send their locale unasked, and programs complain if the image lacks it.
            ChannelMsg::SetEnv { variable_name: name, .. } if name == "LANG" || name.starts_with("LC_") => {}
            ChannelMsg::SetEnv { variable_name: name, variable_value: value, .. } if env_bytes <= MAX_ENV_BYTES => {
                env_bytes += name.len() + value.len();
                env.insert(name, value);
            }
            ChannelMsg::RequestShell { .. } => break Job::Shell,
            ChannelMsg::RequestSubsystem { name, .. } if name == SFTP => break Job::Sftp,
            ChannelMsg::Exec { command, .. } => {
                break Job::Command(
                    String::from_utf8(command).map_err(|_| Error::invalid("the command is not UTF-8"))?,
                );
            }
            _ => {}
        }
    };
    Ok(SessionRequest { user, job, env, terminal })
}

/// Returns the exit code.
async fn print(session: &Session, client: &ChannelWriteHalf<Msg>) -> Result<u32> {
    let mut output = std::pin::pin!(session.output());
    while let Some(Printed { stdout, stderr, exit_code }) = output.try_next().await? {
        client.data_bytes(stdout).await.map_err(|_| client_left())?;
        client.extended_data_bytes(STDERR, stderr).await.map_err(|_| client_left())?;
        if let Some(code) = exit_code {
            return Ok(code.unsigned_abs());
        }
    }
    Ok(OWN_FAILURE)
}

/// Returns only if input was lost.
async fn feed(session: &Session, client: &mut ChannelReadHalf) -> Error {
    while let Some(message) = client.wait().await {
        let passed_on = match message {
            ChannelMsg::Data { data } => session.write(data).await,
            ChannelMsg::Eof => session.close_input().await,
            ChannelMsg::WindowChange { col_width: columns, row_height: rows, .. } => {
                session.resize(Terminal { columns, rows }).await
            }
            _ => Ok(()),
        };
        if let Err(error) = passed_on {
            return error;
        }
    }
    pending().await
}
