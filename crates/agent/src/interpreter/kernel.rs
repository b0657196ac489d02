//! A kernel's processes: starting them, sending a request, interrupting it, and noticing their death.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitStatus, kill_process, kill_process_group};
use sandlot_protocol::executions::{Command, Program};
use sandlot_protocol::interpreter::{Language, START_SECONDS, Variables};
use sandlot_protocol::{Actor, Failure, FailureKind};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::cell::{Cell, Outcome};
use super::exchange::{Exchange, Shared};
use super::{jupyter, shell};
use crate::error::{Result, off_thread};
use crate::executions::launch::{Launched, launch};
use crate::processes::{Processes, Tree};

/// A cell is interrupted this often, with this wait after each, before its kernel is killed.
const INTERRUPTS: u32 = 5;
const INTERRUPT_WAIT: Duration = Duration::from_secs(2);
/// How long the pipes of a dead kernel may stay open.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// Requests that the kernel has yet to read: one cell and its interrupts.
const MAX_UNREAD_REQUESTS: usize = 8;

/// Starts kernels, and holds the one that was started ahead.
pub(super) struct Launcher {
    processes: Arc<Processes>,
    warm: Mutex<Option<(Kernel, Variables)>>,
}

impl Launcher {
    pub fn new(processes: Arc<Processes>) -> Self {
        Self { processes, warm: Mutex::default() }
    }

    pub async fn warm_up(&self, actor: Actor, env: Variables) -> Result<()> {
        let kernel = Kernel::start(&self.processes, Language::Python, actor, env.clone()).await?;
        kernel.prepare(jupyter::preload()).await?;
        *self.warm.lock() = Some((kernel, env));
        Ok(())
    }

    /// The first Python context takes the warm kernel over, unless a new one would differ from it.
    pub async fn start(&self, language: Language, actor: Actor, env: Variables) -> Result<Kernel> {
        let warm = self.warm.lock().take_if(|_| language == Language::Python);
        if let Some((kernel, own_env)) = warm
            && (&kernel.actor.user, kernel.actor.never_root) == (&actor.user, actor.never_root)
            && let Some(request) = jupyter::adopt(&actor.cwd, &own_env, &env)
            && kernel.prepare(request).await.is_ok()
        {
            return Ok(kernel);
        }
        Kernel::start(&self.processes, language, actor, env).await
    }
}

pub(super) enum Ending {
    Finished(Outcome),
    Interrupted(Outcome),
    /// No interrupt ended the cell.
    Stuck,
    Died(String),
}

/// Dropping it kills the kernel with all that it started.
pub(super) struct Kernel {
    pub actor: Actor,
    language: Language,
    pid: Pid,
    tree: Arc<Tree>,
    requests: mpsc::Sender<String>,
    exchange: Shared,
    alive: DropGuard,
}

impl Kernel {
    async fn start(processes: &Arc<Processes>, language: Language, actor: Actor, env: Variables) -> Result<Self> {
        let argv = if language == Language::Bash { shell::argv() } else { jupyter::argv(language) };
        let command = Command { env, ..Command::new(Program::Argv(argv), actor.clone()) };
        // In a task of its own, so that a process that starts after its caller has gone is killed too.
        let processes = processes.clone();
        let launching = async move { Ok(Self::new(language, actor, launch(&processes, command, true).await?)) };
        let launched = tokio::spawn(launching).await.unwrap_or_else(|panic| Err(Failure::internal(panic.to_string())));
        let kernel = launched.map_err(|failure: Failure| match failure.message.ends_with("was not found") {
            true => Failure::invalid(format!("{failure}: the image \"interpreter\" has every language")),
            false => failure,
        })?;
        kernel.prepare(if language == Language::Bash { shell::set_up() } else { jupyter::set_up() }).await?;
        Ok(kernel)
    }

    fn new(language: Language, actor: Actor, launched: Launched) -> Self {
        let Launched { child, tree, stdin, stdout, stderr } = launched;
        let (tree, exchange, dropped) = (Arc::new(tree), Shared::default(), CancellationToken::new());
        let reading = tokio::spawn(match language {
            Language::Bash => shell::read(exchange.clone(), stdout, stderr).boxed(),
            _ => jupyter::read(exchange.clone(), stdout, stderr).boxed(),
        });
        let (requests, unread) = mpsc::channel(MAX_UNREAD_REQUESTS);
        tokio::spawn(write(stdin, unread));
        tokio::spawn(supervise(exchange.clone(), tree.clone(), child.exit, reading, dropped.clone()));
        Self { actor, language, pid: child.pid, tree, requests, exchange, alive: dropped.drop_guard() }
    }

