//! MCP servers that speak stdio, which the agent runs and shares between any number of clients.
//!
//! The agent is each server's only client. A request belongs to the agent and not to a connection:
//! it is known by its [`Ticket`], and what it yields is read by number. JSON from either side is
//! carried as written, so that numbers and odd strings arrive unchanged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use crate::Ticket;
use crate::{Actor, Call};

/// The largest JSON-RPC message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How long the agent holds a call before it answers with nothing.
pub const WAIT_SECONDS: u64 = 20;
/// How long a server may take to answer `initialize`. Generous, for many at once under emulation.
pub const START_SECONDS: u32 = 300;

/// JSON text on one line.
pub type Json = Box<RawValue>;

/// A JSON object whose values stay as they were written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Members(BTreeMap<String, Json>);

impl Members {
    /// Anything but an object has no members.
    pub fn of(json: &RawValue) -> Self {
        serde_json::from_str(json.get()).unwrap_or_default()
    }

    pub fn raw(&self, name: &str) -> Option<&Json> {
        self.0.get(name)
    }

    /// `None` also if the member has another type.
    pub fn get<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    pub fn object(&self, name: &str) -> Self {
        self.0.get(name).map(|json| Self::of(json)).unwrap_or_default()
    }

    pub fn set(&mut self, name: &str, value: impl Serialize) {
        self.0.insert(name.into(), json(value));
    }

    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.set(name, value);
        self
    }

    pub fn remove(&mut self, name: &str) -> Option<Json> {
        self.0.remove(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A value that JSON cannot express becomes `null`.
pub fn json(value: impl Serialize) -> Json {
    serde_json::value::to_raw_value(&value).unwrap_or_default()
}

/// A server, and how to start it. Calls carry it, so an agent that was booted cold needs no set-up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// Names the one child process.
    pub instance: String,
    /// Names the server in the history of tool calls. Several instances can share it.
    pub name: String,
    pub argv: Vec<String>,
    pub actor: Actor,
    pub env: BTreeMap<String, String>,
    /// Tool calls run one at a time, in the order of their arrival.
    pub serial: bool,
}

/// Starts the server if need be. The reply is its result of `initialize`, or none if that is still to come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greet {
    pub server: Launch,
    pub wait: bool,
}

impl Call for Greet {
    const ROUTE: &'static str = "/v1/hosted/greet";
    type Reply = Option<Json>;
}

/// Passes a request to the server unless the ticket is known, then waits for its first events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub server: Launch,
    pub ticket: Ticket,
    /// What the client will call it when it cancels.
    pub alias: Option<String>,
    pub method: String,
    pub params: Option<Members>,
}

impl Call for Request {
    const ROUTE: &'static str = "/v1/hosted/request";
    type Reply = Batch;
}

/// Waits for a request's events and gives up those before `from`. A request that nobody polls is cancelled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Poll {
    pub instance: String,
    pub ticket: Ticket,
    pub from: u64,
}

impl Call for Poll {
    const ROUTE: &'static str = "/v1/hosted/poll";
    type Reply = Batch;
}

/// Waits for notifications that belong to no request. Without `from` it only tells where they will start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listen {
    pub server: Launch,
    pub from: Option<u64>,
}

impl Call for Listen {
    const ROUTE: &'static str = "/v1/hosted/listen";
    type Reply = Batch;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// With their numbers.
    pub events: Vec<(u64, Event)>,
    pub next: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Progress comes with the client's own token.
    Notification { method: String, params: Option<Members> },
    /// A request from the server that has no [`Answer`] yet.
    Question { key: String, method: String, params: Option<Members> },
    /// A request's last event.
    End(Outcome),
}

/// The `result` or the `error` of a JSON-RPC response.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Result(Json),
    Error(Json),
}

impl Outcome {
    pub fn error(code: i64, message: impl Into<String>) -> Self {
        Self::Error(json(Members::default().with("code", code).with("message", message.into())))
    }

    /// The outcome in a message, if that is a response.
    pub fn take_from(message: &mut Members) -> Option<Self> {
        let error = message.remove("error").filter(|error| error.get() != "null");
        error.map(Self::Error).or_else(|| message.remove("result").map(Self::Result))
    }

    pub fn body(&self) -> &Json {
        match self {
            Self::Result(body) | Self::Error(body) => body,
        }
    }

    pub fn response(&self, id: &RawValue) -> Members {
        let member = if matches!(self, Self::Result(_)) { "result" } else { "error" };
        Members::default().with("jsonrpc", "2.0").with("id", id).with(member, self.body())
    }
}

/// A JSON-RPC notification; with an `id` added, a request.
pub fn notification(method: &str, params: Option<&Members>) -> Members {
    let message = Members::default().with("jsonrpc", "2.0").with("method", method);
    match params {
        Some(params) => message.with("params", params),
        None => message,
    }
}

/// Answers an [`Event::Question`]. One that is unknown or answered already is no error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub instance: String,
    pub ticket: Ticket,
    pub key: String,
    pub outcome: Outcome,
}

impl Call for Answer {
    const ROUTE: &'static str = "/v1/hosted/answer";
    type Reply = ();
}

/// Ends the unfinished request with this alias, if there is one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cancel {
    pub instance: String,
    pub alias: String,
}

impl Call for Cancel {
    const ROUTE: &'static str = "/v1/hosted/cancel";
    type Reply = ();
}

/// The tail of what the instances of a server wrote besides JSON-RPC, and of what happened to them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadLog {
    pub name: String,
}

impl Call for ReadLog {
    const ROUTE: &'static str = "/v1/hosted/log";
    type Reply = String;
}

/// A page of the tool calls of all servers, numbered in the order in which they ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadToolCalls {
    pub from: u64,
}

impl Call for ReadToolCalls {
    const ROUTE: &'static str = "/v1/hosted/record";
    type Reply = ToolCallPage;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCallPage {
    pub calls: Vec<ToolCall>,
    /// How many calls have been pushed out of the history: the number of the oldest that is left.
    pub dropped: u64,
    pub total: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub number: u64,
    pub server: String,
    pub tool: String,
    pub arguments: Json,
    pub outcome: Outcome,
    /// An error, or a result with `isError`.
    pub failed: bool,
    /// The arguments or the outcome were too long, and are a string that holds their start.
    pub truncated: bool,
    pub started_unix_ms: i64,
    pub duration_ms: u64,
}
