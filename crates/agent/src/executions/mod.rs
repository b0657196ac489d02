//! Executions: commands, with the logs that outlive them.
//!
//! An execution is `Starting`, then `Refused` or `Running`, then `Ended`. Its own task
//! ([`supervise`]) makes those changes; calls only watch its state, so a dropped connection
//! changes nothing. Ended ones are forgotten oldest first, to bound the agent's memory.

mod hang_up;
pub mod launch;
mod log;
mod running;
mod streams;
mod supervise;

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::Signal;
use sandlot_protocol::executions::{
    Cancel, ExecutionId, Exit, Input, ListRunning, MAX_WAIT_MS, Peek, Poll, Progress, Read, Resize, Start, Until,
};
use sandlot_protocol::{Cause, Failure, FailureKind, Ticket};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::error::{About, Result, off_thread};
use crate::processes::{Processes, Tree};
use crate::wire::Serve;
use log::Log;
use running::Started;

const MAX_RUNNING: usize = 256;
/// Ended executions that are remembered.
const MAX_ENDED: usize = 1024;
/// Past this much output of ended executions, those whose end has been read are forgotten.
const READ_OUTPUT_BYTES: usize = 16 << 20;
/// Past this much, the unread ones are forgotten too.
const UNREAD_OUTPUT_BYTES: usize = 64 << 20;
/// Writes to one command's input, and signals, that are recognised if they come again.
const REMEMBERED_INPUTS: usize = 256;
const MAX_WAIT: Duration = Duration::from_millis(MAX_WAIT_MS);
/// What a terminal takes for the end of input.
const CONTROL_D: u8 = 4;

pub struct Executions {
    processes: Arc<Processes>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    all: HashMap<ExecutionId, Arc<Execution>>,
    /// Oldest first, with the size of their logs.
    ended: VecDeque<(Arc<Execution>, usize)>,
    ended_bytes: usize,
}

struct Execution {
    id: ExecutionId,
    state: watch::Sender<State>,
    cancelled: CancellationToken,
    /// A reader has been sent the exit.
    collected: AtomicBool,
    /// `None` once the input is closed.
    input: Mutex<Option<mpsc::Sender<Bytes>>>,
    inputs_taken: Mutex<VecDeque<Ticket>>,
    /// Kept past the end while processes linger, so that a cancellation still finds them.
    tree: Mutex<Option<Arc<Tree>>>,
    terminal: Mutex<Option<OwnedFd>>,
    started: OnceLock<Started>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// Standard output, then standard error.
    logs: [Log; 2],
}

#[derive(Default)]
enum Phase {
    #[default]
    Starting,
    Refused(Failure),
    Running,
    Ended(Exit),
}

impl Phase {
    fn is_over(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Ended(_))
    }
}

pub fn routes(executions: Arc<Executions>) -> Router {
    Router::<Arc<Executions>>::new()
        .exchange(start)
        .exchange(|executions, Poll { id, read }, _| async move { executions.get(&id)?.read(read).await })
        .exchange(|executions, input: Input, bytes| async move {
            Ok((executions.get(&input.id)?.write(&input, bytes).await?, Bytes::new()))
        })
        .exchange(|executions, Peek { id, read }, _| async move {
            executions.get(&id)?.peek(Read { follow: false, ..read }).await
        })
        .call(|executions, ListRunning {}| async move { Ok(running::list(&executions)) })
        .call(|executions, call| async move { running::signal(&executions, &call) })
        .call(resize)
        .call(cancel)
        .call(hang_up::hang_up)
        .with_state(executions)
}

async fn start(
    executions: Arc<Executions>,
    Start { id, command, read }: Start,
    stdin: Bytes,
) -> Result<(Progress, Bytes)> {
    let execution = match executions.get(&id) {
        Ok(known) => known,
        Err(_) if executions.running() as usize >= MAX_RUNNING => {
            let message = format!("the sandbox is running {MAX_RUNNING} commands, which is its limit");
            return Err(Failure::new(FailureKind::Busy, message));
        }
        Err(_) => {
            let (input, more_input) = mpsc::channel(1);
            let stays_open = command.keep_stdin_open || command.terminal.is_some();
            let execution = executions.add(id, stays_open.then_some(input));
            tokio::spawn(supervise::supervise(executions, execution.clone(), command, stdin, more_input));
            execution
        }
    };
    execution.read(read).await
}

