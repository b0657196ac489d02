//! Starts a server's child whenever its board wants one, and carries lines between the two.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::WaitStatus;
use sandlot_protocol::executions::{Command, Program};
use sandlot_protocol::hosted::MAX_MESSAGE_BYTES;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::time::{sleep, timeout};

use super::Instance;
use super::board::Board;
use crate::executions::launch::{Launched, launch};
use crate::lock;
use crate::refusal::off_thread;
use crate::server::Agent;

/// A child that ends sooner may be ending at every start.
const YOUTH: Duration = Duration::from_secs(10);
/// How long the pipes of a dead child may stay open, and a child may outlive its output.
const PARTING: Duration = Duration::from_millis(500);
const BUFFER_BYTES: usize = 64 << 10;
/// How much of each end of an oversized message is searched for its id.
const EDGE_BYTES: usize = 64;

pub(super) async fn run(agent: Arc<Agent>, instance: Arc<Instance>) -> Infallible {
    loop {
        instance.until(|board| board.take_start().then_some(())).await;
        let server = &instance.launch;
        let command = Command::new(Program::Argv(server.argv.clone()), server.actor.clone());
        let born = Instant::now();
        let reason = match launch(&agent, Command { env: server.env.clone(), ..command }, true).await {
            Ok(launched) => attend(&instance, launched).await,
            Err(failure) => format!("could not be run ({failure})"),
        };
        instance.change(|board| board.child_ended(&reason, born.elapsed() < YOUTH));
    }
}

/// Returns how the child ended, once every process that it started is gone.
async fn attend(instance: &Instance, launched: Launched) -> String {
    let Launched { mut child, tree, stdin, stdout, stderr } = launched;
    let mut output = pin!(read_messages(instance, stdout));
    let mut errors = pin!(read_log(instance, stderr));
    let (mut output_open, mut errors_open) = (true, true);
    let mut input = pin!(write_messages(instance, stdin));
    let mut clock = pin!(keep_time(instance));
    let mut reason = loop {
        tokio::select! {
            status = &mut child.exit => break describe(status.ok()),
            reason = &mut clock => break reason,
            never = &mut input => match never {},
            () = &mut errors, if errors_open => errors_open = false,
            outcome = &mut output => {
                output_open = false;
                break match outcome {
                    Err(reason) => reason,
                    Ok(()) => timeout(PARTING, &mut child.exit).await.map_or("closed its output".into(), |status| describe(status.ok())),
                };
            }
        }
    };
    if tree.ran_out_of_memory() {
        reason = "ran out of memory".into();
    }
    let _ = off_thread(move || {
        tree.kill();
        Ok(())
    })
    .await;
    // Its last words may be a response, or the cause of its death.
    if output_open {
        let _ = timeout(PARTING, output).await;
    }
    if errors_open {
        let _ = timeout(PARTING, errors).await;
    }
    reason
}

fn describe(status: Option<WaitStatus>) -> String {
    match (status.and_then(WaitStatus::exit_status), status.and_then(WaitStatus::terminating_signal)) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(signal)) => format!("was killed by signal {signal}"),
        _ => "ended".into(),
    }
}

/// An idle server costs no wake-ups.
async fn keep_time(instance: &Instance) -> String {
    loop {
        instance.until(|board| board.needs_ticks().then_some(())).await;
        sleep(Duration::from_secs(1)).await;
        if let Err(reason) = instance.change(Board::tick) {
            return reason;
        }
    }
}

/// A failed write means that the child is ending, which its exit will tell.
async fn write_messages(instance: &Instance, mut stdin: Option<Sender>) -> Infallible {
    loop {
        let line = instance.until(Board::take_line).await;
        if let Some(stdin) = &mut stdin {
            let _ = stdin.write_all(line.as_bytes()).await;
        }
    }
}

async fn read_log(instance: &Instance, stderr: Option<Receiver>) {
    let Some(mut stderr) = stderr else { return };
    let mut buffer = vec![0; 8 << 10];
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        lock(&instance.board).log.write(&buffer[..count]);
    }
}

/// An error is the reason to give up on the child.
async fn read_messages(instance: &Instance, stdout: Receiver) -> Result<(), String> {
    let mut stdout = BufReader::with_capacity(BUFFER_BYTES, stdout);
    loop {
        let mut line = Vec::new();
        let Ok(1..) = (&mut stdout).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line).await else {
            return Ok(());
        };
        if line.ends_with(b"\n") || line.len() < MAX_MESSAGE_BYTES {
            instance.change(|board| board.receive(&line))?;
            continue;
        }
        loop {
            line.drain(EDGE_BYTES..line.len() - EDGE_BYTES);
            let more = (&mut stdout).take(BUFFER_BYTES as u64).read_until(b'\n', &mut line).await;
            if line.ends_with(b"\n") || !matches!(more, Ok(1..)) {
                break;
            }
        }
        line.drain(EDGE_BYTES..line.len() - EDGE_BYTES);
        let reason = format!("sent a message over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
        instance.change(|board| board.refuse(id_among(&String::from_utf8_lossy(&line)), &reason));
    }
}

/// SDKs write a response's id before or after its result, so it is near one of the ends.
fn id_among(edges: &str) -> Option<u64> {
    let (_, after) = edges.split_once("\"id\":")?;
    after.trim_start().split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}
