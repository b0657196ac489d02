//! What one cell wrote and showed, within fixed bounds.
//!
//! The start of each stream becomes events at once. Past that only its last bytes are kept, and they follow at the end.

use std::time::Duration;

use sandlot_protocol::interpreter::{CellError, End, Event, Language, Progress, WAIT_SECONDS};
use sandlot_protocol::{Failure, Ticket};
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::Result;

/// Of each stream.
const HEAD_BYTES: usize = 1 << 20;
const TAIL_BYTES: usize = 64 << 10;
/// Past this many events, text counts as beyond the head.
const MAX_EVENTS: usize = 50_000;
const MAX_RESULTS: usize = 256;
/// For all results together.
const RESULT_BYTES: usize = 12 << 20;
/// A reply takes no further event once it has this much. JSON can make text six times as long.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    fn event(self, text: String) -> Event {
        match self {
            Self::Stdout => Event::Stdout(text),
            Self::Stderr => Event::Stderr(text),
        }
    }
}

/// How a cell ended.
#[derive(Clone, Default, serde::Deserialize)]
pub(super) struct Outcome {
    pub error: Option<CellError>,
    pub execution_count: Option<u32>,
}

impl Outcome {
    pub fn failed(name: &str, value: String) -> Self {
        Self { error: Some(CellError { name: name.into(), value, traceback: String::new() }), execution_count: None }
    }
}

pub(super) struct Cell {
    pub ticket: Ticket,
    pub interrupted: CancellationToken,
    log: watch::Sender<Log>,
}

#[derive(Default)]
struct Log {
    events: Vec<Event>,
    /// Events before this number have been read, and so must not grow.
    read: usize,
    streams: [Overflow; 2],
    results: usize,
    result_bytes: usize,
    lost_results: usize,
    started_at: Option<Instant>,
    /// With the size of the events.
    end: Option<(Result<End>, usize)>,
}

#[derive(Default)]
struct Overflow {
    head_bytes: usize,
    tail: String,
    skipped: u64,
}

impl Overflow {
    fn trim(&mut self) {
        let cut = self.tail.ceil_char_boundary(self.tail.len().saturating_sub(TAIL_BYTES));
        self.skipped += cut as u64;
        self.tail.drain(..cut);
    }
}

impl Log {
    fn write(&mut self, stream: Stream, text: &str) {
        let overflow = &mut self.streams[stream as usize];
        let has_room = overflow.tail.is_empty() && self.events.len() < MAX_EVENTS;
        let room = if has_room { HEAD_BYTES - overflow.head_bytes } else { 0 };
        let (head, rest) = text.split_at(text.floor_char_boundary(room));
        overflow.head_bytes += head.len();
        overflow.tail.push_str(rest);
        if overflow.tail.len() > 2 * TAIL_BYTES {
            overflow.trim();
        }
        match (self.events[self.read..].last_mut(), stream) {
            _ if head.is_empty() => {}
            (Some(Event::Stdout(last)), Stream::Stdout) | (Some(Event::Stderr(last)), Stream::Stderr) => {
                last.push_str(head);
            }
            _ => self.events.push(stream.event(head.to_owned())),
        }
    }

    /// Adds the ends of the streams, and returns whether anything was left out.
    fn seal(&mut self) -> bool {
        let mut truncated = self.lost_results > 0;
        for stream in [Stream::Stdout, Stream::Stderr] {
            let mut overflow = std::mem::take(&mut self.streams[stream as usize]);
            overflow.trim();
            if overflow.skipped > 0 {
                truncated = true;
                overflow.tail.insert_str(0, &format!("\n[... {} bytes left out ...]\n", overflow.skipped));
            }
            self.events.extend((!overflow.tail.is_empty()).then(|| stream.event(overflow.tail)));
        }
        if self.lost_results > 0 {
            let note =
                format!("[{} results were left out in whole or part: too large or too many]\n", self.lost_results);
            self.events.push(Event::Stderr(note));
        }
        truncated
    }
}

impl Cell {
    pub fn new(ticket: Ticket) -> Self {
        Self { ticket, interrupted: CancellationToken::new(), log: watch::Sender::default() }
    }

    pub fn note_start(&self) {
        self.log.send_modify(|log| {
            log.started_at = Some(Instant::now());
            log.events.push(Event::Started);
        });
    }

    pub fn write(&self, stream: Stream, text: &str) {
        self.log.send_modify(|log| log.write(stream, text));
    }

    pub fn show(&self, data: Box<RawValue>, is_main: bool) {
        self.log.send_modify(|log| {
            if log.results < MAX_RESULTS && log.result_bytes + data.get().len() <= RESULT_BYTES {
                log.results += 1;
                log.result_bytes += data.get().len();
                log.events.push(Event::Result { data, is_main });
            } else {
                log.lost_results += 1;
            }
        });
    }

    pub fn note_lost_result(&self) {
        self.log.send_modify(|log| log.lost_results += 1);
    }

    pub fn finish(&self, language: Language, outcome: Result<Outcome>) {
        self.log.send_modify(|log| {
            let truncated = log.seal();
            let duration_ms = log.started_at.map_or(0, |at| at.elapsed().as_millis() as u64);
            let end = outcome.map(|Outcome { error, execution_count }| End {
                language,
                error,
                execution_count,
                truncated,
                duration_ms,
            });
            log.end = Some((end, log.events.iter().map(Event::bytes).sum()));
        });
    }

    pub fn refuse(&self, failure: Failure) {
        self.log.send_modify(|log| log.end = Some((Err(failure), 0)));
    }

    /// The memory that it holds, once it has finished.
    pub fn finished_bytes(&self) -> Option<usize> {
        self.log.borrow().end.as_ref().map(|(_, bytes)| *bytes)
    }

    /// Waits a while for an event from number `from` on, or for the end.
    pub async fn read(&self, from: usize) -> Result<Progress> {
        let has_news = |log: &Log| log.events.len() > from || log.end.is_some();
        let _ = timeout(Duration::from_secs(WAIT_SECONDS), self.log.subscribe().wait_for(has_news)).await;
        let (mut events, mut end) = (Vec::new(), None);
        self.log.send_if_modified(|log| {
            let mut bytes = 0;
            for event in log.events.iter().skip(from) {
                if bytes >= PAGE_BYTES {
                    break;
                }
                bytes += event.bytes();
                events.push(event.clone());
            }
            let next = log.events.len().min(from.saturating_add(events.len()));
            log.read = log.read.max(next);
            end = log.end.as_ref().filter(|_| next == log.events.len()).map(|(end, _)| end.clone());
            false
        });
        Ok(Progress { events, end: end.transpose()? })
    }
}
