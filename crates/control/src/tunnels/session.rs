//! The command of one SSH session, on pipes or on a terminal.
//!
//! It belongs to its connection and leaves no record. Its streams have no limit and lose nothing, since the command
//! is held back rather than outrun its reader. Through a pause it waits, and input wakes the sandbox.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures_util::{Stream, stream};
use sandlot_core::input::{self, MAX_ARGUMENT_BYTES};
use sandlot_core::{Error, Result, ids};
use sandlot_node::guest::{
    self, Command, Excerpt, ExecutionId, FailureKind, Guest, MAX_WAIT_MS, Output, Program, Read, TerminalSize,
};
use sandlot_sandboxes::{AwakeSandbox, Sandboxes};

const DEFAULT_SIZE: TerminalSize = TerminalSize { columns: 80, rows: 24 };
const MAX_SIDE: u32 = 1000;

pub struct SessionRequest {
    /// The sandbox's own by default.
    pub user: Option<String>,
    pub job: Job,
    /// Over the sandbox's variables.
    pub env: BTreeMap<String, String>,
    pub terminal: Option<Terminal>,
}

pub enum Job {
    Shell,
    Command(String),
    Sftp,
}

/// A side of zero is unknown.
pub struct Terminal {
    pub columns: u32,
    pub rows: u32,
}

pub struct Printed {
    pub stdout: Bytes,
    pub stderr: Bytes,
    /// Set in the last item.
    pub exit_code: Option<i32>,
}

/// Dropping it before the command has exited hangs the command up.
pub struct Session {
    sandboxes: Arc<Sandboxes>,
    awake: AwakeSandbox,
    id: ExecutionId,
    has_terminal: bool,
    has_exited: AtomicBool,
}

impl Terminal {
    fn size(&self) -> TerminalSize {
        let side = |given: u32, default| if given == 0 { default } else { given.min(MAX_SIDE) as u16 };
        TerminalSize { columns: side(self.columns, DEFAULT_SIZE.columns), rows: side(self.rows, DEFAULT_SIZE.rows) }
    }
}

/// What follows `scp`, if the command is one that the client of `scp -O` writes.
fn scp_arguments(command: &str) -> Option<&str> {
    let arguments = command.strip_prefix("scp ")?;
    let mut flags = arguments.split(' ').skip_while(|word| ["-v", "-r", "-p", "-d"].contains(word));
    matches!(flags.next(), Some("-t" | "-f")).then_some(arguments)
}

async fn program(awake: &AwakeSandbox, job: Job) -> Result<Program> {
    let explain = |error| awake.sandbox.explain_call(error);
    match job {
        Job::Shell => Ok(Program::UserShell),
        Job::Sftp => awake.guest.sftp_program().await.map_err(explain)?.ok_or_else(|| {
            Error::conflict("this sandbox was started by an older release, which has no SFTP: use sandlot cp or rsync")
        }),
        Job::Command(command) => {
            input::argument("the command", &command, MAX_ARGUMENT_BYTES)?;
            let own = match scp_arguments(&command) {
                Some(arguments) => awake.guest.scp_program(arguments).await.map_err(explain)?,
                None => None,
            };
            Ok(own.unwrap_or(Program::Shell(command)))
        }
    }
}

impl Session {
    pub(super) async fn start(
        sandboxes: &Arc<Sandboxes>,
        awake: AwakeSandbox,
        request: SessionRequest,
    ) -> Result<Self> {
        input::env(&request.env)?;
        let mut actor = awake.actor(request.user.as_deref(), None).await?;
        // Clients take a relative path to be in the home directory, and turn `~/x` into one.
        match awake.guest.home(&actor).await {
            Ok(home) => actor.cwd = home,
            Err(guest::Error::Refused(failure)) if failure.kind == FailureKind::Unsupported => {}
            Err(error) => return Err(awake.sandbox.explain_call(error)),
        }
        let command = &Command {
            env: awake.env(request.env),
            keep_stdin_open: true,
            terminal: request.terminal.as_ref().map(Terminal::size),
            ..Command::new(program(&awake, request.job).await?, actor)
        };
        // Made before the start, so that a client that leaves during it leaves no command.
        let session = Self {
            sandboxes: sandboxes.clone(),
            awake,
            id: ExecutionId::new(ids::random::<String>("ssh_")),
            has_terminal: request.terminal.is_some(),
            has_exited: AtomicBool::new(false),
        };
        let (id, read) = (&session.id, Read { follow: true, ..Read::default() });
        session.call(|guest| async move { guest.start(id, command.clone(), Bytes::new(), read).await }).await?;
        Ok(session)
    }

