//! An interactive shell on a pseudo-terminal.
//!
//! A terminal belongs to its connection: it leaves no record, and dropping it before the shell has
//! exited kills all that it started. It carries on through a fork. Through a pause it waits, and a
//! keystroke wakes the sandbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use sandlot_accounts::Caller;
use sandlot_api::SandboxId;
use sandlot_api::executions::TerminalQuery;
use sandlot_core::input::{self, MAX_ARGUMENT_BYTES};
use sandlot_core::{Error, Result, ids};
use sandlot_node::guest::{
    self, Command, ExecutionId, FailureKind, Guest, MAX_WAIT_MS, Output, Program, Read, TerminalSize,
};
use sandlot_sandboxes::{AwakeSandbox, Sandboxes};

const DEFAULT_SIZE: TerminalSize = TerminalSize { columns: 80, rows: 24 };
const MAX_SIDE: u16 = 1000;
const DEFAULT_TERM: &str = "xterm-256color";

pub enum Screen {
    Bytes(Bytes),
    /// The last item.
    Exit(i32),
}

/// Keeps its sandbox from pausing for idleness.
pub struct Terminal {
    sandboxes: Arc<Sandboxes>,
    caller: Caller,
    awake: AwakeSandbox,
    id: ExecutionId,
    has_exited: AtomicBool,
}

pub struct Terminals {
    sandboxes: Arc<Sandboxes>,
}

impl Terminals {
    pub(crate) fn new(sandboxes: &Arc<Sandboxes>) -> Self {
        Self { sandboxes: sandboxes.clone() }
    }

    pub async fn open_terminal(&self, caller: &Caller, id: &SandboxId, query: TerminalQuery) -> Result<Terminal> {
        let size = size(query.cols.unwrap_or(DEFAULT_SIZE.columns), query.rows.unwrap_or(DEFAULT_SIZE.rows))?;
        let term = input::name("term", query.term.as_deref().unwrap_or(DEFAULT_TERM))?;
        query.command.iter().try_for_each(|command| input::argument("command", command, MAX_ARGUMENT_BYTES))?;
        let awake = self.sandboxes.enter(caller, id).await?;
        let actor = awake.actor(query.user.as_deref(), query.cwd.as_deref()).await?;
        let command = &Command {
            env: awake.env([("TERM".to_owned(), term)]),
            terminal: Some(size),
            ..Command::new(query.command.map_or(Program::UserShell, Program::Shell), actor)
        };
        // Made before the start, so that a caller who hangs up during it leaves no shell.
        let terminal = Terminal {
            sandboxes: self.sandboxes.clone(),
            caller: caller.clone(),
            awake,
            id: ExecutionId::new(ids::random::<String>("term_")),
            has_exited: AtomicBool::new(false),
        };
        let (id, read) = (&terminal.id, Read { follow: true, ..Read::default() });
        terminal.call(|guest| async move { guest.start(id, command.clone(), Bytes::new(), read).await }).await?;
        Ok(terminal)
    }
}

impl Terminal {
    /// All that the shell writes, then its exit. The shell is held back rather than outrun the reader.
    pub fn screen(&self) -> impl Stream<Item = Result<Screen>> {
        let batches = stream::try_unfold(Some((self.awake.guest.clone(), 0)), async |state| {
            let Some((mut guest, offset)) = state else { return Ok::<_, Error>(None) };
            let Output { stdout, exit, .. } = self.read(&mut guest, offset).await?;
            self.has_exited.store(exit.is_some(), Ordering::Relaxed);
            let bytes = [stdout.head, stdout.tail].into_iter().filter(|bytes| !bytes.is_empty()).map(Screen::Bytes);
            let batch: Vec<_> = bytes.chain(exit.map(|exit| Screen::Exit(exit.code))).map(Ok).collect();
            Ok(Some((stream::iter(batch), exit.is_none().then_some((guest, stdout.end)))))
        });
        batches.try_flatten()
    }

    async fn read(&self, guest: &mut Guest, offset: u64) -> Result<Output> {
        let mut read = Read { stdout: offset, wait_ms: MAX_WAIT_MS, follow: true, ..Read::default() };
        loop {
            match guest.output(&self.id, read).await {
                Err(guest::Error::Node(_)) => {
                    *guest = self.sandboxes.next_guest(&self.awake.sandbox).await?;
                    // A restored guest may never reach the offset.
                    read.wait_ms = 0;
                }
                Err(guest::Error::Refused(failure)) if failure.kind == FailureKind::NotFound => break,
                Ok(output) if output.stdout.end < offset => break,
                outcome => return outcome.map_err(|error| self.awake.sandbox.explain_call(error)),
            }
        }
        Err(Error::conflict("the terminal is gone: the sandbox was restored, or lost its memory"))
    }

    pub async fn type_in(&self, keys: Bytes) -> Result<()> {
        self.sandboxes.send_input(&self.awake, &self.id, &keys, false).await
    }

    pub async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        let size = size(columns, rows)?;
        self.call(|guest| async move { guest.resize(&self.id, size).await }).await
    }

    /// Resolves when the key that opened the terminal no longer holds, or the sandbox ends.
    pub async fn cut_off(&self) -> Error {
        tokio::select! {
            error = self.awake.sandbox.ended() => error,
            error = self.caller.cut_off() => error,
        }
    }

    async fn call<T, F: Future<Output = guest::Result<T>>>(&self, call: impl Fn(Guest) -> F) -> Result<T> {
        self.sandboxes.call_guest(&self.awake.sandbox, self.awake.guest.clone(), call).await
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let (false, Ok(runtime)) = (*self.has_exited.get_mut(), tokio::runtime::Handle::try_current()) else { return };
        let (sandboxes, live, id) = (self.sandboxes.clone(), self.awake.sandbox.clone(), self.id.clone());
        runtime.spawn(async move {
            // A paused sandbox is not woken for this: the shell dies when it next runs.
            while let Ok(guest) = sandboxes.next_guest(&live).await {
                if !matches!(guest.cancel(&id).await, Err(guest::Error::Node(_))) {
                    return;
                }
            }
        });
    }
}

fn size(columns: u16, rows: u16) -> Result<TerminalSize> {
    input::within("cols", Some(columns), 1..=MAX_SIDE)?;
    input::within("rows", Some(rows), 1..=MAX_SIDE)?;
    Ok(TerminalSize { columns, rows })
}
