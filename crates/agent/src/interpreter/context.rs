//! One context: its settings, and the turns that cells take on its kernel.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sandlot_protocol::interpreter::{self as protocol, Defaults, Language, Run, Variables};
use sandlot_protocol::{Actor, Failure, FailureKind, Ticket};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::cell::{Cell, Outcome};
use super::kernel::{Ending, Kernel, Launcher};
use super::shell;
use crate::error::Result;

const STATE_IS_LOST: &str = "The context has lost its variables, and its next cell runs in a new kernel";

pub(super) struct Context {
    pub made_by: Ticket,
    pub name: String,
    pub language: Language,
    launcher: Arc<Launcher>,
    actor: Actor,
    env: Variables,
    /// Held for a start or a cell. Waiters get it in the order in which they came.
    kernel: tokio::sync::Mutex<Option<Kernel>>,
    has_started: AtomicBool,
    closed: CancellationToken,
    /// A child of `closed`. A restart cancels and replaces it, which ends the cells that run or wait.
    until_restart: Mutex<CancellationToken>,
}

impl Context {
    pub fn new(
        launcher: Arc<Launcher>,
        made_by: Ticket,
        name: String,
        language: Language,
        actor: Actor,
        env: Variables,
    ) -> Arc<Self> {
        let closed = CancellationToken::new();
        let until_restart = Mutex::new(closed.child_token());
        let (kernel, has_started) = Default::default();
        Arc::new(Self { made_by, name, language, launcher, actor, env, kernel, has_started, closed, until_restart })
    }

    pub fn view(&self) -> protocol::Context {
        let Actor { user, cwd, .. } = self.actor.clone();
        protocol::Context { name: self.name.clone(), language: self.language, user, cwd, is_busy: self.is_busy() }
    }

    pub fn is_busy(&self) -> bool {
        self.kernel.try_lock().is_err()
    }

    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    /// Ends its cells, and lets no other begin.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// After [`Self::close`], kills the kernel with all that it started.
    pub async fn stopped(&self) {
        stop(&mut *self.kernel.lock().await).await;
    }

    pub async fn start(&self, defaults: &Defaults) -> Result<()> {
        let start = async { self.started(&mut *self.kernel.lock().await, defaults).await.map(drop) };
        let deleted = || Failure::new(FailureKind::Conflict, "the context was deleted while it started");
        self.closed.run_until_cancelled(start).await.unwrap_or_else(|| Err(deleted()))
    }

    pub async fn restart(&self, defaults: &Defaults) -> Result<()> {
        std::mem::replace(&mut *self.until_restart.lock(), self.closed.child_token()).cancel();
        stop(&mut *self.kernel.lock().await).await;
        self.start(defaults).await
    }

    async fn started<'a>(&self, slot: &'a mut Option<Kernel>, defaults: &Defaults) -> Result<&'a mut Kernel> {
        let kernel = match slot.take() {
            Some(kernel) => kernel,
            None => {
                let actor = Actor { never_root: defaults.actor.never_root, ..self.actor.clone() };
                let env = defaults.env.clone().into_iter().chain(self.env.clone()).collect();
                self.launcher.start(self.language, actor, env).await?
            }
        };
        self.has_started.store(true, Ordering::Relaxed);
        Ok(slot.insert(kernel))
    }

    pub async fn run(&self, cell: &Arc<Cell>, call: &Run) -> Result<Outcome> {
        let until_restart = self.until_restart.lock().clone();
        until_restart.run_until_cancelled(self.run_in_turn(cell, call)).await.unwrap_or_else(|| {
            Ok(Outcome::failed("ContextRestarted", "the context was restarted or deleted before the cell ended".into()))
        })
    }

    async fn run_in_turn(&self, cell: &Arc<Cell>, call: &Run) -> Result<Outcome> {
        let (limit, ms) = (Duration::from_millis(call.timeout_ms), call.timeout_ms);
        if self.language == Language::Bash {
            shell::check(&call.code, &call.env)?;
        }
        let mut slot = tokio::select! {
            biased;
            slot = self.kernel.lock() => slot,
            () = cell.interrupted.cancelled() => return Ok(interrupted()),
            () = sleep(limit) => {
                let value = format!("the cell was not run: earlier cells kept the context busy for {ms} ms");
                return Ok(Outcome::failed("TimeoutError", value));
            }
        };
        // Code that counts on a variable or a working directory must not run without them unannounced.
        if let Some(how) = slot.as_ref().and_then(Kernel::death) {
            *slot = None;
            let value = format!("the cell was not run: since the last one, the kernel {how}. {STATE_IS_LOST}");
            return Ok(Outcome::failed("KernelDied", value));
        }
        let kernel = self.started(&mut slot, &call.defaults).await?;
        if call.defaults.actor.never_root && !kernel.actor.never_root {
            let message = "the context was started while the account could use root, and now it may not \
                (allow_root = false): restart or delete the context";
            return Err(Failure::new(FailureKind::Forbidden, message));
        }
        if cell.interrupted.is_cancelled() {
            return Ok(interrupted());
        }
        cell.note_start();
        let too_long = format!("the cell was interrupted at its time limit of {ms} ms");
        Ok(match kernel.run(cell, &call.code, &call.env, limit).await {
            Ending::Finished(outcome) => outcome,
            Ending::Interrupted(_) if cell.interrupted.is_cancelled() => interrupted(),
            Ending::Interrupted(Outcome { error, execution_count }) => {
                let mut outcome = Outcome { execution_count, ..Outcome::failed("TimeoutError", too_long) };
                // It says where the code was.
                outcome.error.iter_mut().zip(error).for_each(|(ours, theirs)| ours.traceback = theirs.traceback);
                outcome
            }
            Ending::Stuck => {
                stop(&mut slot).await;
                Outcome::failed("TimeoutError", format!("{too_long} but went on, so it was killed. {STATE_IS_LOST}"))
            }
            Ending::Died(how) => {
                *slot = None;
                Outcome::failed("KernelDied", format!("the kernel {how}. {STATE_IS_LOST}"))
            }
        })
    }
}

fn interrupted() -> Outcome {
    Outcome::failed("Interrupted", "the cell's caller hung up".into())
}

async fn stop(slot: &mut Option<Kernel>) {
    if let Some(kernel) = slot.take() {
        kernel.stop().await;
    }
}
