//! Contexts, which keep a kernel's state, and the cells of code that run in them.
//!
//! Both belong to the agent, so they are part of every snapshot. A cell's events are numbered from 0 and read by number.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Actor, Call, Ticket};

/// How long a kernel may take to start, and then again to load its libraries. Emulated guests need minutes.
pub const START_SECONDS: u64 = 300;
/// The longest that the agent holds a read before it answers with no event.
pub const WAIT_SECONDS: u64 = 30;
/// More than all the events of one cell can hold, as [`Event::bytes`] counts them.
pub const MAX_CELL_BYTES: usize = 20 << 20;

pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Python,
    Javascript,
    Bash,
}

impl Language {
    pub const ALL: [Self; 3] = [Self::Python, Self::Javascript, Self::Bash];

    /// Also the name of its default context.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Javascript => "javascript",
            Self::Bash => "bash",
        }
    }
}

/// What a kernel is started with, as of this call.
#[derive(Clone, Serialize, Deserialize)]
pub struct Defaults {
    /// For a new context. Of one that exists, only `never_root` is looked at.
    pub actor: Actor,
    /// The image's and the sandbox's.
    pub env: Variables,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    pub name: String,
    pub language: Language,
    pub user: String,
    /// Where its kernel starts.
    pub cwd: String,
    /// A cell is running, or its kernel is starting.
    pub is_busy: bool,
}

/// Makes a context and waits for its kernel.
#[derive(Clone, Serialize, Deserialize)]
pub struct Create {
    pub ticket: Ticket,
    pub name: String,
    /// By default the one that `name` names, or else Python.
    pub language: Option<Language>,
    pub defaults: Defaults,
    /// Laid over the defaults, also after a restart.
    pub env: Variables,
}

impl Call for Create {
    const ROUTE: &'static str = "/v1/interpreter/create";
    type Reply = Context;
}

/// Oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct List;

impl Call for List {
    const ROUTE: &'static str = "/v1/interpreter/list";
    type Reply = Vec<Context>;
}

/// Kills the kernel with all that it started, and waits for a new one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Restart {
    pub name: String,
    pub defaults: Defaults,
}

impl Call for Restart {
    const ROUTE: &'static str = "/v1/interpreter/restart";
    type Reply = Context;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delete {
    pub ticket: Ticket,
    pub name: String,
}

impl Call for Delete {
    const ROUTE: &'static str = "/v1/interpreter/delete";
    type Reply = ();
}

/// Starts a Python kernel and loads the data libraries, for the first context to take over.
#[derive(Clone, Serialize, Deserialize)]
pub struct WarmUp {
    pub actor: Actor,
    pub env: Variables,
}

impl Call for WarmUp {
    const ROUTE: &'static str = "/v1/interpreter/warm-up";
    type Reply = ();
}

/// Queues a cell unless its ticket is known, then reads from its first event. A missing context is made.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub ticket: Ticket,
    pub context: String,
    /// If given, the context must have it.
    pub language: Option<Language>,
    pub defaults: Defaults,
    pub code: String,
    /// For this cell alone.
    pub env: Variables,
    /// For the wait behind other cells, and again for the run.
    pub timeout_ms: u64,
}

impl Call for Run {
    const ROUTE: &'static str = "/v1/interpreter/run";
    type Reply = Progress;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Poll {
    pub ticket: Ticket,
    pub from: usize,
}

impl Call for Poll {
    const ROUTE: &'static str = "/v1/interpreter/poll";
    type Reply = Progress;
}

/// Interrupts a cell, or keeps it from starting. An unknown ticket is no error, and a late [`Run`] with it is refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interrupt {
    pub ticket: Ticket,
}

impl Call for Interrupt {
    const ROUTE: &'static str = "/v1/interpreter/interrupt";
    type Reply = ();
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub events: Vec<Event>,
    /// Set with the last events.
    pub end: Option<End>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The kernel has the cell, so it can no longer be refused.
    Started,
    Stdout(String),
    Stderr(String),
    /// `data` is an object with a member for each media type. The main result is the value of the last expression.
    Result {
        data: Box<RawValue>,
        is_main: bool,
    },
}

impl Event {
    /// Roughly the memory that it takes. Never 0.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Started => 0,
                Self::Stdout(text) | Self::Stderr(text) => text.len(),
                Self::Result { data, .. } => data.get().len(),
            }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub language: Language,
    pub error: Option<CellError>,
    /// `None` if the kernel did not finish the cell.
    pub execution_count: Option<u32>,
    /// Output or results were left out.
    pub truncated: bool,
    pub duration_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CellError {
    pub name: String,
    pub value: String,
    pub traceback: String,
}
