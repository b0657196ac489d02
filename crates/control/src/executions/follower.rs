//! The task that starts one command and copies its output from the guest until it ends.
//!
//! It never wakes the sandbox and never counts as activity. When the guest goes away it waits for
//! the next one (a resume, a restore) or for the sandbox's end, which also ends the run. A snapshot
//! is invisible here, because [`Guest`] retries through it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sandlot_api::executions::ExecutionStatus;
use sandlot_api::sandboxes::EndReason;
use sandlot_node::guest::{self, Command, Exit, FailureKind, Guest, MAX_WAIT_MS, Outcome, Output, Read, Ticket, Until};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::Executions;
use super::cpu_wait::CpuWait;
use super::run::{End, Run, RunState};
use sandlot_core::{Error, Result, clock};
use sandlot_sandboxes::{IdempotencyGuard, LiveSandbox};

/// Output that nobody streams is fetched at most this often. An exit is seen at once, and a
/// command that is this short costs one round trip.
const GATHER_MS: u64 = 100;
/// How long a stop waits for a stream's reader to take the output that came before it.
const STOP_GRACE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The most input that goes with a command's start, which the guest holds in memory. The rest follows as it is read.
pub(super) const FIRST_INPUT_BYTES: usize = 16 << 20;

pub(super) struct Follower {
    executions: Arc<Executions>,
    live: Arc<LiveSandbox>,
    run: Arc<Run>,
    /// A caller who streams the output. The command is held back rather than outrun it.
    stream: Option<mpsc::Sender<Output>>,
    is_cancel_sent: bool,
    cpu_wait: CpuWait,
}

impl Follower {
    pub fn new(
        executions: Arc<Executions>,
        live: Arc<LiveSandbox>,
        run: Arc<Run>,
        stream: Option<mpsc::Sender<Output>>,
    ) -> Self {
        Self { executions, live, run, stream, is_cancel_sent: false, cpu_wait: CpuWait::default() }
    }

    /// Reports whether the command started. If it did not, no record of it is left.
    pub async fn start(
        mut self,
        guest: Guest,
        mut command: Command,
        mut stdin: Bytes,
        key: IdempotencyGuard,
        report: oneshot::Sender<Result<()>>,
    ) {
        let executions = self.executions.clone();
        self.cpu_wait = CpuWait::starting_on(&guest);
        let more_input = stdin.split_off(stdin.len().min(FIRST_INPUT_BYTES));
        command.keep_stdin_open |= !more_input.is_empty();
        match self.launch(guest, command, stdin, &key).await {
            Ok((guest, first)) => {
                self.run.note_pid(first.pid);
                if !more_input.is_empty() {
                    tokio::spawn(self.feed(guest.clone(), more_input));
                }
                let _ = report.send(Ok(()));
                drop(key);
                self.cpu_wait.update(&guest);
                let is_running = self.take_in(first).await;
                if is_running {
                    executions.save_or_warn(&self.run).await;
                    self.follow(guest).await;
                }
                self.retire().await;
            }
            Err(error) => {
                self.run.abandon(error.to_string());
                executions.runs.remove(&self.run);
                let discarded = executions.table.discard(&self.run).await;
                if let Err(error) = discarded.and(key.forget(&executions.store).await) {
                    tracing::warn!(execution = %self.run.info.id, %error, "cannot forget a command that never started");
                }
                let _ = report.send(Err(error));
            }
        }
    }

    /// Writes the rest of the input and closes it. If that fails the command is stopped, rather than left to wait.
    fn feed(&self, mut guest: Guest, input: Bytes) -> impl Future<Output = ()> + use<> {
        let (sandboxes, live, run) = (self.executions.sandboxes.clone(), self.live.clone(), self.run.clone());
        async move {
            let (id, ticket) = (run.guest_id(), Ticket(rand::random()));
            loop {
                match guest.write_stdin(&id, input.clone(), true, ticket).await {
                    Ok(()) => return,
                    Err(guest::Error::Node(_)) if let Ok(next) = sandboxes.next_guest(&live).await => guest = next,
                    Err(_) => return run.stop("the rest of its stdin could not be passed on"),
                }
            }
        }
    }

