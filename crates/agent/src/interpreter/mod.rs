//! The code interpreter: named contexts, each with a kernel that runs one cell at a time.
//!
//! Every change is made by a task of its own, so a dropped connection leaves nothing half done. A [`context`] decides
//! when its [`kernel`] starts and ends, [`jupyter`] and [`shell`] speak to the two kinds of kernel, and a [`cell`] keeps
//! bounded output for its reader.

mod cell;
mod context;
mod exchange;
mod jupyter;
mod kernel;
mod shell;

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use parking_lot::Mutex;
use sandlot_protocol::interpreter::{
    self as protocol, Create, Delete, Interrupt, Language, List, Poll, Progress, Restart, Run, Variables, WarmUp,
};
use sandlot_protocol::{Actor, Failure, FailureKind, Ticket};

use self::cell::Cell;
use self::context::Context;
use self::kernel::Launcher;
use crate::error::Result;
use crate::processes::Processes;
use crate::wire::Serve;

const MAX_CONTEXTS: usize = 32;
/// Running or waiting, in all contexts.
const MAX_UNFINISHED_CELLS: usize = 64;
/// Finished cells are kept for a reader that lags or comes again, within these two limits.
const MAX_FINISHED_CELLS: usize = 256;
const MAX_FINISHED_BYTES: usize = 32 << 20;
/// Deletions that are recognised if they come again.
const REMEMBERED_DELETIONS: usize = 64;

struct Interpreter {
    launcher: Arc<Launcher>,
    /// Oldest first.
    contexts: Mutex<Vec<Arc<Context>>>,
    /// Oldest first.
    cells: Mutex<VecDeque<Arc<Cell>>>,
    deletions: Mutex<VecDeque<Ticket>>,
}

pub fn routes(processes: Arc<Processes>) -> Router {
    let mut wipes = processes.wipes.subscribe();
    let interpreter = Arc::new(Interpreter {
        launcher: Arc::new(Launcher::new(processes)),
        contexts: Mutex::default(),
        cells: Mutex::default(),
        deletions: Mutex::default(),
    });
    let wiped = interpreter.clone();
    tokio::spawn(async move {
        while wipes.changed().await.is_ok() {
            wiped.contexts.lock().drain(..).for_each(|context| context.close());
            wiped.cells.lock().clear();
        }
    });
    Router::<Arc<Interpreter>>::new()
        .call(|this, call| to_its_end(this.create(call)))
        .call(|this, _: List| async move { Ok(this.contexts.lock().iter().map(|context| context.view()).collect()) })
        .call(|this, call| to_its_end(this.restart(call)))
        .call(|this, call| to_its_end(this.delete(call)))
        .call(|this, WarmUp { actor, env }| to_its_end(async move { this.launcher.warm_up(actor, env).await }))
        .call(Interpreter::run)
        .call(Interpreter::poll)
        .call(Interpreter::interrupt)
        .with_state(interpreter)
}

async fn to_its_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.unwrap_or_else(|panic| Err(Failure::internal(panic.to_string())))
}

fn no_such_context(name: &str) -> Failure {
    Failure::new(FailureKind::NotFound, format!("the sandbox has no context {name:?}"))
}

fn no_such_cell() -> Failure {
    Failure::new(FailureKind::Conflict, "the cell is gone: the sandbox was restored, or lost its memory")
}

impl Interpreter {
    fn context(&self, name: &str) -> Option<Arc<Context>> {
        self.contexts.lock().iter().find(|context| context.name == name).cloned()
    }

    fn add_context(
        &self,
        ticket: Ticket,
        name: &str,
        language: Option<Language>,
        actor: &Actor,
        env: Variables,
    ) -> Result<Arc<Context>> {
        let named = Language::ALL.into_iter().find(|language| language.name() == name);
        let language = language.or(named).unwrap_or(Language::Python);
        if named.is_some_and(|named| named != language) {
            return Err(Failure::invalid(format!("language: the context {name:?} is the default one for {name}")));
        }
        let mut contexts = self.contexts.lock();
        if contexts.len() >= MAX_CONTEXTS {
            let message = format!("the sandbox has {MAX_CONTEXTS} contexts, which is its limit: delete one");
            return Err(Failure::new(FailureKind::Busy, message));
        }
        let context = Context::new(self.launcher.clone(), ticket, name.to_owned(), language, actor.clone(), env);
        contexts.push(context.clone());
        Ok(context)
    }

