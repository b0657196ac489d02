//! Commands in a sandbox: starting them, following them and keeping what they wrote.
//!
//! A command belongs to the guest's agent. For each one that runs, a `follower` task copies its
//! progress into a [`Run`], which callers watch; no caller talks to the guest about output. The
//! follower outlives requests and pauses, and is started again after a restart of the daemon.
//!
//! A `Run` stays in [`State`] until its final record is stored, so a reply never waits for the
//! database. Only a command that someone may come back for, a background one or one with an
//! idempotency key, is recorded before it starts.

mod attached;
mod files;
mod follower;
mod log;
mod reading;
mod request;
mod roll_back;
mod run;
mod store;
pub(crate) mod text;

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use sandlot_api::executions::{ExecRequest, Execution, StdinQuery, StdinWritten};
use sandlot_api::{AccountId, ErrorKind, ExecutionId, SandboxId};
use sandlot_node::guest::Guest;
use tokio::sync::{Semaphore, mpsc, oneshot};

pub use self::attached::{Attached, Event};
use self::follower::Follower;
pub use self::reading::Output;
use self::request::Checked;
pub(crate) use self::request::MAX_ARGUMENT_BYTES;
use self::run::{Facts, Run};
use self::store::Records;
use crate::cluster::shelf::Shelf;
use crate::guest_calls::{explain, unless_cut_off};
use crate::hooks::Hooks;
use crate::idempotency::{Claim, Ticket};
use crate::store::Store;
use crate::{Access, Awake, Caller, Control, Error, Live, Result, Settings, clock, ids, input};

const MAX_RUNNING_PER_SANDBOX: usize = 128;
/// How long a stop waits for the follower to report the end.
const STOP_DEADLINE: Duration = Duration::from_secs(60);
/// The same once the sandbox has ended, which a follower sees at once.
const END_DEADLINE: Duration = Duration::from_secs(1);
/// Finished runs that may wait in memory for the database to come back.
const MAX_UNSTORED: usize = 64;
/// Output is pruned each minute, and also whenever this much more has been stored.
const PRUNE_AFTER_BYTES: usize = 32 << 20;
const MAX_KEPT_BYTES_PER_ACCOUNT: u64 = 4 << 30;
/// An account keeps no more output than its `max_stored_bytes`, but this much whatever that is.
const LEAST_KEPT_BYTES_PER_ACCOUNT: u64 = 16 << 20;
const STORE_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// In a cluster an execution's id ends with its sandbox's, so that a replica finds its node before it has a record.
pub(crate) fn sandbox_in_id(id: &str) -> Option<&str> {
    Some(id.strip_prefix(ExecutionId::PREFIX)?.split_once('_')?.1)
}

pub(crate) struct State {
    records: Records,
    unstored: Semaphore,
    runs: Mutex<HashMap<ExecutionId, Arc<Run>>>,
    grown: Mutex<Grown>,
}

/// What has been stored since the last pruning.
#[derive(Default)]
struct Grown {
    sandboxes: HashMap<SandboxId, AccountId>,
    bytes: usize,
}

impl State {
    pub(crate) async fn open(settings: &Settings, store: &Store, shelf: Option<Arc<Shelf>>) -> Result<Self> {
        let (records, unstored) = (Records::open(settings, store, shelf).await?, Semaphore::new(MAX_UNSTORED));
        Ok(Self { records, unstored, runs: Mutex::default(), grown: Mutex::default() })
    }