async fn resize(executions: Arc<Executions>, Resize { id, size }: Resize) -> Result<()> {
    let execution = executions.get(&id)?;
    match &*execution.terminal.lock() {
        Some(terminal) => streams::resize(terminal, size).about("resizing the terminal")?,
        None if execution.state.borrow().phase.is_over() => return Ok(()),
        None => return Err(Failure::new(FailureKind::Conflict, "the command has no terminal")),
    }
    // Where the kernel does not tell the command of its terminal's new size, the agent does.
    if let (false, Some(tree)) = (executions.processes.kernel()?.signals_terminal_resize, &*execution.tree.lock()) {
        tree.signal(Signal::WINCH);
    }
    Ok(())
}

async fn cancel(executions: Arc<Executions>, Cancel { id }: Cancel) -> Result<()> {
    let Ok(execution) = executions.get(&id) else {
        // Its start may still be on the way, on a connection that the caller gave up.
        let refusal = Phase::Refused(unknown(&id));
        executions.end(&executions.add(id, None), refusal);
        return Ok(());
    };
    execution.cancelled.cancel();
    let _ = timeout(MAX_WAIT, execution.state.subscribe().wait_for(|state| state.phase.is_over())).await;
    execution.kill_tree().await;
    Ok(())
}

fn unknown(id: &ExecutionId) -> Failure {
    Failure::new(FailureKind::NotFound, format!("the sandbox does not hold execution {id}, or no longer"))
}

impl Executions {
    pub fn new(processes: Arc<Processes>) -> Self {
        Self { processes, table: Mutex::default() }
    }

    pub fn running(&self) -> u32 {
        let table = self.table.lock();
        (table.all.len() - table.ended.len()) as u32
    }

    /// After a restore: a command must not wait for the reader of the guest that it was copied from.
    pub fn drop_followers(&self) {
        self.table.lock().all.values().for_each(|execution| execution.drop_follower());
    }

    /// Also cancels them, which catches one that is starting while the rest are killed.
    pub fn forget_all(&self) {
        std::mem::take(&mut *self.table.lock()).all.values().for_each(|execution| execution.cancelled.cancel());
    }

    fn get(&self, id: &ExecutionId) -> Result<Arc<Execution>> {
        self.table.lock().all.get(id).cloned().ok_or_else(|| unknown(id))
    }

    fn add(&self, id: ExecutionId, input: Option<mpsc::Sender<Bytes>>) -> Arc<Execution> {
        let execution = Arc::new(Execution {
            id: id.clone(),
            state: watch::Sender::default(),
            cancelled: CancellationToken::new(),
            collected: AtomicBool::new(false),
            input: Mutex::new(input),
            inputs_taken: Mutex::default(),
            tree: Mutex::default(),
            terminal: Mutex::default(),
            started: OnceLock::new(),
        });
        self.table.lock().all.insert(id, execution.clone());
        execution
    }

    fn end(&self, execution: &Arc<Execution>, phase: Phase) {
        execution.state.send_modify(|state| state.phase = phase);
        let mut table = self.table.lock();
        if !table.all.get(&execution.id).is_some_and(|known| Arc::ptr_eq(known, execution)) {
            return;
        }
        let bytes = execution.state.borrow().logs.iter().map(Log::kept_bytes).sum();
        table.ended.push_back((execution.clone(), bytes));
        table.ended_bytes += bytes;
        while let Some((forgotten, bytes)) = table.surplus().and_then(|index| table.ended.remove(index)) {
            table.ended_bytes -= bytes;
            table.all.remove(&forgotten.id);
        }
    }
}

