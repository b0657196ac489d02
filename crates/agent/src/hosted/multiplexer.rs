//! Shares one server among its clients: which request runs, and whose each message is. It does no I/O.
//!
//! A request is `Waiting` for the child or for its turn, then `Running`, then `Ended`. The child
//! sees only the multiplexer's own ids, which double as progress tokens, so clients never collide. When
//! the child dies, running requests fail and are never sent again; waiting ones go to its successor.
//!
//! Stdio does not say which request a log message or a question belongs to. A log message goes to
//! the request that runs alone, and otherwise to the listeners; a question goes to the newest.
//!
//! Time passes in [`Multiplexer::tick`] alone, so a pause of any length times nothing out.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_protocol::hosted::{
    Batch, Event, Json, Members, Outcome, Request, START_SECONDS, WAIT_SECONDS, json, notification,
};
use sandlot_protocol::{Failure, FailureKind, Ticket};
use serde_json::json as literal;

use super::feed::Feed;

use super::history::{CallHistory, Log, OpenCall};

const MAX_OPEN_REQUESTS: usize = 256;
const MAX_UNSENT_BYTES: usize = 64 << 20;
const MAX_OPEN_QUESTIONS: usize = 16;
/// Ended requests are kept for a reader that lost the reply: these many and these bytes, or eight
/// times as much while they are unread.
const KEPT_REQUESTS: usize = 128;
const KEPT_BYTES: usize = 8 << 20;
/// After that their tickets alone are kept, so that a late replay does not run twice.
const KEPT_TICKETS: usize = 4096;
const UNWATCHED_SECONDS: u64 = 3 * WAIT_SECONDS;
const UNANSWERED_SECONDS: u64 = 600;
/// How long a cancelled call keeps its turn, since the server may still be at work on it.
const CANCEL_GRACE_SECONDS: u64 = 10;
const LOG_TAIL_BYTES: usize = 2000;

const HANDSHAKE_ID: u64 = 0;
const HANDSHAKE_VERSION: &str = "2025-11-25";
const METHOD_NOT_FOUND: i64 = -32601;
const INTERNAL_ERROR: i64 = -32603;
const REQUEST_CANCELLED: i64 = -32800;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// `wanted`: a child should be started even if no request waits.
    Down {
        wanted: bool,
    },
    Starting {
        seconds: u32,
    },
    /// `used`: this child has been sent a request.
    Ready {
        used: bool,
    },
}

enum Stage {
    Waiting { line: String },
    Running,
    Ended { read: bool },
}

struct Entry {
    ticket: Ticket,
    alias: Option<String>,
    id: u64,
    stage: Stage,
    takes_turn: bool,
    may_be_asked: bool,
    progress_token: Option<Json>,
    /// The child's ids of its open questions, by key.
    questions: BTreeMap<String, Json>,
    feed: Feed,
    unwatched_seconds: u64,
    open_call: Option<OpenCall>,
}

impl Entry {
    fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Ended { .. })
    }

    fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running)
    }
}

/// The one call that a serial server is working on.
struct Turn {
    id: u64,
    seconds_since_cancel: Option<u64>,
}

pub(super) struct Multiplexer {
    name: String,
    serial: bool,
    phase: Phase,
    /// The last child's result of `initialize`, or why the last start failed.
    greeting: Option<Result<Json, Failure>>,
    /// In the order of arrival.
    entries: Vec<Entry>,
    forgotten: VecDeque<Ticket>,
    last_id: u64,
    turn: Option<Turn>,
    outbox: VecDeque<String>,
    pub broadcast: Feed,
    pub log: Log,
    history: Arc<Mutex<CallHistory>>,
}

/// What clients do.
impl Multiplexer {
    pub fn new(name: String, serial: bool, history: Arc<Mutex<CallHistory>>) -> Self {
        Self {
            name,
            serial,
            phase: Phase::Down { wanted: true },
            greeting: None,
            entries: Vec::new(),
            forgotten: VecDeque::new(),
            last_id: HANDSHAKE_ID,
            turn: None,
            outbox: VecDeque::new(),
            broadcast: Feed::default(),
            log: Log::default(),
            history,
        }
    }

    /// Asks for another try if the last start failed.
    pub fn retry(&mut self) {
        if matches!(self.greeting, Some(Err(_))) {
            self.greeting = None;
            self.phase = Phase::Down { wanted: true };
        }
    }

    pub fn greeting(&self) -> Option<Result<Json, Failure>> {
        self.greeting.clone()
    }