    fn runs(&self) -> MutexGuard<'_, HashMap<ExecutionId, Arc<Run>>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn runs_of(&self, sandbox: &SandboxId) -> Vec<Arc<Run>> {
        self.runs().values().filter(|run| run.facts.sandbox == *sandbox).cloned().collect()
    }

    fn admit(&self, run: &Arc<Run>) -> Result<()> {
        let mut runs = self.runs();
        let running = runs.values().filter(|other| other.facts.sandbox == run.facts.sandbox && other.is_running());
        if running.count() >= MAX_RUNNING_PER_SANDBOX {
            return Err(Error::limit(format!(
                "the sandbox is at its limit of {MAX_RUNNING_PER_SANDBOX} running commands; wait for one or stop one"
            )));
        }
        runs.insert(run.facts.id.clone(), run.clone());
        Ok(())
    }

    /// A record that cannot be stored costs its history, and must not fail the command.
    async fn save_or_warn(&self, run: &Run) {
        if let Err(error) = self.records.save(run).await {
            tracing::warn!(execution = %run.facts.id, %error, "cannot store an execution");
        }
    }

    /// Follows a command that an earlier daemon, or another node, started.
    fn take_up(&self, control: &Arc<Control>, live: Arc<Live>, run: Arc<Run>) {
        self.runs().insert(run.facts.id.clone(), run.clone());
        tokio::spawn(Follower::new(control.clone(), live, run, None).resume());
    }

    /// Hands a finished run over from memory to the store.
    async fn retire(&self, control: &Control, account: &AccountId, run: &Run) {
        let closing = &control.closing;
        let is_away =
            |saved: &Result<()>| saved.as_ref().is_err_and(|error| error.kind() == ErrorKind::ServiceUnavailable);
        let mut saved = self.records.save(run).await;
        if is_away(&saved)
            && let Ok(_waiting) = self.unstored.try_acquire()
        {
            while is_away(&saved) && closing.run_until_cancelled(tokio::time::sleep(STORE_AGAIN_AFTER)).await.is_some()
            {
                saved = self.records.save(run).await;
            }
        }
        if run.left.is_cancelled() {
            return;
        }
        if let Err(error) = saved {
            tracing::warn!(execution = %run.facts.id, %error, "cannot store an execution");
        }
        self.runs().remove(&run.facts.id);
        let is_due = {
            let (mut grown, progress) = (self.grown(), run.progress.borrow());
            grown.sandboxes.insert(run.facts.sandbox.clone(), account.clone());
            grown.bytes += progress.stdout.kept() + progress.stderr.kept();
            grown.bytes > PRUNE_AFTER_BYTES
        };
        if is_due && let Err(error) = self.prune(control).await {
            tracing::warn!(%error, "cannot remove old output");
        }
    }

    fn grown(&self) -> MutexGuard<'_, Grown> {
        self.grown.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Brings the sandboxes that have grown, and their accounts, back within their limits.
    async fn prune(&self, control: &Control) -> Result<()> {
        let grown = std::mem::take(&mut *self.grown()).sandboxes;
        let mut outcome = Ok(());
        for sandbox in grown.keys() {
            outcome = outcome.and(self.records.prune(sandbox).await);
        }
        for account in grown.values().collect::<HashSet<_>>() {
            let most = control.accounts.get(account)?.limits().max_stored_bytes.unwrap_or(u64::MAX);
            let most = most.clamp(LEAST_KEPT_BYTES_PER_ACCOUNT, MAX_KEPT_BYTES_PER_ACCOUNT);
            outcome = outcome.and(self.records.prune_account(account, most).await);
        }
        outcome
    }
}

impl Control {
    /// Runs a command and returns its result; in the background, at once. Dropping the future cancels it.
    pub async fn exec(
        self: &Arc<Self>,
        caller: &Caller,
        sandbox: &SandboxId,
        request: ExecRequest,
    ) -> Result<Execution> {
        Ok(self.start_execution(caller, sandbox, request, None).await?.wait(std::future::pending()).await)
    }

    /// Returns once the command has started. With a key that was used before, joins that command.
    pub async fn start_execution(
        self: &Arc<Self>,
        caller: &Caller,
        sandbox: &SandboxId,
        request: ExecRequest,
        idempotency_key: Option<&str>,
    ) -> Result<Attached> {
        self.record(caller, sandbox, Access::Work).await?;
        let ticket = match self.claim(caller, idempotency_key, &("exec", sandbox, &request)).await? {
            Claim::New(ticket) => idempotency_key.map(|_| ticket),
            Claim::Replay(ids) => {
                let id = ExecutionId::new(ids.into_iter().next().unwrap_or_default());
                let run = self.find_run(caller, &id).await?;
                let activity = self.wake_for(&run).await?.map(|awake| awake.activity);
                return Ok(Attached::new(caller, run, &request, None, activity, false));
            }
        };
        let checked = Checked::new(request)?;
        let awake = self.enter(caller, sandbox).await?;
        self.launch_execution(caller, awake, checked, ticket).await
    }

    async fn launch_execution(
        self: &Arc<Self>,
        caller: &Caller,
        awake: Awake,
        checked: Checked,
        ticket: Option<Ticket>,
    ) -> Result<Attached> {
        let command = checked.command(&awake).await?;
        let id: String = ids::ordered(ExecutionId::PREFIX);
        let id = if self.cluster.is_some() { format!("{id}_{}", awake.sandbox.id) } else { id };
        let run = Run::new(Facts {
            id: id.into(),
            sandbox: awake.sandbox.id.clone(),
            command: checked.display(),
            background: checked.request.background,
            started_at: clock::now(),
        });
        self.executions.admit(&run)?;

        let (to_caller, pieces) = checked.request.stream.then(|| mpsc::channel(1)).unzip();
        let outlives_caller = checked.request.background || ticket.is_some();
        let attached =
            Attached::new(caller, run.clone(), &checked.request, pieces, Some(awake.activity), !outlives_caller);
        let (report, started) = oneshot::channel();
        let follower = Follower::new(self.clone(), awake.sandbox, run, to_caller);
        tokio::spawn(follower.start(awake.guest, command, checked.stdin, ticket, report));
        started.await.map_err(|cause| Error::internal("starting a command", cause))??;
        Ok(attached)
    }