    /// Takes up a command that an earlier daemon started.
    pub async fn resume(mut self) {
        match self.next_guest().await {
            Ok(guest) => self.follow(guest).await,
            Err(ended) => self.give_up(&ended),
        }
        self.retire().await;
    }

    /// Tells the run's callers meanwhile if it is the storage limit that keeps the command waiting.
    async fn next_guest(&self) -> Result<Guest> {
        let tell = async {
            self.live.paused_for_storage().await;
            self.run.is_paused_for_storage.send_replace(true);
            std::future::pending().await
        };
        let next = tokio::select! {
            next = self.executions.sandboxes.next_guest(&self.live) => next,
            never = tell => never,
        };
        self.run.is_paused_for_storage.send_replace(false);
        next
    }

    /// A command whose sandbox has only moved goes on.
    fn give_up(&self, ended: &Error) {
        if self.live.has_left() {
            return self.run.left.cancel();
        }
        let out_of_memory = self.live.end_reason() == Some(EndReason::OutOfMemory);
        self.run.finish(End { out_of_memory, ..self.run.abandoned(ended.to_string()) });
    }

    async fn retire(self) {
        let (executions, account, run) = (self.executions.clone(), self.live.owner.account.clone(), self.run.clone());
        drop(self);
        executions.retire(&account, &run).await;
    }

    async fn launch(
        &self,
        guest: Guest,
        command: Command,
        stdin: Bytes,
        key: &IdempotencyGuard,
    ) -> Result<(Guest, Output)> {
        let info = &self.run.info;
        if info.background || key.has_key() {
            self.executions.table.save(&self.run).await?;
        }
        key.record(self.executions.store.writer(), &info.sandbox, &[info.id.as_str()]).await?;
        let wait_ms = if info.background || self.stream.is_some() { 0 } else { GATHER_MS };
        let (id, read) = (self.run.guest_id(), self.read(Until::Exit, wait_ms));
        let start = |guest: Guest| {
            let (id, command, stdin) = (id.clone(), command.clone(), stdin.clone());
            async move { guest.start(&id, command, stdin, read).await.map(|output| (guest, output)) }
        };
        self.executions.sandboxes.call_guest(&self.live, guest, start).await
    }

    async fn follow(&mut self, mut guest: Guest) {
        let (live, run) = (self.live.clone(), self.run.clone());
        // The first look at a new guest does not wait: it may hold less output than the last one had.
        let (mut is_new_guest, mut had_news) = (false, false);
        loop {
            let read = if std::mem::take(&mut is_new_guest) {
                self.read(Until::Output, 0)
            } else if had_news && self.stream.is_none() {
                self.read(Until::Exit, GATHER_MS)
            } else {
                self.read(Until::Output, MAX_WAIT_MS)
            };
            let polled = tokio::select! {
                biased;
                ended = live.ended() => return self.give_up(&ended),
                () = run.stopping.cancelled(), if !self.is_cancel_sent => self.cancel(&guest).await,
                polled = async { guest.output(&run.guest_id(), read).await } => polled,
            };
            self.cpu_wait.update(&guest);
            match polled {
                // A restore took the command back to an earlier moment, and its output with it.
                Ok(output) if output.stdout.end < read.stdout || output.stderr.end < read.stderr => {
                    self.stream = None;
                    run.state.send_replace(RunState::default());
                }
                Ok(output) => {
                    had_news = output.stdout.end > read.stdout || output.stderr.end > read.stderr;
                    if !self.take_in(output).await {
                        return;
                    }
                }
                Err(guest::Error::Refused(failure)) if failure.kind == FailureKind::NotFound => {
                    return run
                        .abandon("the sandbox no longer has this command: it was restored, or lost its memory".into());
                }
                Err(error) => {
                    if !matches!(error, guest::Error::Node(_)) {
                        tracing::debug!(execution = %run.info.id, %error, "cannot follow a command; trying again");
                        sleep(RETRY_PAUSE).await;
                    }
                    match self.next_guest().await {
                        // A restore may have undone a stop that was under way, so that is sent again.
                        Ok(next) => (guest, is_new_guest, self.is_cancel_sent) = (next, true, false),
                        Err(ended) => return self.give_up(&ended),
                    }
                    self.cpu_wait.move_to(&guest);
                }
            }
        }
    }

