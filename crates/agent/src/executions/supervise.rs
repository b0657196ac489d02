//! The task that sees one command through, whether or not anyone is listening.
//!
//! It feeds the input and logs the output until the first process exits, or until a timeout or a
//! cancellation kills the whole tree. It then logs what is left in the pipes and publishes the exit.
//! Children may still hold the pipes, so it goes on emptying them until the last one has let go.

use std::future::pending;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::pipe::fcntl_setpipe_size;
use rustix::process::{Signal, WaitStatus, kill_process};
use sandlot_protocol::executions::{Command, Exit, Outcome, TIMEOUT_EXIT_CODE};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::launch::{Launched, launch};
use super::running::Started;
use super::{Execution, Executions, Phase};
use crate::processes::Child;

const READ_BYTES: usize = 256 << 10;
const BATCH_AFTER_BYTES: usize = 256 << 10;
const BATCH_PAUSE: Duration = Duration::from_millis(1);
/// The most that a pipe can hold, which bounds the last read even while children keep writing.
const MAX_PIPE_BYTES: usize = 1 << 20;
/// How long a command is held up for a follower that does not come back.
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(600);
/// How long a killed process may take to be reaped before the execution ends without it.
const REAP_DEADLINE: Duration = Duration::from_secs(5);

pub async fn supervise(
    executions: Arc<Executions>,
    execution: Arc<Execution>,
    command: Command,
    first_input: Bytes,
    more_input: mpsc::Receiver<Bytes>,
) {
    let started = Instant::now();
    let (time_limit, is_terminal) = (command.timeout_ms.map(Duration::from_millis), command.terminal.is_some());
    let has_input = command.keep_stdin_open || !first_input.is_empty();
    let description = Started::describe(&command);
    let Launched { mut child, tree, stdin, stdout, stderr } =
        match launch(&executions.processes, command, has_input).await {
            Ok(launched) => launched,
            Err(failure) => return executions.end(&execution, Phase::Refused(failure)),
        };
    execution.started.get_or_init(|| description(child.pid));
    let tree = Arc::new(tree);
    *execution.tree.lock() = Some(tree.clone());
    if is_terminal {
        *execution.terminal.lock() = stdout.as_fd().try_clone_to_owned().ok();
    }
    execution.state.send_modify(|state| state.phase = Phase::Running);

    let pipes = [Some(stdout), stderr];
    let streams = async {
        let feeding = feed(stdin, first_input, more_input);
        tokio::join!(feeding, pump(&execution, &pipes, 0), pump(&execution, &pipes, 1));
        pending().await
    };
    let overdue = async {
        match time_limit {
            Some(limit) => sleep(limit).await,
            None => pending().await,
        }
    };
    let (outcome, status) = tokio::select! {
        biased;
        () = execution.cancelled.cancelled() => (Outcome::Cancelled, None),
        status = &mut child.exit => (Outcome::Completed, status.ok()),
        () = overdue => (Outcome::TimedOut, None),
        never = streams => never,
    };
    let status = if outcome == Outcome::Completed { status } else { kill(&execution, child).await };

    for (stream, pipe) in pipes.iter().enumerate() {
        pipe.iter().for_each(|pipe| log_remainder(&execution, pipe, stream));
    }
    execution.terminal.lock().take();
    let exit = exit(outcome, status, tree.ran_out_of_memory(), started.elapsed());
    executions.end(&execution, Phase::Ended(exit));

    // Lets the reply that carries the exit go out before the clean-up below.
    tokio::task::yield_now().await;
    if tree.is_empty() {
        execution.tree.lock().take();
    }
    drop((execution, tree));
    // Closing a terminal hangs it up, as its users expect.
    if !is_terminal {
        tokio::join!(discard(&pipes[0]), discard(&pipes[1]));
    }
}

async fn kill(execution: &Execution, mut child: Child) -> Option<WaitStatus> {
    execution.kill_tree().await;
    if let Ok(status) = child.exit.try_recv() {
        return Some(status);
    }
    // Root can leave its cgroup. The process is not reaped yet, so the id is still its own.
    let _ = kill_process(child.pid, Signal::KILL);
    timeout(REAP_DEADLINE, child.exit).await.ok()?.ok()
}