    /// Kills every process that the command started, also those that outlived it.
    pub async fn stop_execution(self: &Arc<Self>, caller: &Caller, id: &ExecutionId) -> Result<Execution> {
        let run = self.find_run(caller, id).await?;
        let was_running = run.is_running();
        run.stop("it was stopped by a caller");
        if let Some(live) = self.find_live(&run.facts.sandbox) {
            let awake = self.wake(&live).await?;
            if !was_running {
                awake.guest.cancel(&run.guest_id()).await.map_err(|error| explain(&live, error))?;
            }
            let _ = tokio::time::timeout(STOP_DEADLINE, run.finished()).await;
        }
        Ok(run.execution())
    }

    /// Passes `input` on as it arrives, at the pace at which the command reads it.
    pub async fn write_stdin(
        self: &Arc<Self>,
        caller: &Caller,
        id: &ExecutionId,
        query: StdinQuery,
        input: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<StdinWritten> {
        let run = self.find_run(caller, id).await?;
        let awake = self.wake_for(&run).await?.ok_or_else(|| Error::conflict("the command has finished"))?;
        let id = run.guest_id();
        let mut input = std::pin::pin!(input);
        let mut bytes = 0;
        while let Some(chunk) = unless_cut_off(caller, input.next()).await? {
            let chunk = chunk.map_err(|cause| Error::invalid(cause.to_string()))?;
            bytes += chunk.len() as u64;
            unless_cut_off(caller, self.send_input(&awake, &id, &chunk, false)).await??;
        }
        if query.close {
            self.send_input(&awake, &id, &Bytes::new(), true).await?;
        }
        Ok(StdinWritten { bytes, closed: query.close })
    }

    async fn find_run(self: &Arc<Self>, caller: &Caller, id: &ExecutionId) -> Result<Arc<Run>> {
        let unknown = || Error::not_found(format!("there is no execution {}", input::quoted(id.as_str())));
        let in_memory = self.executions.runs().get(id).cloned();
        let is_in_memory = in_memory.is_some();
        let run = match in_memory {
            Some(run) => run,
            None => self.executions.records.find(id).await?.ok_or_else(unknown)?,
        };
        // A refusal would name the sandbox, which may be another account's.
        let hidden = |error: Error| if error.kind() == ErrorKind::NotFound { unknown() } else { error };
        self.record(caller, &run.facts.sandbox, Access::Work).await.map_err(hidden)?;
        if !is_in_memory {
            self.executions.records.read_output(&run).await?;
        }
        Ok(run)
    }

    /// Wakes the sandbox of a command that still runs.
    async fn wake_for(self: &Arc<Self>, run: &Run) -> Result<Option<Awake>> {
        match self.find_live(&run.facts.sandbox).filter(|_| run.is_running()) {
            Some(live) => {
                // Or a client that polls would keep waking a command that writes past the limit.
                if live.is_paused_for_storage() {
                    let room = self.check_storage(&live.owner.account, 0).await;
                    room.map_err(|error| error.context("the command's sandbox is paused"))?;
                }
                self.wake(&live).await.map(Some)
            }
            None => Ok(None),
        }
    }
}

#[async_trait]
impl Hooks for State {
    async fn opened(&self, control: &Arc<Control>) -> Result<()> {
        for run in self.records.unfinished(control.node_name(), None).await? {
            match control.find_live(&run.facts.sandbox) {
                Some(live) => self.take_up(control, live, run),
                None => {
                    run.abandon("the sandbox ended while the server was down".into());
                    self.save_or_warn(&run).await;
                }
            }
        }
        Ok(())
    }

    async fn arrived(&self, control: &Arc<Control>, live: &Arc<Live>) -> Result<()> {
        for run in self.records.unfinished(control.node_name(), Some(&live.id)).await? {
            self.take_up(control, live.clone(), run);
        }
        Ok(())
    }

    async fn departed(&self, _control: &Arc<Control>, live: &Arc<Live>) {
        self.runs().extract_if(|_, run| run.facts.sandbox == live.id).for_each(|(_, run)| run.left.cancel());
    }

    /// The daemon may exit next, and a paused guest cannot be asked for the output again.
    async fn pausing(&self, _control: &Arc<Control>, live: &Arc<Live>, _guest: &Guest) {
        for run in self.runs_of(&live.id) {
            self.save_or_warn(&run).await;
        }
    }

    /// The daemon may exit next, and the records should say what happened.
    async fn ended(&self, _control: &Arc<Control>, live: &Arc<Live>) {
        for run in self.runs_of(&live.id) {
            let _ = tokio::time::timeout(END_DEADLINE, run.finished()).await;
            self.save_or_warn(&run).await;
        }
    }

    async fn tidy(&self, control: &Arc<Control>) -> Result<()> {
        self.prune(control).await.and(self.records.expire().await)
    }
}