    pub fn death(&self) -> Option<String> {
        self.exchange.borrow().death.clone()
    }

    /// Returns once every process is gone.
    pub async fn stop(self) {
        drop(self.alive);
        let _ = self.exchange.subscribe().wait_for(|exchange| exchange.death.is_some()).await;
    }

    /// A kernel that reads nothing is stuck or dying, which the wait for its answer will find.
    fn send(&self, request: String) {
        let _ = self.requests.try_send(request);
    }

    async fn over(&self) -> std::result::Result<Outcome, String> {
        let _ = self.exchange.subscribe().wait_for(Exchange::is_over).await;
        let exchange = self.exchange.borrow();
        exchange.outcome.clone().ok_or_else(|| exchange.death.clone().unwrap_or_default())
    }

    /// Sends a request that is no cell, and waits for its success.
    async fn prepare(&self, request: String) -> Result<()> {
        self.exchange.send_modify(|exchange| exchange.outcome = None);
        self.send(request);
        let problem = match timeout(Duration::from_secs(START_SECONDS), self.over()).await {
            Ok(Ok(Outcome { error: None, .. })) => return Ok(()),
            Ok(Ok(Outcome { error: Some(error), .. })) => return Err(Failure::invalid(error.value)),
            Ok(Err(how)) => how,
            Err(_) => format!("was not ready after {START_SECONDS} s"),
        };
        let (language, said) = (self.language.name(), self.exchange.borrow().last_words.clone());
        let message = format!("the {language} kernel did not start: it {problem}\n{said}");
        Err(Failure::new(FailureKind::Conflict, message.trim_end()))
    }

    pub async fn run(&mut self, cell: &Arc<Cell>, code: &str, env: &Variables, limit: Duration) -> Ending {
        let is_shell = self.language == Language::Bash;
        let earlier = if is_shell { self.tree.members() } else { Vec::new() };
        self.exchange.send_modify(|exchange| exchange.begin(Some(cell.clone())));
        let serial = self.exchange.borrow().serial;
        self.send(if is_shell { shell::run(serial, code, env) } else { jupyter::run(code, env) });
        tokio::select! {
            biased;
            ending = self.over() => return ending.map_or_else(Ending::Died, Ending::Finished),
            () = cell.interrupted.cancelled() => {}
            () = sleep(limit) => {}
        }
        for attempt in 0..INTERRUPTS {
            if !is_shell {
                self.send(jupyter::interrupt());
            } else if self.exchange.borrow().has_begun {
                self.interrupt_shell(attempt, &earlier);
            }
            if let Ok(ending) = timeout(INTERRUPT_WAIT, self.over()).await {
                return ending.map_or_else(Ending::Died, Ending::Interrupted);
            }
        }
        Ending::Stuck
    }

    /// Ctrl-C. If that was not enough, the processes that the cell started are killed, which spares the shell.
    fn interrupt_shell(&self, attempt: u32, earlier: &[Pid]) {
        let _ = kill_process_group(self.pid, Signal::INT);
        if attempt > 0 {
            for pid in self.tree.members().into_iter().filter(|pid| !earlier.contains(pid) && *pid != self.pid) {
                let _ = kill_process(pid, Signal::KILL);
            }
            // A shell takes a child that died of another signal to have handled the interrupt, and would go on.
            let _ = kill_process_group(self.pid, Signal::INT);
        }
    }
}

async fn write(stdin: Option<Sender>, mut requests: mpsc::Receiver<String>) {
    let Some(mut stdin) = stdin else { return };
    while let Some(request) = requests.recv().await
        && stdin.write_all(request.as_bytes()).await.is_ok()
    {}
}

async fn supervise(
    exchange: Shared,
    tree: Arc<Tree>,
    exit: oneshot::Receiver<WaitStatus>,
    mut reading: JoinHandle<()>,
    dropped: CancellationToken,
) {
    let status = dropped.run_until_cancelled(exit).await.and_then(std::result::Result::ok);
    let how = match (status.and_then(WaitStatus::exit_status), status.and_then(WaitStatus::terminating_signal)) {
        (_, Some(libc::SIGKILL)) if tree.ran_out_of_memory() => "ran out of memory".to_owned(),
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(signal)) => format!("was killed by signal {signal}"),
        _ => "was stopped".to_owned(),
    };
    let _ = off_thread(move || {
        tree.kill();
        Ok(())
    })
    .await;
    // What is left in its pipes may be the cause of its death.
    let _ = timeout(EXIT_GRACE, &mut reading).await;
    reading.abort();
    exchange.send_modify(|exchange| (exchange.cell, exchange.death) = (None, Some(how)));
}