    pub fn submit(&mut self, request: Request) -> Result<(), Failure> {
        let Request { ticket, alias, method, mut params, .. } = request;
        if self.forgotten.contains(&ticket) || self.entries.iter().any(|entry| entry.ticket == ticket) {
            return Ok(());
        }
        let open = self.entries.iter().filter(|entry| entry.is_open()).count();
        if open >= MAX_OPEN_REQUESTS || self.unsent_bytes() > MAX_UNSENT_BYTES {
            let limits = format!("{MAX_OPEN_REQUESTS} open requests or {} MiB of them", MAX_UNSENT_BYTES >> 20);
            return Err(Failure::new(FailureKind::Busy, format!("{} is at its limit of {limits}", self.name)));
        }
        self.last_id += 1;
        let id = self.last_id;
        let progress_token = params.as_mut().and_then(|params| {
            let mut meta = params.object("_meta");
            let token = meta.remove("progressToken")?;
            params.set("_meta", meta.with("progressToken", id));
            Some(token)
        });
        let is_tool_call = method == "tools/call";
        self.entries.push(Entry {
            ticket,
            alias,
            id,
            stage: Stage::Waiting { line: line(&notification(&method, params.as_ref()).with("id", id)) },
            takes_turn: self.serial && is_tool_call,
            may_be_asked: is_tool_call || method == "prompts/get" || method == "resources/read",
            progress_token,
            questions: BTreeMap::new(),
            feed: Feed::default(),
            unwatched_seconds: 0,
            open_call: is_tool_call.then(|| OpenCall::new(&params.unwrap_or_default())),
        });
        self.dispatch();
        Ok(())
    }

    pub fn read(&mut self, ticket: Ticket, from: u64) -> Result<Batch, Failure> {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.ticket == ticket) else {
            return Err(Failure::new(FailureKind::NotFound, format!("{} no longer holds this request", self.name)));
        };
        entry.unwatched_seconds = 0;
        entry.feed.retain(|number, event| number >= from || matches!(event, Event::End(_)));
        let batch = entry.feed.read(from);
        if let Stage::Ended { read } = &mut entry.stage {
            *read = true;
        }
        Ok(batch)
    }

    pub fn answer(&mut self, ticket: Ticket, key: &str, outcome: &Outcome) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.ticket == ticket) else { return };
        if let Some(id) = entry.questions.remove(key) {
            entry.feed.retain(|_, event| !matches!(event, Event::Question { key: asked, .. } if asked == key));
            self.send(&outcome.response(&id));
        }
    }

    pub fn cancel(&mut self, alias: &str) {
        let found = self.entries.iter().find(|entry| entry.is_open() && entry.alias.as_deref() == Some(alias));
        if let Some(id) = found.map(|entry| entry.id) {
            self.abandon(id, "the request was cancelled");
        }
    }
}

/// What the child and its supervisor do.
impl Multiplexer {
    /// True once for each child that should be started.
    pub fn take_start(&mut self) -> bool {
        let Phase::Down { wanted } = self.phase else { return false };
        if !wanted && !self.entries.iter().any(Entry::is_open) {
            return false;
        }
        self.phase = Phase::Starting { seconds: 0 };
        self.greeting.take_if(|greeting| greeting.is_err());
        // No `roots`: some servers would replace their allowed directories with the answer.
        let params = literal!({
            "protocolVersion": HANDSHAKE_VERSION,
            "capabilities": {"sampling": {}, "elicitation": {}},
            "clientInfo": {"name": "sandlot", "version": env!("CARGO_PKG_VERSION")},
        });
        self.send(&notification("initialize", None).with("params", params).with("id", HANDSHAKE_ID));
        true
    }

    pub fn take_line(&mut self) -> Option<String> {
        self.outbox.pop_front()
    }

    /// Takes a line of the child's output. An error is the reason to give up on this child.
    pub fn receive(&mut self, line: &[u8]) -> Result<(), String> {
        // A banner that lacks its newline runs into the next message.
        let start = line.windows(2).position(|pair| pair == b"{\"").filter(|_| line.first() != Some(&b'{'));
        let (noise, text) = line.split_at(start.unwrap_or(0));
        // A carriage return, which JSON allows between values, would end a line of an event stream.
        let message = serde_json::from_str::<Members>(&String::from_utf8_lossy(text).replace('\r', " "));
        let Some(mut message) = message.ok().filter(|message| message.raw("jsonrpc").is_some()) else {
            self.log.write(line);
            return Ok(());
        };
        self.log.write(noise);
        let params = message.remove("params").map(|params| Members::of(&params));
        match (message.get::<String>("method"), message.raw("id").cloned()) {
            (Some(method), Some(id)) => self.ask(id, method, params),
            (Some(method), None) => self.notify(method, params),
            (None, _) => match (message.get("id"), Outcome::take_from(&mut message)) {
                (Some(HANDSHAKE_ID), Some(outcome)) => return self.greet(outcome),
                (Some(id), Some(outcome)) => self.settle(id, outcome),
                _ => self.log.write(line),
            },
        }
        Ok(())
    }

