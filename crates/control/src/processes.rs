//! The commands and terminals that run in a sandbox now, by their process ids.
//!
//! The agent is asked each time and nothing is stored. So these calls also reach what has no execution: terminals, and
//! the commands that a fork or a snapshot copied.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use sandlot_accounts::Caller;
use sandlot_api::executions::OutputStream;
use sandlot_api::processes::{self as api, SendSignal, SignalSent};
use sandlot_api::{ErrorCode, ExecutionId, SandboxId};
use sandlot_core::{Error, Result, input};
use sandlot_node::guest::{
    self, Excerpt, FailureKind, Guest, MAX_WAIT_MS, Outcome, Output, Program, Read, Running, TerminalSize, Ticket,
};
use sandlot_sandboxes::{AwakeSandbox, Sandboxes};

use crate::executions::{Executions, command_line};
use crate::signals;

pub(crate) const TERMINAL_PREFIX: &str = "term_";
const MAX_TERMINAL_SIDE: u16 = 1000;

pub struct Processes {
    sandboxes: Arc<Sandboxes>,
    executions: Arc<Executions>,
}

impl Processes {
    pub(crate) fn new(sandboxes: &Arc<Sandboxes>, executions: &Arc<Executions>) -> Arc<Self> {
        Arc::new(Self { sandboxes: sandboxes.clone(), executions: executions.clone() })
    }

    /// Those that callers started, by process id. What the server runs for its own features is left out.
    pub(crate) async fn running(&self, awake: &AwakeSandbox) -> Result<Vec<Running>> {
        let list = |guest: Guest| async move { guest.running().await };
        let mut all = self.sandboxes.call_guest(&awake.sandbox, awake.guest.clone(), list).await?;
        all.retain(|one| [ExecutionId::PREFIX, TERMINAL_PREFIX].iter().any(|own| one.id.to_string().starts_with(own)));
        all.sort_by_key(|one| one.pid);
        Ok(all)
    }

    pub async fn list_processes(&self, caller: &Caller, id: &SandboxId) -> Result<Vec<api::Process>> {
        let view = |Running { id: guest_id, pid, program, user, cwd, is_terminal, .. }| {
            let (command, argv) = match program {
                Program::Shell(script) => (Some(script), None),
                Program::Argv(argv) => (Some(command_line(&argv)), Some(argv)),
                Program::UserShell => (None, None),
            };
            let execution = ExecutionId::new(guest_id.to_string());
            let execution_id = self.executions.is_running_in(id, &execution).then_some(execution);
            api::Process { pid, execution_id, command, argv, user, cwd, terminal: is_terminal }
        };
        Ok(self.running(&self.sandboxes.enter(caller, id).await?).await?.into_iter().map(view).collect())
    }

    /// Its output is read from now on.
    pub async fn find_process(&self, caller: &Caller, id: &SandboxId, pid: u32) -> Result<Process> {
        let awake = self.sandboxes.enter(caller, id).await?;
        let found = self.running(&awake).await?.into_iter().find(|one| one.pid == pid).ok_or_else(|| no_such(pid))?;
        // Typing into root's shell is using root.
        awake.user(Some(&found.user))?;
        let (is_terminal, offsets) = (found.is_terminal, found.written);
        Ok(Process { pid: Some(pid), is_terminal, offsets, ..self.handle(caller, awake, found.id) })
    }

    pub(crate) fn handle(&self, caller: &Caller, awake: AwakeSandbox, id: guest::ExecutionId) -> Process {
        let (sandboxes, caller) = (self.sandboxes.clone(), caller.clone());
        Process { sandboxes, caller, awake, id, pid: None, is_terminal: true, offsets: [0; 2], follows: false }
    }

    /// Signals the process's group.
    pub async fn signal_process(
        &self,
        caller: &Caller,
        id: &SandboxId,
        pid: u32,
        request: SendSignal,
    ) -> Result<SignalSent> {
        let number = signals::number(&request.signal)?;
        let (process, ticket) = (&self.find_process(caller, id, pid).await?, Ticket(rand::random()));
        let is_sent = process.call(|guest| async move { guest.signal(&process.id, number, ticket).await }).await?;
        is_sent.then(|| SignalSent { pid, signal: signals::name(number) }).ok_or_else(|| no_such(pid))
    }
}

fn no_such(pid: u32) -> Error {
    Error::not_found(format!("no command or terminal with pid {pid} is running")).with_code(ErrorCode::ProcessNotFound)
}

pub enum ProcessEvent {
    Output(OutputStream, Bytes),
    /// This many bytes were no longer kept when they were read.
    Skipped(OutputStream, u64),
    /// The last item.
    Exit(ProcessExit),
}

