//! Commands in a sandbox: starting them, following them and keeping what they wrote.
//!
//! A command belongs to the guest's agent. For each one that runs, a `follower` task copies its
//! output into a [`Run`], which callers watch; no caller talks to the guest about output. The
//! follower outlives requests and pauses, and is started again after a restart of the daemon.
//!
//! A `Run` stays in memory until its final record is stored, so a reply never waits for the
//! database. Only a command that someone may come back for, a background one or one with an
//! idempotency key, is recorded before it starts.

mod attached;
mod cpu_wait;
mod follower;
mod history;
mod log;
mod order;
mod reading;
mod request;
mod roll_back;
mod run;
mod runs;
mod table;
mod transcript;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use sandlot_accounts::{Access, Accounts, Caller};
use sandlot_api::executions::{EventsQuery, ExecRequest, Execution, StdinQuery, StdinWritten};
use sandlot_api::processes::{SendSignal, SignalSent};
use sandlot_api::{ErrorCode, ErrorKind, ExecutionId, SandboxId};
use sandlot_core::{Error, Result, Tasks, clock, input};
use sandlot_node::guest::{Guest, Ticket};
use sandlot_peers::Peers;
use sandlot_sandboxes::{Attempt, AwakeSandbox, IdempotencyGuard, LiveSandbox, Observer, Sandboxes, Services};
use sandlot_store::Store;
use tokio::sync::{Semaphore, mpsc, oneshot};

pub use self::attached::{Attached, Event};
use self::follower::Follower;
use self::history::{Grown, MAX_UNSTORED};
pub use self::reading::Output;
use self::request::Checked;
pub(crate) use self::request::command_line;
use self::run::{Run, RunInfo};
use self::runs::Runs;
use self::table::Table;
pub(crate) use self::table::cancel_unfinished;
use crate::network::Network;
use crate::signals;

/// How long a stop waits for the follower to report the end.
const STOP_DEADLINE: Duration = Duration::from_secs(60);
/// The same once the sandbox has ended, which a follower sees at once.
const END_DEADLINE: Duration = Duration::from_secs(1);

pub struct Executions {
    store: Store,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    sandboxes: Arc<Sandboxes>,
    network: Arc<Network>,
    table: Table,
    runs: Runs,
    unstored: Semaphore,
    grown: Mutex<Grown>,
}

impl Executions {
    pub(crate) fn new(
        services: &Services,
        sandboxes: &Arc<Sandboxes>,
        network: &Arc<Network>,
        retention: Duration,
    ) -> Arc<Self> {
        let Services { store, peers, accounts, tasks, .. } = services.clone();
        let this = Arc::new(Self {
            table: Table::new(store.clone(), peers.clone(), retention),
            store,
            peers,
            accounts,
            tasks,
            sandboxes: sandboxes.clone(),
            network: network.clone(),
            runs: Runs::default(),
            unstored: Semaphore::new(MAX_UNSTORED),
            grown: Mutex::default(),
        });
        sandboxes.add_observer(&this);
        this
    }