    /// All that the command writes, and how it ends.
    pub fn output(&self) -> impl Stream<Item = Result<Printed>> {
        stream::try_unfold(Some((self.awake.guest.clone(), 0, 0)), move |state| async move {
            let Some((mut guest, stdout, stderr)) = state else { return Ok(None) };
            let read = Read { stdout, stderr, wait_ms: MAX_WAIT_MS, follow: true, ..Read::default() };
            let Output { stdout, stderr, exit, .. } = self.read(&mut guest, read).await?;
            self.has_exited.store(exit.is_some(), Ordering::Relaxed);
            let next = exit.is_none().then_some((guest, stdout.end, stderr.end));
            let exit_code = exit.map(|exit| exit.code);
            Ok(Some((Printed { stdout: self.whole(stdout)?, stderr: self.whole(stderr)?, exit_code }, next)))
        })
    }

    /// The guest stops waiting for a reader that stalls for long, and for a moment after a resume. A screen can do
    /// without what was dropped meanwhile, but a pipe cannot.
    fn whole(&self, excerpt: Excerpt) -> Result<Bytes> {
        match excerpt.skipped {
            0 => Ok(excerpt.head),
            _ if self.has_terminal => Ok([excerpt.head, excerpt.tail].concat().into()),
            lost => Err(Error::conflict(format!("{lost} bytes of the output were lost, in a pause or a long stall"))),
        }
    }

    async fn read(&self, guest: &mut Guest, mut read: Read) -> Result<Output> {
        loop {
            match guest.output(&self.id, read).await {
                Err(guest::Error::Node(_)) => {
                    *guest = self.sandboxes.next_guest(&self.awake.sandbox).await?;
                    // A restored guest may never reach the offsets.
                    read.wait_ms = 0;
                }
                Err(guest::Error::Refused(failure)) if failure.kind == FailureKind::NotFound => break,
                Ok(output) if output.stdout.end < read.stdout || output.stderr.end < read.stderr => break,
                outcome => return outcome.map_err(|error| self.awake.sandbox.explain_call(error)),
            }
        }
        Err(Error::conflict("the command is gone: the sandbox was restored, or lost its memory"))
    }

    /// Waits while the command lags behind.
    pub async fn write(&self, bytes: Bytes) -> Result<()> {
        self.sandboxes.send_input(&self.awake, &self.id, &bytes, false).await
    }

    /// As with `sshd`, the input of a terminal does not end.
    pub async fn close_input(&self) -> Result<()> {
        if self.has_terminal {
            return Ok(());
        }
        self.sandboxes.send_input(&self.awake, &self.id, &Bytes::new(), true).await
    }

    pub async fn resize(&self, terminal: Terminal) -> Result<()> {
        if !self.has_terminal {
            return Ok(());
        }
        let size = terminal.size();
        self.call(|guest| async move { guest.resize(&self.id, size).await }).await
    }

    async fn call<T, F: Future<Output = guest::Result<T>>>(&self, call: impl Fn(Guest) -> F) -> Result<T> {
        self.sandboxes.call_guest(&self.awake.sandbox, self.awake.guest.clone(), call).await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let (false, Ok(runtime)) = (*self.has_exited.get_mut(), tokio::runtime::Handle::try_current()) else { return };
        let (sandboxes, live, id) = (self.sandboxes.clone(), self.awake.sandbox.clone(), self.id.clone());
        runtime.spawn(async move {
            // A paused sandbox is not woken for this: the command is told when it next runs.
            while let Ok(guest) = sandboxes.next_guest(&live).await {
                if !matches!(guest.hang_up(&id).await, Err(guest::Error::Node(_))) {
                    return;
                }
            }
        });
    }
}
