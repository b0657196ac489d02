//! The code interpreter: cells that run in contexts, which keep their state.
//!
//! Contexts live in the guest's agent and have no records here. That is why they go with a fork, a snapshot or a pause,
//! and outlast the daemon.

mod running;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use sandlot_accounts::Caller;
use sandlot_api::interpreter::{Cell, CodeContext, CreateContext, Language, RunCode};
use sandlot_api::{Deleted, List, SandboxId};
use sandlot_core::{Error, Result, ids, input};
use sandlot_node::guest::interpreter::{self as agent, Create, Defaults, Delete, Restart, Run, Ticket};
use sandlot_node::guest::{self, Guest};
use sandlot_sandboxes::{AwakeSandbox, Sandboxes};

pub use self::running::{Event, RunningCell};

const DEFAULT_TIMEOUT_MS: u64 = 60_000;
pub const MAX_TIMEOUT_MS: u64 = 86_400_000;
const TIMEOUT_MS: RangeInclusive<u64> = 1000..=MAX_TIMEOUT_MS;
const MAX_CODE_BYTES: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 64;

pub struct Interpreter {
    sandboxes: Arc<Sandboxes>,
}

impl Interpreter {
    pub(crate) fn new(sandboxes: &Arc<Sandboxes>) -> Self {
        Self { sandboxes: sandboxes.clone() }
    }

    /// Runs a cell to its end. Dropping the future interrupts it.
    pub async fn run_code(&self, caller: &Caller, id: &SandboxId, request: RunCode) -> Result<Cell> {
        self.start_cell(caller, id, request).await?.wait().await
    }

    /// Returns once the kernel has the cell, so that a refusal comes before any output.
    pub async fn start_cell(&self, caller: &Caller, id: &SandboxId, request: RunCode) -> Result<RunningCell> {
        self.start_cell_in(caller, id, request, None).await
    }

    /// The same with the directory in which a context starts if the cell has to make it.
    pub async fn start_cell_in(
        &self,
        caller: &Caller,
        id: &SandboxId,
        request: RunCode,
        cwd: Option<&str>,
    ) -> Result<RunningCell> {
        let RunCode { code, language, context, timeout_ms, env, .. } = request;
        if code.len() > MAX_CODE_BYTES {
            return Err(Error::too_large(format!("code is over {} MiB: put data in a file", MAX_CODE_BYTES >> 20)));
        }
        let context = context.unwrap_or_else(|| language.unwrap_or_default().name().to_owned());
        check_name("context", &context)?;
        input::env(&env)?;
        let timeout_ms = input::within("timeout_ms", timeout_ms, TIMEOUT_MS)?.unwrap_or(DEFAULT_TIMEOUT_MS);
        let awake = self.sandboxes.enter(caller, id).await?;
        let (language, defaults) = (language.map(for_agent), defaults(&awake, None, cwd).await?);
        let run = Run { ticket: Ticket(rand::random()), context, language, defaults, code, env, timeout_ms };
        RunningCell::start(self.sandboxes.clone(), caller.clone(), awake, &run).await
    }

    /// Returns once its kernel is ready.
    pub async fn create_context(&self, caller: &Caller, id: &SandboxId, request: CreateContext) -> Result<CodeContext> {
        let CreateContext { name, language, cwd, user, env } = request;
        let name = name.unwrap_or_else(|| ids::random("ctx_"));
        check_name("name", &name)?;
        input::env(&env)?;
        let awake = self.sandboxes.enter(caller, id).await?;
        let defaults = defaults(&awake, user.as_deref(), cwd.as_deref()).await?;
        let create = &Create { ticket: Ticket(rand::random()), name, language: language.map(for_agent), defaults, env };
        self.call(&awake, |guest| async move { guest.create_context(create).await }).await.map(view)
    }

    /// Oldest first. A language's default context is listed from its first cell on.
    pub async fn list_contexts(&self, caller: &Caller, id: &SandboxId) -> Result<List<CodeContext>> {
        let awake = self.sandboxes.enter(caller, id).await?;
        let contexts = self.call(&awake, |guest| async move { guest.list_contexts().await }).await?;
        Ok(List { data: contexts.into_iter().map(view).collect() })
    }

    pub async fn restart_context(&self, caller: &Caller, id: &SandboxId, name: &str) -> Result<CodeContext> {
        let awake = self.sandboxes.enter(caller, id).await?;
        check_name("context", name)?;
        let restart = &Restart { name: name.to_owned(), defaults: defaults(&awake, None, None).await? };
        self.call(&awake, |guest| async move { guest.restart_context(restart).await }).await.map(view)
    }

    pub async fn delete_context(&self, caller: &Caller, id: &SandboxId, name: &str) -> Result<Deleted> {
        let awake = self.sandboxes.enter(caller, id).await?;
        check_name("context", name)?;
        let delete = &Delete { ticket: Ticket(rand::random()), name: name.to_owned() };
        self.call(&awake, |guest| async move { guest.delete_context(delete).await }).await?;
        Ok(Deleted::new("context", name))
    }

    async fn call<T, F>(&self, awake: &AwakeSandbox, call: impl Fn(Guest) -> F) -> Result<T>
    where
        F: Future<Output = guest::Result<T>>,
    {
        self.sandboxes.call_guest(&awake.sandbox, awake.guest.clone(), call).await
    }
}

async fn defaults(awake: &AwakeSandbox, user: Option<&str>, cwd: Option<&str>) -> Result<Defaults> {
    Ok(Defaults { actor: awake.actor(user, cwd).await?, env: awake.env(BTreeMap::new()) })
}

fn check_name(field: &str, name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let name = input::quoted(name);
    Err(Error::invalid(format!("{field} must be 1 to {MAX_NAME_BYTES} letters, digits, - and _, not {name}")))
}

fn for_agent(language: Language) -> agent::Language {
    match language {
        Language::Python => agent::Language::Python,
        Language::Javascript => agent::Language::Javascript,
        Language::Bash => agent::Language::Bash,
    }
}

fn from_agent(language: agent::Language) -> Language {
    match language {
        agent::Language::Python => Language::Python,
        agent::Language::Javascript => Language::Javascript,
        agent::Language::Bash => Language::Bash,
    }
}

fn view(context: agent::Context) -> CodeContext {
    let agent::Context { name, language, user, cwd, is_busy } = context;
    CodeContext { object: "context".into(), name, language: from_agent(language), cwd, user, busy: is_busy }
}