    fn remove_context(&self, context: &Arc<Context>) {
        self.contexts.lock().retain(|other| !Arc::ptr_eq(other, context));
    }

    /// A context whose first kernel cannot be started is not left behind.
    fn forget_if_never_started(&self, context: &Arc<Context>) {
        if !context.has_started() && !context.is_busy() {
            self.remove_context(context);
        }
    }

    async fn create(self: Arc<Self>, call: Create) -> Result<protocol::Context> {
        let context = match self.context(&call.name) {
            Some(context) if context.made_by == call.ticket => context,
            Some(_) => {
                let message = format!("name: the sandbox has a context {:?} already", call.name);
                return Err(Failure::new(FailureKind::Conflict, message));
            }
            None => self.add_context(call.ticket, &call.name, call.language, &call.defaults.actor, call.env)?,
        };
        context.start(&call.defaults).await.inspect_err(|_| self.forget_if_never_started(&context))?;
        Ok(context.view())
    }

    async fn restart(self: Arc<Self>, call: Restart) -> Result<protocol::Context> {
        let context = self.context(&call.name).ok_or_else(|| no_such_context(&call.name))?;
        context.restart(&call.defaults).await?;
        Ok(context.view())
    }

    async fn delete(self: Arc<Self>, call: Delete) -> Result<()> {
        if self.deletions.lock().contains(&call.ticket) {
            return Ok(());
        }
        let context = self.context(&call.name).ok_or_else(|| no_such_context(&call.name))?;
        self.remove_context(&context);
        self.deletions.lock().truncate(REMEMBERED_DELETIONS - 1);
        self.deletions.lock().push_front(call.ticket);
        context.close();
        context.stopped().await;
        Ok(())
    }

    fn cell(&self, ticket: Ticket) -> Option<Arc<Cell>> {
        self.cells.lock().iter().find(|cell| cell.ticket == ticket).cloned()
    }

    /// Makes room by forgetting the oldest finished cells.
    fn add_cell(&self, ticket: Ticket) -> Arc<Cell> {
        let mut cells = self.cells.lock();
        let finished = || cells.iter().filter_map(|cell| cell.finished_bytes());
        let (mut count, mut bytes) = (finished().count(), finished().sum::<usize>());
        cells.retain(|cell| match cell.finished_bytes() {
            Some(own) if count > MAX_FINISHED_CELLS || bytes > MAX_FINISHED_BYTES => {
                (count, bytes) = (count - 1, bytes - own);
                false
            }
            _ => true,
        });
        let cell = Arc::new(Cell::new(ticket));
        cells.push_back(cell.clone());
        cell
    }

    async fn run(self: Arc<Self>, call: Run) -> Result<Progress> {
        let cell = self.cell(call.ticket).map_or_else(|| self.queue(call), Ok)?;
        cell.read(0).await
    }

    fn queue(self: &Arc<Self>, call: Run) -> Result<Arc<Cell>> {
        if self.cells.lock().iter().filter(|cell| cell.finished_bytes().is_none()).count() >= MAX_UNFINISHED_CELLS {
            let message =
                format!("the sandbox has {MAX_UNFINISHED_CELLS} cells running or waiting, which is its limit");
            return Err(Failure::new(FailureKind::Busy, message));
        }
        let context = match self.context(&call.context) {
            Some(context) => context,
            None => {
                self.add_context(call.ticket, &call.context, call.language, &call.defaults.actor, Variables::new())?
            }
        };
        if let Some(asked) = call.language.filter(|asked| *asked != context.language) {
            let (name, own, asked) = (&context.name, context.language.name(), asked.name());
            return Err(Failure::invalid(format!("language: the context {name:?} runs {own}, not {asked}")));
        }
        let (this, cell) = (self.clone(), self.add_cell(call.ticket));
        let running = cell.clone();
        tokio::spawn(async move {
            let outcome = context.run(&running, &call).await;
            this.forget_if_never_started(&context);
            running.finish(context.language, outcome);
        });
        Ok(cell)
    }

    async fn poll(self: Arc<Self>, call: Poll) -> Result<Progress> {
        self.cell(call.ticket).ok_or_else(no_such_cell)?.read(call.from).await
    }

    async fn interrupt(self: Arc<Self>, call: Interrupt) -> Result<()> {
        match self.cell(call.ticket) {
            Some(cell) => cell.interrupted.cancel(),
            // Its `Run` may still be on the way, on a connection that the caller gave up.
            None => self.add_cell(call.ticket).refuse(no_such_cell()),
        }
        Ok(())
    }
}
