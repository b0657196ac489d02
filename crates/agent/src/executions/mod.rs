//! Executions: commands, with the logs that outlive them.
//!
//! An execution is `Starting`, then `Refused` or `Running`, then `Ended`. Its own task
//! ([`supervise`]) makes those changes; calls only watch its record, so a dropped connection
//! changes nothing. Ended ones are forgotten oldest first, to bound the agent's memory.

pub mod launch;
mod log;
mod streams;
mod supervise;

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use rustix::process::Signal;
use sandlot_protocol::executions::{
    Cancel, ExecutionId, Exit, Input, MAX_WAIT_MS, Poll, Progress, Read, Resize, Start, Until,
};
use sandlot_protocol::{Failure, FailureKind, Ticket};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::lock;
use crate::processes::Tree;
use crate::refusal::{About, Result, off_thread};
use crate::server::Agent;
use crate::wire::Serve;
use log::Log;

const MAX_RUNNING: usize = 256;
/// Ended executions that are remembered.
const MAX_ENDED: usize = 1024;
/// Past this much output of ended executions, those whose end has been read are forgotten.
const READ_OUTPUT_BYTES: usize = 16 << 20;
/// Past this much, the unread ones are forgotten too.
const UNREAD_OUTPUT_BYTES: usize = 64 << 20;
/// Writes to one command's input that are recognised if they come again.
const REMEMBERED_INPUTS: usize = 256;
const MAX_WAIT: Duration = Duration::from_millis(MAX_WAIT_MS);
/// What a terminal takes for the end of input.
const CONTROL_D: u8 = 4;

#[derive(Default)]
pub struct Executions(Mutex<Table>);

#[derive(Default)]
struct Table {
    all: HashMap<ExecutionId, Arc<Execution>>,
    /// Oldest first, with the size of their logs.
    ended: VecDeque<(Arc<Execution>, usize)>,
    ended_bytes: usize,
}

struct Execution {
    id: ExecutionId,
    record: watch::Sender<Record>,
    cancelled: CancellationToken,
    /// A reader has been sent the exit.
    collected: AtomicBool,
    /// `None` once the input is closed.
    input: Mutex<Option<mpsc::Sender<Bytes>>>,
    inputs_taken: Mutex<VecDeque<Ticket>>,
    /// Kept past the end while processes linger, so that a cancellation still finds them.
    tree: Mutex<Option<Arc<Tree>>>,
    terminal: Mutex<Option<OwnedFd>>,
}

#[derive(Default)]
struct Record {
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

pub fn routes() -> Router<Arc<Agent>> {
    Router::new()
        .exchange(start)
        .exchange(|agent, Poll { id, read }, _| async move { agent.executions.get(&id)?.read(read).await })
        .exchange(|agent, input: Input, bytes| async move {
            Ok((agent.executions.get(&input.id)?.write(&input, bytes).await?, Bytes::new()))
        })
        .call(resize)
        .call(cancel)
}

async fn start(agent: Arc<Agent>, Start { id, command, read }: Start, stdin: Bytes) -> Result<(Progress, Bytes)> {
    let execution = match agent.executions.get(&id) {
        Ok(known) => known,
        Err(_) if agent.executions.running() as usize >= MAX_RUNNING => {
            let message = format!("the sandbox is running {MAX_RUNNING} commands, which is its limit");
            return Err(Failure::new(FailureKind::Busy, message));
        }
        Err(_) => {
            let (input, more_input) = mpsc::channel(1);
            let stays_open = command.keep_stdin_open || command.terminal.is_some();
            let execution = agent.executions.add(id, stays_open.then_some(input));
            tokio::spawn(supervise::supervise(agent, execution.clone(), command, stdin, more_input));
            execution
        }
    };
    execution.read(read).await
}

async fn resize(agent: Arc<Agent>, Resize { id, size }: Resize) -> Result<()> {
    let execution = agent.executions.get(&id)?;
    match &*lock(&execution.terminal) {
        Some(terminal) => streams::resize(terminal, size).about("resizing the terminal")?,
        None if execution.record.borrow().phase.is_over() => return Ok(()),
        None => return Err(Failure::new(FailureKind::Conflict, "the command has no terminal")),
    }
    // gVisor changes the size without telling anyone.
    if let (false, Some(tree)) = (agent.cgroups()?.is_vm(), &*lock(&execution.tree)) {
        tree.signal(Signal::WINCH);
    }
    Ok(())
}

async fn cancel(agent: Arc<Agent>, Cancel { id }: Cancel) -> Result<()> {
    let Ok(execution) = agent.executions.get(&id) else {
        // Its start may still be on the way, on a connection that the caller gave up.
        let refusal = Phase::Refused(unknown(&id));
        agent.executions.end(&agent.executions.add(id, None), refusal);
        return Ok(());
    };
    execution.cancelled.cancel();
    let _ = timeout(MAX_WAIT, execution.record.subscribe().wait_for(|record| record.phase.is_over())).await;
    execution.kill_tree().await;
    Ok(())
}

fn unknown(id: &ExecutionId) -> Failure {
    Failure::new(FailureKind::NotFound, format!("the sandbox does not hold execution {id}, or no longer"))
}

impl Executions {
    pub fn running(&self) -> u32 {
        let table = lock(&self.0);
        (table.all.len() - table.ended.len()) as u32
    }

