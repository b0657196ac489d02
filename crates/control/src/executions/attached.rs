//! The caller's end of an execution: waiting for its result or streaming its output.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use sandlot_api::executions::{ExecRequest, Execution, OutputChunk, OutputStream};
use sandlot_api::files::Encoding;
use sandlot_node::guest::{Excerpt, Output};
use tokio::sync::mpsc;

use super::request::time_limit_ms;
use super::run::{Run, RunState};
use sandlot_accounts::Caller;
use sandlot_core::utf8::Joiner;
use sandlot_core::{Error, Result};
use sandlot_sandboxes::Activity;

/// How long past its time limit a command is waited for. Its clock stands still while the sandbox is paused.
const OVERTIME: Duration = Duration::from_secs(20);

pub enum Event {
    Start(Execution),
    Output(OutputStream, OutputChunk),
    Exit(Execution),
}

/// Keeps the sandbox awake. Dropping it is a hang-up, which cancels a command that has no life of its own.
pub struct Attached {
    caller: Caller,
    run: Arc<Run>,
    /// The follower's feed, which loses nothing. Without one, the run's log is read.
    pieces: Option<mpsc::Receiver<Output>>,
    encoding: Encoding,
    time_limit: Option<Duration>,
    cancels_on_drop: bool,
    _activity: Option<Activity>,
}

impl Attached {
    pub(super) fn new(
        caller: &Caller,
        run: Arc<Run>,
        request: &ExecRequest,
        pieces: Option<mpsc::Receiver<Output>>,
        activity: Option<Activity>,
        cancels_on_drop: bool,
    ) -> Self {
        let time_limit = time_limit_ms(request).map(Duration::from_millis);
        Self {
            caller: caller.clone(),
            run,
            pieces,
            encoding: request.encoding,
            time_limit,
            cancels_on_drop,
            _activity: activity,
        }
    }

    /// The execution as it is now.
    pub fn execution(&self) -> Execution {
        self.run.execution()
    }

    /// The result. If `give_up` comes first, or the command is in the background, it is still
    /// `running` and carries on.
    pub async fn wait(mut self, give_up: impl Future<Output = ()>) -> Execution {
        self.pieces = None;
        if let (false, Some(limit)) = (self.run.info.background, self.time_limit) {
            tokio::select! {
                () = self.run.finished() => {}
                () = self.run.paused_for_storage() => {}
                () = give_up => {}
                () = tokio::time::sleep(limit + OVERTIME) => {}
            }
        }
        self.cancels_on_drop = false;
        self.run.execution()
    }

    /// `Start`, the output, then `Exit`. If `give_up` comes first, an error ends the stream and
    /// the command carries on.
    pub fn events(self, give_up: impl Future<Output = ()> + Send + 'static) -> BoxStream<'static, Result<Event>> {
        let start = Ok(Event::Start(self.run.summary()));
        let cursors = [OutputStream::Stdout, OutputStream::Stderr].map(|stream| Cursor::new(stream, self.encoding));
        let reader = Reader { attached: self, cursors, give_up: Box::pin(give_up) };
        let rest = stream::unfold(Some(reader), |reader| async {
            let mut reader = reader?;
            let (events, is_last) = reader.next().await;
            Some((stream::iter(events), (!is_last).then_some(reader)))
        });
        stream::iter([start]).chain(rest.flatten()).boxed()
    }

    /// The output past these offsets, or none once the command has ended and all is read.
    async fn read(&mut self, [stdout, stderr]: [u64; 2]) -> Option<[Excerpt; 2]> {
        if let Some(pieces) = &mut self.pieces {
            match pieces.recv().await {
                Some(output) => return Some([output.stdout, output.stderr]),
                None => self.pieces = None,
            }
        }
        let has_news = |state: &RunState| state.stdout.end() > stdout || state.stderr.end() > stderr;
        self.run.until(|state| has_news(state) || state.end.is_some()).await;
        let state = self.run.state.borrow();
        (has_news(&state) || state.end.is_none()).then(|| [state.stdout.excerpt(stdout), state.stderr.excerpt(stderr)])
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if self.cancels_on_drop {
            self.run.stop("its caller hung up");
        }
    }
}

struct Reader {
    attached: Attached,
    cursors: [Cursor; 2],
    give_up: Pin<Box<dyn Future<Output = ()> + Send>>,
}

impl Reader {
    /// The next events, and whether they are the last.
    async fn next(&mut self) -> (Vec<Result<Event>>, bool) {
        let offsets = self.cursors.each_ref().map(|cursor| cursor.offset);
        let caller = self.attached.caller.clone();
        let left = self.attached.run.left.clone();
        let give_up = futures_util::future::select(&mut self.give_up, Box::pin(left.cancelled()));
        let excerpts = tokio::select! {
            biased;
            error = caller.cut_off() => return (vec![Err(error)], true),
            _ = give_up => {
                self.attached.cancels_on_drop = false;
                let id = &self.attached.run.info.id;
                let message = format!("the stream ends here, but the command goes on: see /v1/executions/{id}");
                return (vec![Err(Error::unavailable(message))], true);
            }
            excerpts = self.attached.read(offsets) => excerpts,
        };
        match excerpts {
            Some(excerpts) => {
                let events =
                    self.cursors.iter_mut().zip(&excerpts).flat_map(|(cursor, excerpt)| cursor.advance(excerpt));
                (events.map(Ok).collect(), false)
            }
            None => {
                self.attached.cancels_on_drop = false;
                let rest = self.cursors.iter_mut().filter_map(Cursor::flush);
                (rest.chain([Event::Exit(self.attached.run.execution())]).map(Ok).collect(), true)
            }
        }
    }
}

/// How far one stream has been sent.
struct Cursor {
    stream: OutputStream,
    encoding: Encoding,
    offset: u64,
    joiner: Joiner,
}

impl Cursor {
    fn new(stream: OutputStream, encoding: Encoding) -> Self {
        Self { stream, encoding, offset: 0, joiner: Joiner::default() }
    }

    fn advance(&mut self, excerpt: &Excerpt) -> Vec<Event> {
        self.offset = self.offset.max(excerpt.end);
        let mut events = Vec::from_iter(self.send(&excerpt.head, None));
        if excerpt.skipped > 0 {
            events.extend(self.flush());
            events.extend(self.send(&excerpt.tail, Some(excerpt.skipped)));
        }
        events
    }

    fn send(&mut self, bytes: &[u8], skipped: Option<u64>) -> Option<Event> {
        let data = match self.encoding {
            Encoding::Utf8 => self.encoding.encode(&self.joiner.push(bytes)),
            Encoding::Base64 => self.encoding.encode(bytes),
        };
        (!data.is_empty() || skipped.is_some()).then_some(Event::Output(self.stream, OutputChunk { data, skipped }))
    }

    fn flush(&mut self) -> Option<Event> {
        let data = self.encoding.encode(&self.joiner.finish());
        (!data.is_empty()).then_some(Event::Output(self.stream, OutputChunk { data, skipped: None }))
    }
}
