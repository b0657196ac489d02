//! What is kept for grading and debugging: the tool calls of all servers, and each server's log.

use std::collections::VecDeque;
use std::time::{Instant, SystemTime};

use sandlot_protocol::hosted::{Json, Members, Outcome, ToolCall, ToolCallPage, json};

const MAX_CALLS: usize = 2000;
const MAX_HISTORY_BYTES: usize = 8 << 20;
/// For a call's arguments, and again for its outcome.
const MAX_VALUE_BYTES: usize = 32 << 10;
const MAX_NAME_BYTES: usize = 256;
const PAGE_CALLS: usize = 200;
const MAX_LOG_BYTES: usize = 64 << 10;

/// A tool call that has not ended.
pub(super) struct OpenCall {
    tool: String,
    arguments: Json,
    truncated: bool,
    started: Instant,
    started_unix_ms: i64,
}

impl OpenCall {
    pub fn new(params: &Members) -> Self {
        let mut tool: String = params.get("name").unwrap_or_default();
        tool.truncate(tool.floor_char_boundary(MAX_NAME_BYTES));
        let mut truncated = false;
        let arguments = params.raw("arguments").map(|raw| shorten(raw, &mut truncated));
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            tool,
            arguments: arguments.unwrap_or_else(|| json(Members::default())),
            truncated,
            started: Instant::now(),
            started_unix_ms: since_epoch.as_millis() as i64,
        }
    }
}

#[derive(Default)]
pub(super) struct CallHistory {
    calls: VecDeque<ToolCall>,
    total: u64,
    bytes: usize,
}

impl CallHistory {
    pub fn add(&mut self, server: &str, open_call: OpenCall, outcome: &Outcome) {
        let mut truncated = open_call.truncated;
        let body = shorten(outcome.body(), &mut truncated);
        let (outcome, failed) = match outcome {
            Outcome::Result(result) => (Outcome::Result(body), Members::of(result).get("isError") == Some(true)),
            Outcome::Error(_) => (Outcome::Error(body), true),
        };
        let call = ToolCall {
            number: self.total,
            server: server.into(),
            tool: open_call.tool,
            arguments: open_call.arguments,
            outcome,
            failed,
            truncated,
            started_unix_ms: open_call.started_unix_ms,
            duration_ms: open_call.started.elapsed().as_millis() as u64,
        };
        self.total += 1;
        self.bytes += size_of_call(&call);
        self.calls.push_back(call);
        while self.calls.len() > MAX_CALLS || self.bytes > MAX_HISTORY_BYTES {
            self.bytes -= self.calls.pop_front().as_ref().map_or(0, size_of_call);
        }
    }

    pub fn page(&self, from: u64) -> ToolCallPage {
        ToolCallPage {
            calls: self.calls.iter().filter(|call| call.number >= from).take(PAGE_CALLS).cloned().collect(),
            dropped: self.total - self.calls.len() as u64,
            total: self.total,
        }
    }
}

fn size_of_call(call: &ToolCall) -> usize {
    call.arguments.get().len() + call.outcome.body().get().len()
}

fn shorten(value: &Json, truncated: &mut bool) -> Json {
    let text = value.get();
    if text.len() <= MAX_VALUE_BYTES {
        return value.clone();
    }
    *truncated = true;
    json(&text[..text.floor_char_boundary(MAX_VALUE_BYTES)])
}

#[derive(Default)]
pub(super) struct Log(VecDeque<u8>);

impl Log {
    pub fn write(&mut self, bytes: &[u8]) {
        self.0.extend(&bytes[bytes.len().saturating_sub(MAX_LOG_BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(MAX_LOG_BYTES));
    }

    /// A line of the agent's own.
    pub fn remark(&mut self, text: &str) {
        let start = if self.0.back().is_some_and(|&last| last != b'\n') { "\n" } else { "" };
        self.write(format!("{start}[sandlot] {text}\n").as_bytes());
    }

    pub fn tail(&self, bytes: usize) -> String {
        let tail: Vec<u8> = self.0.iter().skip(self.0.len().saturating_sub(bytes)).copied().collect();
        String::from_utf8_lossy(&tail).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_history_drops_the_oldest_calls_and_cuts_long_values() {
        let mut history = CallHistory::default();
        let params = Members::default().with("name", "write").with("arguments", ["é".repeat(MAX_VALUE_BYTES)]);
        for _ in 0..400 {
            history.add(
                "files",
                OpenCall::new(&params),
                &Outcome::Result(json(Members::default().with("isError", true))),
            );
        }
        let page = history.page(0);
        assert!(history.bytes <= MAX_HISTORY_BYTES && page.dropped > 0);
        assert_eq!((page.calls[0].number, page.calls.len(), page.total), (page.dropped, PAGE_CALLS, 400));
        assert!(page.calls[0].truncated && page.calls[0].failed);
    }

    #[test]
    fn a_log_keeps_its_tail() {
        let mut log = Log::default();
        log.write(&vec![b'x'; 3 * MAX_LOG_BYTES]);
        log.remark("exited");
        assert_eq!(log.tail(usize::MAX).len(), MAX_LOG_BYTES);
        assert_eq!(log.tail(19), "x\n[sandlot] exited\n");
    }
}