fn exit(outcome: Outcome, status: Option<WaitStatus>, out_of_memory: bool, duration: Duration) -> Exit {
    let signal = status.map_or(Some(Signal::KILL.as_raw()), WaitStatus::terminating_signal);
    let code = match (outcome, signal) {
        (Outcome::TimedOut, _) => TIMEOUT_EXIT_CODE,
        (_, Some(signal)) => 128 + signal,
        (_, None) => status.and_then(WaitStatus::exit_status).unwrap_or_default(),
    };
    Exit { outcome, code, signal, out_of_memory, duration_ms: duration.as_millis() as u64 }
}

/// Ends, and so closes the pipe, when the input does or when the command stops reading.
async fn feed(pipe: Option<Sender>, mut next: Bytes, mut more: mpsc::Receiver<Bytes>) {
    let Some(mut pipe) = pipe else { return };
    while pipe.write_all_buf(&mut next).await.is_ok() {
        let Some(bytes) = more.recv().await else { return };
        next = bytes;
    }
}

async fn pump(execution: &Execution, pipes: &[Option<Receiver>; 2], stream: usize) {
    let Some(pipe) = &pipes[stream] else { return };
    let mut reader = Reader::new(pipe);
    let mut state = execution.state.subscribe();
    loop {
        if timeout(FOLLOWER_PATIENCE, state.wait_for(|state| !state.logs[stream].is_full())).await.is_err() {
            execution.drop_follower();
        }
        if !reader.read(|bytes| execution.append(stream, bytes)).await {
            return;
        }
    }
}

async fn discard(pipe: &Option<Receiver>) {
    let Some(mut reader) = pipe.as_ref().map(Reader::new) else { return };
    while reader.read(|_| {}).await {}
}

/// Wakes for each write while a command says little, and reads in batches once it has said a lot.
struct Reader<'a> {
    pipe: &'a Receiver,
    bytes_until_batching: usize,
    batching: bool,
}

impl<'a> Reader<'a> {
    fn new(pipe: &'a Receiver) -> Self {
        Self { pipe, bytes_until_batching: BATCH_AFTER_BYTES, batching: false }
    }

    /// False at the end of the stream, which a terminal reports as an error.
    async fn read(&mut self, take: impl FnOnce(&[u8])) -> bool {
        let pipe = self.pipe;
        let count = match pipe.readable().await.and_then(|()| read_with(|buffer| pipe.try_read(buffer), take)) {
            Ok(0) => return false,
            Ok(count) => count,
            Err(error) => return matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
        };
        if (1..=count).contains(&self.bytes_until_batching) {
            self.batching = fcntl_setpipe_size(pipe, MAX_PIPE_BYTES).is_ok();
        }
        self.bytes_until_batching = self.bytes_until_batching.saturating_sub(count);
        if self.batching && count < READ_BYTES {
            sleep(BATCH_PAUSE).await;
        } else {
            // A command that never stops writing must not starve its readers.
            tokio::task::yield_now().await;
        }
        true
    }
}

/// Asks the kernel itself, because the runtime may not have heard yet that the pipe is readable.
fn log_remainder(execution: &Execution, pipe: &Receiver, stream: usize) {
    let mut logged = 0;
    while logged < MAX_PIPE_BYTES {
        match read_with(|buffer| Ok(rustix::io::read(pipe, buffer)?), |bytes| execution.append(stream, bytes)) {
            Ok(0) | Err(_) => return,
            Ok(count) => logged += count,
        }
    }
}

/// All reads share one buffer, so an idle command holds none.
fn read_with(read: impl FnOnce(&mut [u8]) -> io::Result<usize>, take: impl FnOnce(&[u8])) -> io::Result<usize> {
    static BUFFER: Mutex<[u8; READ_BYTES]> = Mutex::new([0; READ_BYTES]);
    let mut buffer = BUFFER.lock();
    let count = read(&mut *buffer)?;
    if count > 0 {
        take(&buffer[..count]);
    }
    Ok(count)
}