impl Table {
    /// The ended execution to forget next, if there are too many.
    fn surplus(&self) -> Option<usize> {
        let too_many = self.ended.len() > MAX_ENDED;
        if !too_many && self.ended_bytes <= READ_OUTPUT_BYTES {
            return None;
        }
        let read = self.ended.iter().position(|(execution, _)| execution.collected.load(Ordering::Relaxed));
        read.or((too_many || self.ended_bytes > UNREAD_OUTPUT_BYTES).then_some(0))
    }
}

impl Execution {
    async fn read(&self, read: Read) -> Result<(Progress, Bytes)> {
        let offsets = [read.stdout, read.stderr];
        self.state.send_modify(|state| {
            state.logs.iter_mut().zip(offsets).for_each(|(log, offset)| log.follower = read.follow.then_some(offset));
        });
        let answer = self.peek(read).await;
        self.collected.fetch_or(!answer.as_ref().is_ok_and(|(progress, _)| progress.exit.is_none()), Ordering::Relaxed);
        answer
    }

    /// Reads with no effect on the command or on other readers.
    async fn peek(&self, read: Read) -> Result<(Progress, Bytes)> {
        let offsets = [read.stdout, read.stderr];
        let has_news = |state: &State| {
            let mut logs = state.logs.iter().zip(offsets);
            state.phase.is_over()
                || logs.any(|(log, offset)| match read.until {
                    Until::Output => log.end() > offset,
                    Until::Exit => read.follow && log.is_full(),
                })
        };
        let mut changes = self.state.subscribe();
        let _ = changes.wait_for(|state| !matches!(state.phase, Phase::Starting)).await;
        if read.wait_ms > 0 {
            let _ = timeout(MAX_WAIT.min(Duration::from_millis(read.wait_ms)), changes.wait_for(has_news)).await;
        }
        let state = changes.borrow();
        let exit = match &state.phase {
            Phase::Refused(failure) => return Err(failure.clone()),
            Phase::Ended(exit) => Some(*exit),
            Phase::Starting | Phase::Running => None,
        };
        let mut bytes = Vec::new();
        let [stdout, stderr] = [0, 1].map(|stream| state.logs[stream].read(offsets[stream], &mut bytes));
        let pid = self.started.get().map(Started::pid);
        Ok((Progress { stdout, stderr, exit, pid }, bytes.into()))
    }

    /// False if the command's input stayed full.
    async fn write(&self, input: &Input, mut bytes: Bytes) -> Result<bool> {
        let is_replay = || self.inputs_taken.lock().contains(&input.ticket);
        if is_replay() || self.state.borrow().phase.is_over() {
            return Ok(true);
        }
        let Some(queue) = self.input.lock().clone() else {
            let closed =
                Failure::new(FailureKind::Conflict, "the command's stdin is closed").because(Cause::StdinClosed);
            return if bytes.is_empty() { Ok(true) } else { Err(closed) };
        };
        let Ok(room) = timeout(MAX_WAIT, queue.reserve()).await else { return Ok(false) };
        if is_replay() {
            return Ok(true);
        }
        if input.close && self.terminal.lock().is_some() {
            bytes = [&bytes[..], &[CONTROL_D]].concat().into();
        } else if input.close {
            self.input.lock().take();
        }
        if let Ok(room) = room {
            room.send(bytes);
        }
        self.remember(input.ticket);
        Ok(true)
    }

    fn remember(&self, ticket: Ticket) {
        let mut taken = self.inputs_taken.lock();
        taken.truncate(REMEMBERED_INPUTS - 1);
        taken.push_front(ticket);
    }

    fn append(&self, stream: usize, bytes: &[u8]) {
        self.state.send_modify(|state| state.logs[stream].append(bytes));
    }

    fn drop_follower(&self) {
        self.state.send_modify(|state| state.logs.iter_mut().for_each(|log| log.follower = None));
    }

    async fn kill_tree(&self) {
        let Some(tree) = self.tree.lock().clone() else { return };
        let _ = off_thread(move || {
            tree.kill();
            Ok(())
        })
        .await;
    }
}
