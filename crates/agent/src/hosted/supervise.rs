//! Starts a server's child whenever its multiplexer wants one, and carries lines between the two.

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
use super::multiplexer::Multiplexer;
use crate::error::off_thread;
use crate::executions::launch::{Launched, launch};
use crate::processes::Processes;

/// A child that ends within this time of its start may be in a crash loop.
const EARLY_EXIT: Duration = Duration::from_secs(10);
/// How long the pipes of a dead child may stay open, and a child may outlive its output.
const EXIT_GRACE: Duration = Duration::from_millis(500);
const BUFFER_BYTES: usize = 64 << 10;
/// How much of each end of an oversized message is searched for its id.
const EDGE_BYTES: usize = 64;

pub(super) async fn run(processes: Arc<Processes>, instance: Arc<Instance>) -> Infallible {
    loop {
        instance.until(|multiplexer| multiplexer.take_start().then_some(())).await;
        let server = &instance.launch;
        let command = Command::new(Program::Argv(server.argv.clone()), server.actor.clone());
        let started = Instant::now();
        let reason = match launch(&processes, Command { env: server.env.clone(), ..command }, true).await {
            Ok(launched) => run_child(&instance, launched).await,
            Err(failure) => format!("could not be run ({failure})"),
        };
        instance.change(|multiplexer| multiplexer.child_ended(&reason, started.elapsed() < EARLY_EXIT));
    }
}

/// Returns how the child ended, once every process that it started is gone.
async fn run_child(instance: &Instance, launched: Launched) -> String {
    let Launched { mut child, tree, stdin, stdout, stderr } = launched;
    let mut output = pin!(read_messages(instance, stdout));
    let mut errors = pin!(read_log(instance, stderr));
    let (mut output_open, mut errors_open) = (true, true);
    let mut input = pin!(write_messages(instance, stdin));
    let mut clock = pin!(tick(instance));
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
                    Ok(()) => match timeout(EXIT_GRACE, &mut child.exit).await {
                        Ok(status) => describe(status.ok()),
                        Err(_) => "closed its output".into(),
                    },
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
    // What is left in its pipes may be a response, or the cause of its death.
    if output_open {
        let _ = timeout(EXIT_GRACE, output).await;
    }
    if errors_open {
        let _ = timeout(EXIT_GRACE, errors).await;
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

/// Ticks once a second while a deadline is running, so that an idle server costs no wake-ups.
async fn tick(instance: &Instance) -> String {
    loop {
        instance.until(|multiplexer| multiplexer.needs_ticks().then_some(())).await;
        sleep(Duration::from_secs(1)).await;
        if let Err(reason) = instance.change(Multiplexer::tick) {
            return reason;
        }
    }
}

/// A failed write means that the child is ending, which its exit will tell.
async fn write_messages(instance: &Instance, mut stdin: Option<Sender>) -> Infallible {
    loop {
        let line = instance.until(Multiplexer::take_line).await;
        if let Some(stdin) = &mut stdin {
            let _ = stdin.write_all(line.as_bytes()).await;
        }
    }
}

async fn read_log(instance: &Instance, stderr: Option<Receiver>) {
    let Some(mut stderr) = stderr else { return };
    let mut buffer = vec![0; 8 << 10];
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        instance.multiplexer.lock().log.write(&buffer[..count]);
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
            instance.change(|multiplexer| multiplexer.receive(&line))?;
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
        instance.change(|multiplexer| multiplexer.refuse(id_among(&String::from_utf8_lossy(&line)), &reason));
    }
}

/// SDKs write a response's id before or after its result, so it is near one of the ends.
fn id_among(edges: &str) -> Option<u64> {
    let (_, after) = edges.split_once("\"id\":")?;
    after.trim_start().split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}
