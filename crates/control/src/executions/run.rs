//! One execution as callers watch it. Its follower is the only writer.

use std::sync::{Arc, OnceLock};

use sandlot_api::executions::{Execution, ExecutionStatus, OutputStream};
use sandlot_api::{ExecutionId, SandboxId};
use sandlot_node::guest;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::log::Log;
use super::order::Order;
use crate::signals;
use sandlot_core::clock::{self, Millis};

const PAUSED_FOR_STORAGE: &str = "its sandbox was paused, because it wrote to its disk while the account was over max_stored_bytes: \
                    stop the command or delete files, which wakes the sandbox";

/// What is known from the start.
pub(super) struct RunInfo {
    pub id: ExecutionId,
    pub sandbox: SandboxId,
    pub command: String,
    pub background: bool,
    pub started_at: Millis,
}

#[derive(Default)]
pub(super) struct RunState {
    pub stdout: Log,
    pub stderr: Log,
    pub order: Order,
    pub end: Option<End>,
}

#[derive(Clone)]
pub(super) struct End {
    pub status: ExecutionStatus,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub out_of_memory: bool,
    pub message: Option<String>,
    pub duration_ms: u64,
    pub cpu_wait_ms: Option<u64>,
    pub finished_at: Millis,
}

pub(super) struct Run {
    pub info: RunInfo,
    pub state: watch::Sender<RunState>,
    /// Set when the command has started, unless its agent is too old to tell.
    pub pid: OnceLock<u32>,
    /// Whether it has a row. Held while it is saved, so that an older state never overwrites a newer.
    pub is_stored: Mutex<bool>,
    /// Fires when the follower should kill the command.
    pub stopping: CancellationToken,
    /// Fires when its sandbox has gone to another node. Its record is no longer this one's to write.
    pub left: CancellationToken,
    /// Whether its sandbox is paused for its account's `max_stored_bytes`.
    pub is_paused_for_storage: watch::Sender<bool>,
    stop_reason: OnceLock<&'static str>,
}

impl RunState {
    pub fn log(&self, stream: OutputStream) -> &Log {
        match stream {
            OutputStream::Stdout => &self.stdout,
            OutputStream::Stderr => &self.stderr,
        }
    }
}

impl Run {
    pub fn new(info: RunInfo) -> Arc<Self> {
        Self::with(info, RunState::default(), false)
    }

    pub fn with(info: RunInfo, state: RunState, is_stored: bool) -> Arc<Self> {
        Arc::new(Self {
            info,
            state: watch::Sender::new(state),
            pid: OnceLock::new(),
            is_stored: Mutex::new(is_stored),
            stopping: CancellationToken::new(),
            left: CancellationToken::new(),
            is_paused_for_storage: watch::Sender::new(false),
            stop_reason: OnceLock::new(),
        })
    }

    pub fn guest_id(&self) -> guest::ExecutionId {
        guest::ExecutionId::new(self.info.id.as_str())
    }

    pub fn note_pid(&self, pid: Option<u32>) {
        if let Some(pid) = pid {
            self.pid.get_or_init(|| pid);
        }
    }

    pub fn is_running(&self) -> bool {
        self.state.borrow().end.is_none()
    }

    pub fn stop(&self, reason: &'static str) {
        self.stop_reason.get_or_init(|| reason);
        self.stopping.cancel();
    }

    pub fn stop_reason(&self) -> Option<&'static str> {
        self.stop_reason.get().copied()
    }

    pub fn finish(&self, end: End) {
        self.state.send_modify(|state| state.end = Some(end));
    }

    /// Ends a run whose command will never report its exit.
    pub fn abandon(&self, reason: String) {
        self.finish(self.abandoned(reason));
    }

    pub fn abandoned(&self, reason: String) -> End {
        End {
            status: ExecutionStatus::Cancelled,
            exit_code: None,
            signal: None,
            out_of_memory: false,
            message: Some(reason),
            duration_ms: self.age_ms(),
            cpu_wait_ms: None,
            finished_at: clock::now(),
        }
    }

    /// Waits until the state is reached, or the sandbox has gone to another node.
    pub async fn until(&self, is_reached: impl FnMut(&RunState) -> bool) {
        // The sender is in `self`, so the channel cannot close.
        let mut state = self.state.subscribe();
        self.left.run_until_cancelled(async { drop(state.wait_for(is_reached).await) }).await;
    }

    pub async fn finished(&self) {
        self.until(|state| state.end.is_some()).await;
    }

    pub async fn paused_for_storage(&self) {
        let _ = self.is_paused_for_storage.subscribe().wait_for(|is_paused_for_storage| *is_paused_for_storage).await;
    }

    fn age_ms(&self) -> u64 {
        u64::try_from(clock::now() - self.info.started_at).unwrap_or(0)
    }

    pub fn execution(&self) -> Execution {
        let state = self.state.borrow();
        let [stdout, stderr] = [&state.stdout, &state.stderr].map(|log| log.text(state.end.is_some()));
        Execution {
            truncated: stdout.truncated || stderr.truncated,
            lossy: stdout.lossy || stderr.lossy,
            stdout: stdout.text,
            stderr: stderr.text,
            ..self.describe(&state)
        }
    }

    /// The execution without its output.
    pub fn summary(&self) -> Execution {
        self.describe(&self.state.borrow())
    }

    fn describe(&self, state: &RunState) -> Execution {
        let end = state.end.as_ref();
        Execution {
            id: self.info.id.clone(),
            object: "execution".into(),
            sandbox_id: self.info.sandbox.clone(),
            command: self.info.command.clone(),
            background: self.info.background,
            pid: self.pid.get().copied(),
            status: end.map_or(ExecutionStatus::Running, |end| end.status),
            exit_code: end.and_then(|end| end.exit_code),
            signal: end.and_then(|end| end.signal).map(signals::name),
            out_of_memory: end.is_some_and(|end| end.out_of_memory),
            message: end.map_or_else(
                || self.is_paused_for_storage.borrow().then(|| PAUSED_FOR_STORAGE.to_owned()),
                |end| end.message.clone(),
            ),
            stdout: String::new(),
            stderr: String::new(),
            stdout_bytes: state.stdout.end(),
            stderr_bytes: state.stderr.end(),
            truncated: state.stdout.end() > 0 || state.stderr.end() > 0,
            lossy: false,
            duration_ms: end.map_or_else(|| self.age_ms(), |end| end.duration_ms),
            cpu_wait_ms: end.and_then(|end| end.cpu_wait_ms),
            started_at: clock::timestamp(self.info.started_at),
            finished_at: end.map(|end| clock::timestamp(end.finished_at)),
        }
    }
}