    /// The child wrote a message that is too long to take. `id` is what could be seen of its id.
    pub fn refuse(&mut self, id: Option<u64>, reason: &str) {
        self.log.remark(reason);
        let running: Vec<u64> = self.running().map(|entry| entry.id).collect();
        for id in id.filter(|id| running.contains(id)).map_or(running, |id| vec![id]) {
            self.settle(id, Outcome::error(INTERNAL_ERROR, format!("{} {reason}", self.name)));
        }
    }

    /// The child is gone. If it ended early and before any request, it is not replaced until a request needs it,
    /// which prevents a crash loop.
    pub fn child_ended(&mut self, reason: &str, early: bool) {
        let started = matches!(self.phase, Phase::Ready { .. });
        self.phase = Phase::Down { wanted: self.phase == Phase::Ready { used: true } || started && !early };
        self.turn = None;
        let message = if started {
            format!("{} {reason} during this request, which was not repeated; it is being restarted", self.name)
        } else {
            format!("{} did not start: it {reason}. Its log ends:\n{}", self.name, self.log.tail(LOG_TAIL_BYTES))
        };
        self.log.remark(&format!("the server {reason}"));
        let lost = self.entries.iter().filter(|entry| entry.is_running() || !started && entry.is_open());
        for id in lost.map(|entry| entry.id).collect::<Vec<_>>() {
            self.end(id, Outcome::error(INTERNAL_ERROR, &message));
        }
        self.outbox.clear();
        if !started && self.greeting.is_none() {
            self.greeting = Some(Err(Failure::new(FailureKind::Conflict, message)));
        }
    }

    pub fn needs_ticks(&self) -> bool {
        matches!(self.phase, Phase::Starting { .. }) || self.turn.is_some() || self.entries.iter().any(Entry::is_open)
    }

    /// A second has passed. An error is the reason to give up on this child.
    pub fn tick(&mut self) -> Result<(), String> {
        if let Phase::Starting { seconds } = &mut self.phase {
            *seconds += 1;
            if *seconds > START_SECONDS {
                return Err(format!("did not answer initialize within {START_SECONDS} s"));
            }
        }
        if let Some(Turn { id, seconds_since_cancel: Some(seconds) }) = &mut self.turn {
            *seconds += 1;
            if *seconds >= CANCEL_GRACE_SECONDS {
                let id = *id;
                self.turn = None;
                self.send_cancellation(id);
                self.dispatch();
            }
        }
        let mut unwatched = Vec::new();
        for entry in self.entries.iter_mut().filter(|entry| entry.is_open()) {
            entry.unwatched_seconds += 1;
            let limit = if entry.questions.is_empty() { UNWATCHED_SECONDS } else { UNANSWERED_SECONDS };
            if entry.unwatched_seconds > limit {
                unwatched.push(entry.id);
            }
        }
        for id in unwatched {
            self.abandon(id, "the request was cancelled, because its client went away");
        }
        Ok(())
    }
}

impl Multiplexer {
    fn running(&mut self) -> impl DoubleEndedIterator<Item = &mut Entry> {
        self.entries.iter_mut().filter(|entry| entry.is_running())
    }

    fn unsent_bytes(&self) -> usize {
        let waiting = self.entries.iter().map(|entry| match &entry.stage {
            Stage::Waiting { line } => line.len(),
            _ => 0,
        });
        waiting.chain(self.outbox.iter().map(String::len)).sum()
    }

    fn send(&mut self, message: &Members) {
        // A child that asks and never reads must not fill the agent's memory.
        if self.outbox.len() < 4 * MAX_OPEN_REQUESTS {
            self.outbox.push_back(line(message));
        }
    }

    fn send_cancellation(&mut self, id: u64) {
        self.send(&notification("notifications/cancelled", Some(&Members::default().with("requestId", id))));
    }

