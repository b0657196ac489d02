//! What commands, files, previews and terminals share when they call a guest.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sandlot_core::input::{self, MAX_PATH_BYTES};
use sandlot_core::{Error, Result};
use sandlot_node::guest::{self, Actor, ExecutionId, Failure, FailureKind, Guest};
use sandlot_protocol::Ticket;
use tokio::time::sleep;

use crate::{AwakeSandbox, LiveSandbox, Sandboxes};

/// How often one call is repeated because a pause or a restore got in its way.
pub(crate) const MAX_INTERRUPTIONS: usize = 16;
/// The wait between two looks for a guest, so that no state of the sandbox can make a loop spin.
const LOOK_PAUSE: Duration = Duration::from_millis(50);

impl Sandboxes {
    /// Makes a call that is safe to repeat. If a pause or restore got in its way, wakes the sandbox and repeats it.
    pub async fn call_guest<T, F>(
        self: &Arc<Self>,
        live: &Arc<LiveSandbox>,
        guest: Guest,
        call: impl Fn(Guest) -> F,
    ) -> Result<T>
    where
        F: Future<Output = guest::Result<T>>,
    {
        let mut outcome = call(guest).await;
        for _ in 0..MAX_INTERRUPTIONS {
            if !matches!(outcome, Err(guest::Error::Node(sandlot_node::Error::NotRunning))) {
                break;
            }
            outcome = call(self.wake(live).await?.guest).await;
        }
        outcome.map_err(|error| live.explain_call(error))
    }

    /// Appends to the input of a command or a terminal exactly once, however many pauses get in the way.
    pub async fn send_input(
        self: &Arc<Self>,
        awake: &AwakeSandbox,
        id: &ExecutionId,
        bytes: &Bytes,
        close: bool,
    ) -> Result<()> {
        let ticket = Ticket(rand::random());
        let write = |guest: Guest| async move { guest.write_stdin(id, bytes.clone(), close, ticket).await };
        self.call_guest(&awake.sandbox, awake.guest.clone(), write).await
    }

    /// Waits until the sandbox has a running guest, without waking it. Fails only if the sandbox ends.
    pub async fn next_guest(&self, live: &LiveSandbox) -> Result<Guest> {
        loop {
            sleep(LOOK_PAUSE).await;
            live.running().await?;
            if let Ok(Some(guest)) = self.peek(live).await {
                return Ok(guest);
            }
        }
    }
}

impl LiveSandbox {
    /// If the sandbox is ending, that is why its guest gave no answer.
    pub fn explain_call(&self, error: guest::Error) -> Error {
        match error {
            guest::Error::Refused(_) | guest::Error::Upload(_) => error.into(),
            guest::Error::Node(error @ sandlot_node::Error::Ended(_)) => self.explain(error),
            _ => self.check_alive().err().unwrap_or_else(|| error.into()),
        }
    }
}

impl AwakeSandbox {
    /// Whose rights a call has and where it starts, given what the caller chose.
    pub async fn actor(&self, user: Option<&str>, cwd: Option<&str>) -> Result<Actor> {
        let (user, never_root) = (self.user(user)?, !self.allows_root());
        let actor = Actor { user, cwd: self.workdir().to_owned(), make_cwd: true, never_root, ..Actor::default() };
        let Some(cwd) = cwd else { return Ok(actor) };
        input::argument("cwd", cwd, MAX_PATH_BYTES)?;
        Ok(Actor { cwd: self.absolute(&actor, cwd).await?, make_cwd: false, ..actor })
    }

    /// `~` is the home of the actor's user, and any other relative path starts in its working directory.
    pub async fn absolute(&self, actor: &Actor, path: &str) -> Result<String> {
        let home = || async {
            self.guest.home(actor).await.map_err(|error| match error {
                guest::Error::Refused(Failure { kind: FailureKind::Unsupported, .. }) => Error::invalid(
                    "this sandbox was started by an older release, which knows no ~: give an absolute path",
                )
                .with_code(sandlot_api::ErrorCode::AgentOutdated),
                error => self.sandbox.explain_call(error),
            })
        };
        let (base, rest) = match path.split_once('/').unwrap_or((path, "")) {
            ("", _) => return Ok(path.to_owned()),
            ("~", rest) => (home().await?, rest),
            (".", rest) => (actor.cwd.clone(), rest),
            _ => (actor.cwd.clone(), path),
        };
        let base = base.trim_end_matches('/');
        Ok(if matches!(path, "." | "~") && !base.is_empty() { base.to_owned() } else { format!("{base}/{rest}") })
    }
}