    /// After a restore: a command must not wait for the reader of the guest that it was copied from.
    pub fn drop_followers(&self) {
        lock(&self.0).all.values().for_each(|execution| execution.drop_follower());
    }

    /// Also cancels them, which catches one that is starting while the rest are killed.
    pub fn forget_all(&self) {
        std::mem::take(&mut *lock(&self.0)).all.values().for_each(|execution| execution.cancelled.cancel());
    }

    fn get(&self, id: &ExecutionId) -> Result<Arc<Execution>> {
        lock(&self.0).all.get(id).cloned().ok_or_else(|| unknown(id))
    }

    fn add(&self, id: ExecutionId, input: Option<mpsc::Sender<Bytes>>) -> Arc<Execution> {
        let execution = Arc::new(Execution {
            id: id.clone(),
            record: watch::Sender::default(),
            cancelled: CancellationToken::new(),
            collected: AtomicBool::new(false),
            input: Mutex::new(input),
            inputs_taken: Mutex::default(),
            tree: Mutex::default(),
            terminal: Mutex::default(),
        });
        lock(&self.0).all.insert(id, execution.clone());
        execution
    }

    fn end(&self, execution: &Arc<Execution>, phase: Phase) {
        execution.record.send_modify(|record| record.phase = phase);
        let mut table = lock(&self.0);
        if !table.all.get(&execution.id).is_some_and(|known| Arc::ptr_eq(known, execution)) {
            return;
        }
        let bytes = execution.record.borrow().logs.iter().map(Log::kept_bytes).sum();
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
        self.record.send_modify(|record| {
            record.logs.iter_mut().zip(offsets).for_each(|(log, offset)| log.follower = read.follow.then_some(offset));
        });
        let has_news = |record: &Record| {
            let mut logs = record.logs.iter().zip(offsets);
            record.phase.is_over()
                || logs.any(|(log, offset)| match read.until {
                    Until::Output => log.end() > offset,
                    Until::Exit => read.follow && log.is_full(),
                })
        };
        let mut changes = self.record.subscribe();
        let _ = changes.wait_for(|record| !matches!(record.phase, Phase::Starting)).await;
        if read.wait_ms > 0 {
            let _ = timeout(MAX_WAIT.min(Duration::from_millis(read.wait_ms)), changes.wait_for(has_news)).await;
        }
        let record = changes.borrow();
        self.collected.fetch_or(record.phase.is_over(), Ordering::Relaxed);
        let exit = match &record.phase {
            Phase::Refused(failure) => return Err(failure.clone()),
            Phase::Ended(exit) => Some(*exit),
            Phase::Starting | Phase::Running => None,
        };
        let mut bytes = Vec::new();
        let [stdout, stderr] = [0, 1].map(|stream| record.logs[stream].read(offsets[stream], &mut bytes));
        Ok((Progress { stdout, stderr, exit }, bytes.into()))
    }

    /// False if the command's input stayed full.
    async fn write(&self, input: &Input, mut bytes: Bytes) -> Result<bool> {
        let is_replay = || lock(&self.inputs_taken).contains(&input.ticket);
        if is_replay() || self.record.borrow().phase.is_over() {
            return Ok(true);
        }
        let Some(queue) = lock(&self.input).clone() else {
            let closed = Failure::new(FailureKind::Conflict, "the command's stdin is closed");
            return if bytes.is_empty() { Ok(true) } else { Err(closed) };
        };
        let Ok(room) = timeout(MAX_WAIT, queue.reserve()).await else { return Ok(false) };
        if is_replay() {
            return Ok(true);
        }
        if input.close && lock(&self.terminal).is_some() {
            bytes = [&bytes[..], &[CONTROL_D]].concat().into();
        } else if input.close {
            lock(&self.input).take();
        }
        if let Ok(room) = room {
            room.send(bytes);
        }
        let mut taken = lock(&self.inputs_taken);
        taken.truncate(REMEMBERED_INPUTS - 1);
        taken.push_front(input.ticket);
        Ok(true)
    }

    fn append(&self, stream: usize, bytes: &[u8]) {
        self.record.send_modify(|record| record.logs[stream].append(bytes));
    }

    fn drop_follower(&self) {
        self.record.send_modify(|record| record.logs.iter_mut().for_each(|log| log.follower = None));
    }

    async fn kill_tree(&self) {
        let Some(tree) = lock(&self.tree).clone() else { return };
        let _ = off_thread(move || {
            tree.kill();
            Ok(())
        })
        .await;
    }
}