    fn dispatch(&mut self) {
        let Phase::Ready { used } = &mut self.phase else { return };
        for entry in &mut self.entries {
            let Stage::Waiting { line } = &mut entry.stage else { continue };
            if entry.takes_turn {
                if self.turn.is_some() {
                    continue;
                }
                self.turn = Some(Turn { id: entry.id, seconds_since_cancel: None });
            }
            self.outbox.push_back(std::mem::take(line));
            entry.stage = Stage::Running;
            *used = true;
        }
    }

    fn greet(&mut self, outcome: Outcome) -> Result<(), String> {
        match (self.phase, outcome) {
            (Phase::Starting { .. }, Outcome::Result(greeting)) => {
                self.greeting = Some(Ok(greeting));
                self.phase = Phase::Ready { used: false };
                self.send(&notification("notifications/initialized", None));
                self.dispatch();
                Ok(())
            }
            (Phase::Starting { .. }, Outcome::Error(error)) => Err(format!("refused initialize with {error}")),
            _ => Ok(()),
        }
    }

    fn ask(&mut self, id: Json, method: String, params: Option<Members>) {
        if method == "ping" {
            return self.send(&Outcome::Result(json(Members::default())).response(&id));
        }
        let asked = self.running().rfind(|entry| entry.may_be_asked && entry.questions.len() < MAX_OPEN_QUESTIONS);
        let Some(entry) = asked else {
            return self.send(&Outcome::error(METHOD_NOT_FOUND, "no client is there to ask").response(&id));
        };
        let key = serde_json::from_str(id.get()).unwrap_or_else(|_| id.get().to_owned());
        entry.questions.insert(String::clone(&key), id);
        entry.feed.push(Event::Question { key, method, params });
    }

    fn notify(&mut self, method: String, mut params: Option<Members>) {
        match method.as_str() {
            "notifications/progress" => {
                let id = params.as_ref().and_then(|params| params.get::<u64>("progressToken"));
                if let Some(entry) = self.running().find(|entry| Some(entry.id) == id)
                    && let (Some(params_to_change), Some(token)) = (&mut params, &entry.progress_token)
                {
                    params_to_change.set("progressToken", token);
                    entry.feed.push(Event::Notification { method, params });
                }
            }
            // It names a question by an id that no client knows; a late answer does no harm.
            "notifications/cancelled" => {}
            "notifications/message" if self.running().count() == 1 => {
                if let Some(entry) = self.running().next() {
                    entry.feed.push(Event::Notification { method, params });
                }
            }
            _ => self.broadcast.push(Event::Notification { method, params }),
        }
    }

    fn settle(&mut self, id: u64, outcome: Outcome) {
        self.turn.take_if(|turn| turn.id == id);
        if self.running().any(|entry| entry.id == id) {
            self.end(id, outcome);
        }
        self.dispatch();
    }

    fn abandon(&mut self, id: u64, reason: &str) {
        let running = self.running().any(|entry| entry.id == id);
        match &mut self.turn {
            Some(turn) if turn.id == id => turn.seconds_since_cancel = Some(0),
            _ if running => self.send_cancellation(id),
            _ => {}
        }
        self.end(id, Outcome::error(REQUEST_CANCELLED, reason));
    }

    fn end(&mut self, id: u64, outcome: Outcome) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.id == id) else { return };
        if let Some(open_call) = entry.open_call.take() {
            self.history.lock().add(&self.name, open_call, &outcome);
        }
        entry.stage = Stage::Ended { read: false };
        entry.feed.retain(|_, event| !matches!(event, Event::Question { .. }));
        entry.feed.push(Event::End(outcome));
        for question in std::mem::take(&mut entry.questions).into_values() {
            self.send(&Outcome::error(REQUEST_CANCELLED, "the request has ended").response(&question));
        }
        self.forget_oldest(id);
    }

    fn forget_oldest(&mut self, spared: u64) {
        let ended = || self.entries.iter().filter(|entry| !entry.is_open());
        let (mut count, mut bytes) = (ended().count(), ended().map(|entry| entry.feed.bytes()).sum::<usize>());
        self.entries.retain(|entry| {
            let Stage::Ended { read } = entry.stage else { return true };
            let allowance = if read { 1 } else { 8 };
            if entry.id == spared || count <= allowance * KEPT_REQUESTS && bytes <= allowance * KEPT_BYTES {
                return true;
            }
            (count, bytes) = (count - 1, bytes - entry.feed.bytes());
            self.forgotten.push_back(entry.ticket);
            false
        });
        self.forgotten.drain(..self.forgotten.len().saturating_sub(KEPT_TICKETS));
    }
}

fn line(message: &Members) -> String {
    format!("{}\n", json(message))
}

#[cfg(test)]
mod tests;