pub struct ProcessExit {
    /// As an execution's `exit_code`.
    pub code: i32,
    /// The name of the signal that killed it.
    pub signal: Option<String>,
    pub has_timed_out: bool,
}

/// One caller's hold on a process. It keeps the sandbox from pausing for idleness.
pub struct Process {
    pub(crate) sandboxes: Arc<Sandboxes>,
    caller: Caller,
    pub(crate) awake: AwakeSandbox,
    pub(crate) id: guest::ExecutionId,
    /// `None` if the sandbox's agent is too old to tell.
    pub pid: Option<u32>,
    pub is_terminal: bool,
    /// Where reading starts, in `stdout` and `stderr`.
    pub(crate) offsets: [u64; 2],
    /// The process is held back rather than outrun this reader.
    pub(crate) follows: bool,
}

impl Process {
    /// What it writes, then its exit. Through a pause this waits, and does not wake the sandbox.
    pub fn events(self: Arc<Self>) -> impl Stream<Item = Result<ProcessEvent>> {
        let first = Some((self.awake.guest.clone(), self.offsets));
        let batches = stream::try_unfold(first, move |state| {
            let process = self.clone();
            async move {
                let Some((mut guest, offsets)) = state else { return Ok::<_, Error>(None) };
                let read = process.caller.unless_cut_off(process.read(&mut guest, offsets));
                let Output { stdout, stderr, exit, .. } = read.await??;
                let next = exit.is_none().then_some((guest, [stdout.end, stderr.end]));
                let exit = exit.map(|exit| ProcessExit {
                    code: exit.code,
                    signal: exit.signal.map(signals::name),
                    has_timed_out: exit.outcome == Outcome::TimedOut,
                });
                let output = events_of(OutputStream::Stdout, stdout).chain(events_of(OutputStream::Stderr, stderr));
                Ok(Some((stream::iter(output.chain(exit.map(ProcessEvent::Exit)).map(Ok)), next)))
            }
        });
        batches.try_flatten()
    }

    async fn read(&self, guest: &mut Guest, [stdout, stderr]: [u64; 2]) -> Result<Output> {
        let mut read = Read { stdout, stderr, wait_ms: MAX_WAIT_MS, follow: self.follows, ..Read::default() };
        loop {
            match if self.follows { guest.output(&self.id, read).await } else { guest.peek(&self.id, read).await } {
                Err(guest::Error::Node(_)) => {
                    *guest = self.sandboxes.next_guest(&self.awake.sandbox).await?;
                    // A restored guest may never reach the offset.
                    read.wait_ms = 0;
                }
                Err(guest::Error::Refused(failure)) if failure.kind == FailureKind::NotFound => break,
                Ok(output) if output.stdout.end < stdout || output.stderr.end < stderr => break,
                outcome => return outcome.map_err(|error| self.awake.sandbox.explain_call(error)),
            }
        }
        let what = if self.is_terminal { "terminal" } else { "command" };
        Err(Error::conflict(format!("the {what} is gone: the sandbox was restored, or lost its memory")))
    }

    pub async fn send_input(&self, bytes: Bytes, close: bool) -> Result<()> {
        self.caller.unless_cut_off(self.sandboxes.send_input(&self.awake, &self.id, &bytes, close)).await?
    }

    pub async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        let size = terminal_size(columns, rows)?;
        self.call(|guest| async move { guest.resize(&self.id, size).await }).await
    }

    /// Resolves when the caller's key no longer holds, or the sandbox ends.
    pub async fn cut_off(&self) -> Error {
        tokio::select! {
            error = self.awake.sandbox.ended() => error,
            error = self.caller.cut_off() => error,
        }
    }

    pub(crate) async fn call<T, F: Future<Output = guest::Result<T>>>(&self, call: impl Fn(Guest) -> F) -> Result<T> {
        self.sandboxes.call_guest(&self.awake.sandbox, self.awake.guest.clone(), call).await
    }
}

fn events_of(stream: OutputStream, Excerpt { head, skipped, tail, .. }: Excerpt) -> impl Iterator<Item = ProcessEvent> {
    let output = |bytes: Bytes| (!bytes.is_empty()).then_some(ProcessEvent::Output(stream, bytes));
    [output(head), (skipped > 0).then_some(ProcessEvent::Skipped(stream, skipped)), output(tail)].into_iter().flatten()
}

pub(crate) fn terminal_size(columns: u16, rows: u16) -> Result<TerminalSize> {
    input::within("cols", Some(columns), 1..=MAX_TERMINAL_SIDE)?;
    input::within("rows", Some(rows), 1..=MAX_TERMINAL_SIDE)?;
    Ok(TerminalSize { columns, rows })
}
