//! An interactive shell on a pseudo-terminal.
//!
//! A terminal leaves no record. By default it belongs to its connection, and dropping it before the shell has exited
//! kills all that it started. One that is kept runs until its shell exits. Callers may join either kind by its process
//! id. It carries on through a fork. Through a pause it waits, and a keystroke wakes the sandbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use sandlot_accounts::Caller;
use sandlot_api::SandboxId;
use sandlot_api::executions::TerminalQuery;
use sandlot_core::input::{self, MAX_ARGUMENT_BYTES};
use sandlot_core::{Error, Result, ids};
use sandlot_node::guest::{self, Command, ExecutionId, Program, Read, TerminalSize};
use sandlot_sandboxes::Sandboxes;

use crate::processes::{Process, ProcessEvent, Processes, TERMINAL_PREFIX, terminal_size};

const DEFAULT_SIZE: TerminalSize = TerminalSize { columns: 80, rows: 24 };
const DEFAULT_TERM: &str = "xterm-256color";
/// How much of the latest output a caller who joins is shown first.
const REPLAYED_BYTES: u64 = 64 << 10;

/// What a door may choose beyond a [`TerminalQuery`].
#[derive(Default)]
pub struct TerminalOptions {
    /// In place of the query's `command`.
    pub argv: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    pub timeout_ms: Option<u64>,
}

pub struct Terminal {
    pub process: Arc<Process>,
    kills_on_drop: AtomicBool,
}

pub struct Terminals {
    sandboxes: Arc<Sandboxes>,
    processes: Arc<Processes>,
}

impl Terminals {
    pub(crate) fn new(sandboxes: &Arc<Sandboxes>, processes: &Arc<Processes>) -> Self {
        Self { sandboxes: sandboxes.clone(), processes: processes.clone() }
    }

    pub async fn open_terminal(
        &self,
        caller: &Caller,
        id: &SandboxId,
        query: TerminalQuery,
        options: TerminalOptions,
    ) -> Result<Terminal> {
        if let Some(pid) = query.pid {
            return self.join(caller, id, pid, query).await;
        }
        let size = terminal_size(query.cols.unwrap_or(DEFAULT_SIZE.columns), query.rows.unwrap_or(DEFAULT_SIZE.rows))?;
        let term = input::name("term", query.term.as_deref().unwrap_or(DEFAULT_TERM))?;
        query.command.iter().try_for_each(|command| input::argument("command", command, MAX_ARGUMENT_BYTES))?;
        input::env(&options.env)?;
        let (awake, is_kept) = (self.sandboxes.enter(caller, id).await?, query.keep == Some(true));
        if is_kept {
            // An old agent refuses this, and could not give the terminal back later.
            self.processes.running(&awake).await?;
        }
        let actor = awake.actor(query.user.as_deref(), query.cwd.as_deref()).await?;
        let program = options.argv.map(Program::Argv).or(query.command.map(Program::Shell));
        let command = &Command {
            env: awake.env([("TERM".to_owned(), term)].into_iter().chain(options.env)),
            terminal: Some(size),
            timeout_ms: options.timeout_ms,
            ..Command::new(program.unwrap_or(Program::UserShell), actor)
        };
        let guest_id = &ExecutionId::new(ids::random::<String>(TERMINAL_PREFIX));
        let mut process = self.processes.handle(caller, awake.clone(), guest_id.clone());
        // A kept terminal is never held back, since its reader may not return.
        process.follows = !is_kept;
        // Made before the start, so that a caller who hangs up during it leaves no shell.
        let starting = Terminal::new(self.processes.handle(caller, awake, guest_id.clone()), true);
        let read = Read { follow: process.follows, ..Read::default() };
        let start =
            process.call(|guest| async move { guest.start(guest_id, command.clone(), Bytes::new(), read).await });
        process.pid = start.await?.pid;
        starting.kills_on_drop.store(false, Ordering::Relaxed);
        Ok(Terminal::new(process, !is_kept))
    }

    async fn join(&self, caller: &Caller, id: &SandboxId, pid: u32, query: TerminalQuery) -> Result<Terminal> {
        if [query.command, query.cwd, query.user, query.term].iter().any(Option::is_some) {
            return Err(Error::invalid(
                "pid joins a terminal that runs already: leave out command, cwd, user and term",
            ));
        }
        let mut process = self.processes.find_process(caller, id, pid).await?;
        if !process.is_terminal {
            return Err(Error::conflict(format!("pid {pid} is a command with no terminal")));
        }
        process.offsets[0] = process.offsets[0].saturating_sub(REPLAYED_BYTES);
        match (query.cols, query.rows) {
            (Some(columns), Some(rows)) => process.resize(columns, rows).await?,
            (None, None) => {}
            _ => return Err(Error::invalid("with pid, give both cols and rows, or neither")),
        }
        Ok(Terminal::new(process, false))
    }
}

impl Terminal {
    fn new(process: Process, kills_on_drop: bool) -> Self {
        Self { process: Arc::new(process), kills_on_drop: kills_on_drop.into() }
    }

    /// All that the shell writes, then its exit.
    pub fn screen(&self) -> impl Stream<Item = Result<ProcessEvent>> {
        self.process.clone().events().inspect_ok(|event| {
            self.kills_on_drop.fetch_and(!matches!(event, ProcessEvent::Exit(_)), Ordering::Relaxed);
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let (true, Ok(runtime)) = (*self.kills_on_drop.get_mut(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        let Process { sandboxes, awake, id, .. } = &*self.process;
        let (sandboxes, live, id) = (sandboxes.clone(), awake.sandbox.clone(), id.clone());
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
