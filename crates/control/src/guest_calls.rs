//! What commands, files, previews and terminals share when they call a guest.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sandlot_api::ErrorKind;
use sandlot_node::guest::{self, Actor, ExecutionId, Failure, FailureKind, Guest};
use sandlot_protocol::Ticket;
use tokio::time::sleep;

use crate::{Awake, Caller, Control, Error, Live, Result};

pub(crate) const MAX_PATH_BYTES: usize = 4095;
/// How often one call is repeated because a pause or a restore got in its way.
pub(crate) const MAX_INTERRUPTIONS: usize = 16;
/// Between looks for a guest, so that no state of the sandbox can make a loop spin.
const LOOK_PAUSE: Duration = Duration::from_millis(50);

impl Control {
    /// Makes a call that is safe to repeat. If a pause or restore got in its way, wakes the sandbox and repeats it.
    pub(crate) async fn call_guest<T, F>(
        self: &Arc<Self>,
        live: &Arc<Live>,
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
        outcome.map_err(|error| explain(live, error))
    }

    /// Appends to the input of a command or a terminal exactly once, however many pauses get in the way.
    pub(crate) async fn send_input(
        self: &Arc<Self>,
        awake: &Awake,
        id: &ExecutionId,
        bytes: &Bytes,
        close: bool,
    ) -> Result<()> {
        let ticket = Ticket(rand::random());
        let write = |guest: Guest| async move { guest.write_stdin(id, bytes.clone(), close, ticket).await };
        self.call_guest(&awake.sandbox, awake.guest.clone(), write).await
    }

    /// Waits until the sandbox has a running guest, without waking it. Fails only if the sandbox ends.
    pub(crate) async fn next_guest(&self, live: &Live) -> Result<Guest> {
        loop {
            sleep(LOOK_PAUSE).await;
            live.running().await?;
            if let Ok(Some(guest)) = self.peek(live).await {
                return Ok(guest);
            }
        }
    }
}

impl From<guest::Error> for Error {
    fn from(error: guest::Error) -> Self {
        match error {
            guest::Error::Refused(Failure { kind, message }) => match kind {
                FailureKind::Invalid => Self::invalid(message),
                FailureKind::NotFound => Self::not_found(message),
                FailureKind::Forbidden => Self::forbidden(message),
                FailureKind::TooLarge => Self::too_large(message),
                FailureKind::Busy => Self::limit(message),
                FailureKind::Conflict
                | FailureKind::DiskFull
                | FailureKind::NotListening
                | FailureKind::Unsupported => Self::conflict(message),
                FailureKind::Unauthorized | FailureKind::Internal => Self::unavailable(message),
            },
            guest::Error::Upload(_) => Self::invalid(error.to_string()),
            guest::Error::Node(sandlot_node::Error::NotRunning) => {
                Self::conflict("the sandbox was paused or restored during the call")
            }
            guest::Error::Node(error) => error.into(),
            guest::Error::Unresponsive | guest::Error::Garbled(_) => Self::unavailable(error.to_string()),
        }
    }
}

/// If the sandbox is ending, that is why its guest gave no answer.
pub(crate) fn explain(live: &Live, error: guest::Error) -> Error {
    match error {
        guest::Error::Refused(_) | guest::Error::Upload(_) => error.into(),
        _ => live.check_alive().err().unwrap_or_else(|| error.into()),
    }
}

/// Resolves when the caller's key no longer holds, with the error that ends its streams.
pub(crate) async fn cut_off(caller: &Caller) -> Error {
    caller.revoked().await;
    key_lapsed()
}

pub(crate) fn key_lapsed() -> Error {
    Error::new(ErrorKind::Unauthorized, "the key was revoked or has expired")
}

/// Drops `work`, as a hang-up would, when the caller's key no longer holds.
pub(crate) async fn unless_cut_off<T>(caller: &Caller, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        error = cut_off(caller) => Err(error),
        outcome = work => Ok(outcome),
    }
}

/// Whose rights a call has and where it starts, given what the caller chose.
pub(crate) async fn actor(awake: &Awake, user: Option<&str>, cwd: Option<&str>) -> Result<Actor> {
    let (user, never_root) = (awake.user(user)?, !awake.allows_root());
    let actor = Actor { user, cwd: awake.workdir().to_owned(), make_cwd: true, never_root };
    let Some(cwd) = cwd else { return Ok(actor) };
    check_text("cwd", cwd, MAX_PATH_BYTES)?;
    Ok(Actor { cwd: absolute(awake, &actor, cwd).await?, make_cwd: false, ..actor })
}

/// `~` is the home of the actor's user, and any other relative path starts in its working directory.
pub(crate) async fn absolute(awake: &Awake, actor: &Actor, path: &str) -> Result<String> {
    let home = || async {
        awake.guest.home(actor).await.map_err(|error| match error {
            guest::Error::Refused(Failure { kind: FailureKind::Unsupported, .. }) => {
                Error::invalid("this sandbox was started by an older release, which knows no ~: give an absolute path")
            }
            error => explain(&awake.sandbox, error),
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

/// Refuses text that a system call could not take.
pub(crate) fn check_text(field: &str, text: &str, max_bytes: usize) -> Result<()> {
    let problem = match text {
        "" => "must not be empty".to_owned(),
        _ if text.contains('\0') => "must not hold NUL".to_owned(),
        _ if text.len() > max_bytes => format!("must be at most {max_bytes} bytes"),
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("{field} {problem}")))
}