    /// Follows a command that an earlier daemon, or another node, started.
    fn follow_again(self: &Arc<Self>, live: Arc<LiveSandbox>, run: Arc<Run>) {
        self.runs.insert(&run);
        tokio::spawn(Follower::new(self.clone(), live, run, None).resume());
    }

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
        self.sandboxes.record(caller, sandbox, Access::Work).await?;
        let key = match self.sandboxes.attempt(caller, idempotency_key, &("exec", sandbox, &request)).await? {
            Attempt::New(key) => key,
            Attempt::Replay(ids) => {
                let id = ExecutionId::new(ids.into_iter().next().unwrap_or_default());
                let run = self.find_run(caller, &id).await?;
                let activity = self.wake_for(&run).await?.map(|awake| awake.activity);
                return Ok(Attached::new(caller, run, &request, None, activity, false));
            }
        };
        let checked = Checked::new(request)?;
        let awake = self.sandboxes.enter(caller, sandbox).await?;
        self.launch_execution(caller, awake, checked, key).await
    }

    async fn launch_execution(
        self: &Arc<Self>,
        caller: &Caller,
        awake: AwakeSandbox,
        checked: Checked,
        key: IdempotencyGuard,
    ) -> Result<Attached> {
        let command = checked.command(&awake).await?;
        let run = Run::new(RunInfo {
            id: self.peers.execution_id(&awake.sandbox.id),
            sandbox: awake.sandbox.id.clone(),
            command: checked.display(),
            background: checked.request.background,
            started_at: clock::now(),
        });
        self.runs.insert_within_limit(&run)?;

        let (to_caller, pieces) = checked.request.stream.then(|| mpsc::channel(1)).unzip();
        let outlives_caller = checked.request.background || key.has_key();
        let attached =
            Attached::new(caller, run.clone(), &checked.request, pieces, Some(awake.activity), !outlives_caller);
        let (report, started) = oneshot::channel();
        let follower = Follower::new(self.clone(), awake.sandbox, run, to_caller);
        tokio::spawn(follower.start(awake.guest, command, checked.stdin, key, report));
        started.await.map_err(|cause| Error::internal("starting a command", cause))??;
        Ok(attached)
    }

    /// Kills every process that the command started, also those that outlived it.
    pub async fn stop_execution(self: &Arc<Self>, caller: &Caller, id: &ExecutionId) -> Result<Execution> {
        let run = self.find_run(caller, id).await?;
        let was_running = run.is_running();
        run.stop("it was stopped by a caller");
        if let Some(live) = self.sandboxes.find_live(&run.info.sandbox) {
            let awake = self.sandboxes.wake(&live).await?;
            if !was_running {
                awake.guest.cancel(&run.guest_id()).await.map_err(|error| live.explain_call(error))?;
            }
            let _ = tokio::time::timeout(STOP_DEADLINE, run.finished()).await;
        }
        Ok(run.execution())
    }

    /// One more reader of a command's output, from its start. It neither holds the command back nor cancels it.
    pub async fn join_execution(&self, caller: &Caller, id: &ExecutionId, query: EventsQuery) -> Result<Attached> {
        let run = self.find_run(caller, id).await?;
        let activity = self.wake_for(&run).await?.map(|awake| awake.activity);
        let request = ExecRequest { encoding: query.encoding, ..ExecRequest::default() };
        Ok(Attached::new(caller, run, &request, None, activity, false))
    }

    /// Signals the command's process group.
    pub async fn signal_execution(&self, caller: &Caller, id: &ExecutionId, request: SendSignal) -> Result<SignalSent> {
        let run = self.find_run(caller, id).await?;
        let number = signals::number(&request.signal)?;
        let awake = self.wake_for(&run).await?.ok_or_else(finished)?;
        let (id, ticket) = (&run.guest_id(), Ticket(rand::random()));
        let send = |guest: Guest| async move { guest.signal(id, number, ticket).await };
        let is_sent = self.sandboxes.call_guest(&awake.sandbox, awake.guest.clone(), send).await?;
        let pid = run.pid.get().filter(|_| is_sent).ok_or_else(finished)?;
        Ok(SignalSent { pid: *pid, signal: signals::name(number) })
    }

    /// A fork's child has copies of its parent's commands, under their ids, but they are not its executions.
    pub(crate) fn is_running_in(&self, sandbox: &SandboxId, id: &ExecutionId) -> bool {
        self.runs.get(id).is_some_and(|run| run.info.sandbox == *sandbox)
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
        let awake = self.wake_for(&run).await?.ok_or_else(finished)?;
        let id = run.guest_id();
        let mut input = std::pin::pin!(input);
        let mut bytes = 0;
        while let Some(chunk) = caller.unless_cut_off(input.next()).await? {
            let chunk = chunk.map_err(|cause| Error::invalid(cause.to_string()))?;
            bytes += chunk.len() as u64;
            caller.unless_cut_off(self.sandboxes.send_input(&awake, &id, &chunk, false)).await??;
        }
        if query.close {
            self.sandboxes.send_input(&awake, &id, &Bytes::new(), true).await?;
        }
        Ok(StdinWritten { bytes, closed: query.close })
    }

    async fn find_run(&self, caller: &Caller, id: &ExecutionId) -> Result<Arc<Run>> {
        let unknown = || {
            Error::not_found(format!("there is no execution {}", input::quoted(id.as_str())))
                .with_code(ErrorCode::ExecutionNotFound)
        };
        let in_memory = self.runs.get(id);
        let is_in_memory = in_memory.is_some();
        let run = match in_memory {
            Some(run) => run,
            None => self.table.find(id).await?.ok_or_else(unknown)?,
        };
        // A refusal would name the sandbox, which may be another account's.
        let hidden = |error: Error| if error.kind() == ErrorKind::NotFound { unknown() } else { error };
        self.sandboxes.record(caller, &run.info.sandbox, Access::Work).await.map_err(hidden)?;
        if !is_in_memory {
            self.table.read_output(&run).await?;
        }
        Ok(run)
    }

    /// Wakes the sandbox of a command that still runs.
    async fn wake_for(&self, run: &Run) -> Result<Option<AwakeSandbox>> {
        match self.sandboxes.find_live(&run.info.sandbox).filter(|_| run.is_running()) {
            Some(live) => {
                // Or a client that polls would keep waking a command that writes past the limit.
                if live.is_paused_for_storage() {
                    let room = self.accounts.check_storage(&live.owner.account, 0).await;
                    room.map_err(|error| error.context("the command's sandbox is paused"))?;
                }
                self.sandboxes.wake(&live).await.map(Some)
            }
            None => Ok(None),
        }
    }
}

fn finished() -> Error {
    Error::conflict("the command has finished").with_code(ErrorCode::ExecutionFinished)
}

#[async_trait]
impl Observer for Executions {
    async fn started(self: Arc<Self>) -> Result<()> {
        for run in self.table.unfinished(None).await? {
            match self.sandboxes.find_live(&run.info.sandbox) {
                Some(live) => self.follow_again(live, run),
                None => {
                    run.abandon("the sandbox ended while the server was down".into());
                    self.save_or_warn(&run).await;
                }
            }
        }
        self.tasks.every_minute("remove old output", &self, |this| async move {
            this.prune().await.and(this.table.expire().await)
        });
        Ok(())
    }

    async fn arrived(self: Arc<Self>, live: &Arc<LiveSandbox>) -> Result<()> {
        for run in self.table.unfinished(Some(&live.id)).await? {
            self.follow_again(live.clone(), run);
        }
        Ok(())
    }

    async fn departed(&self, live: &Arc<LiveSandbox>) {
        for run in self.runs.of_sandbox(&live.id) {
            self.runs.remove(&run);
            run.left.cancel();
        }
    }

    /// The daemon may exit next, and a paused guest cannot be asked for the output again.
    async fn pausing(&self, live: &Arc<LiveSandbox>) {
        for run in self.runs.of_sandbox(&live.id) {
            self.save_or_warn(&run).await;
        }
    }

    /// The daemon may exit next, and the records should say what happened.
    async fn ended(&self, live: &Arc<LiveSandbox>) {
        for run in self.runs.of_sandbox(&live.id) {
            let _ = tokio::time::timeout(END_DEADLINE, run.finished()).await;
            self.save_or_warn(&run).await;
        }
    }
}