    async fn cancel(&mut self, guest: &Guest) -> guest::Result<Output> {
        let id = self.run.guest_id();
        guest.cancel(&id).await?;
        self.is_cancel_sent = true;
        guest.output(&id, self.read(Until::Exit, MAX_WAIT_MS)).await
    }

    fn read(&self, until: Until, wait_ms: u64) -> Read {
        let state = self.run.state.borrow();
        Read { stdout: state.stdout.end(), stderr: state.stderr.end(), wait_ms, until, follow: self.stream.is_some() }
    }

    /// Returns whether the command still runs.
    async fn take_in(&mut self, output: Output) -> bool {
        self.run.note_pid(output.pid);
        self.run.state.send_modify(|state| {
            let lengths = [state.stdout.end(), state.stderr.end()];
            state.order.before_append(lengths, output.stdout.end > lengths[0]);
            state.stdout.absorb(&output.stdout);
            state.stderr.absorb(&output.stderr);
        });
        let exit = output.exit;
        if let Some(stream) = self.stream.take() {
            // The last piece need not wait for its reader.
            match exit {
                Some(_) => drop(tokio::spawn(async move { stream.send(output).await })),
                None => self.stream = self.pass_on(&stream, output).await.then_some(stream),
            }
        }
        if let Some(exit) = exit {
            self.run.finish(self.end_of(exit).await);
        }
        exit.is_none()
    }

    /// Returns whether the reader took it. A stop, or the sandbox's end, does not wait for a stalled reader.
    async fn pass_on(&self, stream: &mpsc::Sender<Output>, output: Output) -> bool {
        let stopped = async {
            self.run.stopping.cancelled().await;
            sleep(STOP_GRACE).await;
        };
        tokio::select! {
            biased;
            sent = stream.send(output) => sent.is_ok(),
            () = stopped => false,
            _ = self.live.ended() => false,
        }
    }

    async fn end_of(&self, exit: Exit) -> End {
        let info = &self.run.info;
        let (status, cause) = match exit.outcome {
            Outcome::Completed => (ExecutionStatus::Completed, None),
            Outcome::TimedOut => {
                (ExecutionStatus::Timeout, Some("it ran past timeout_ms, and all its processes were killed"))
            }
            Outcome::Cancelled => (ExecutionStatus::Cancelled, self.run.stop_reason()),
        };
        let memory = exit.out_of_memory.then(|| {
            let limit = self.live.record().spec.resources.memory_mib;
            format!("out of memory: a process was killed at the sandbox's limit of {limit} MiB")
        });
        let network = match exit.code {
            0 => None,
            _ => self.executions.network.refusal_note(&info.sandbox, clock::timestamp(info.started_at)).await,
        };
        let notes: Vec<_> = [cause.map(str::to_owned), memory, network].into_iter().flatten().collect();
        End {
            status,
            exit_code: Some(exit.code),
            signal: exit.signal,
            out_of_memory: exit.out_of_memory,
            message: (!notes.is_empty()).then(|| notes.join("; ")),
            duration_ms: exit.duration_ms,
            cpu_wait_ms: self.cpu_wait.millis().map(|waited| waited.min(exit.duration_ms)),
            finished_at: clock::now(),
        }
    }
}
