//! The caller's end of a cell: reading its events from the guest, through pauses, and adding them up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use sandlot_accounts::Caller;
use sandlot_api::executions::OutputStream;
use sandlot_api::interpreter::{Cell, CellError, CellResult, ResultEvent};
use sandlot_core::{Error, Result};
use sandlot_node::guest::interpreter::{self as agent, MAX_CELL_BYTES, Progress, Run, START_SECONDS, Ticket};
use sandlot_node::guest::{self, Guest};
use sandlot_sandboxes::{AwakeSandbox, Sandboxes};
use tokio::time::Instant;

use super::from_agent;

/// Beyond the cell's own limits: for a kernel to start, and for an interrupt to work.
const OVERTIME: Duration = Duration::from_secs(2 * START_SECONDS + 60);

pub enum Event {
    Output(OutputStream, String),
    Result(ResultEvent),
    /// The last event. It holds the output and the results again.
    Exit(Box<Cell>),
}

/// Keeps the sandbox awake. Dropping it before the end interrupts the cell.
pub struct RunningCell {
    sandboxes: Arc<Sandboxes>,
    caller: Caller,
    awake: AwakeSandbox,
    guest: Guest,
    ticket: Ticket,
    /// The number of the agent's next event.
    next: usize,
    unsent: VecDeque<Event>,
    cell: Cell,
    has_ended: bool,
    /// The agent keeps to both of these, unless the guest's root has replaced it.
    bytes_left: usize,
    time_left: Duration,
}

impl RunningCell {
    pub(super) async fn start(
        sandboxes: Arc<Sandboxes>,
        caller: Caller,
        awake: AwakeSandbox,
        run: &Run,
    ) -> Result<Self> {
        // Made before the call, so that a caller who hangs up during it interrupts the cell.
        let mut this = Self {
            sandboxes,
            caller,
            guest: awake.guest.clone(),
            awake,
            ticket: run.ticket,
            next: 0,
            unsent: VecDeque::new(),
            cell: Cell { object: "cell".into(), context: run.context.clone(), ..Cell::default() },
            has_ended: false,
            bytes_left: MAX_CELL_BYTES,
            time_left: 2 * Duration::from_millis(run.timeout_ms) + OVERTIME,
        };
        let call = |guest: Guest| async move { guest.run_cell(run).await };
        let progress = this.sandboxes.call_guest(&this.awake.sandbox, this.guest.clone(), call).await?;
        this.add(progress)?;
        while this.next == 0 && !this.has_ended {
            this.read().await?;
        }
        Ok(this)
    }

    pub async fn wait(mut self) -> Result<Cell> {
        loop {
            if let Event::Exit(cell) = self.next_event().await? {
                return Ok(*cell);
            }
        }
    }

    /// Ends after `Exit` or an error.
    pub fn events(self) -> BoxStream<'static, Result<Event>> {
        stream::try_unfold(Some(self), |running| async {
            let Some(mut running) = running else { return Ok(None) };
            let event = running.next_event().await?;
            let rest = (!matches!(event, Event::Exit(_))).then_some(running);
            Ok(Some((event, rest)))
        })
        .boxed()
    }

    async fn next_event(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.unsent.pop_front() {
                return Ok(event);
            }
            self.read().await?;
        }
    }

    /// One long poll. A pause stops the cell's clock, and this waits for whoever wakes the sandbox.
    async fn read(&mut self) -> Result<()> {
        let asked = Instant::now();
        match self.caller.unless_cut_off(self.guest.poll_cell(self.ticket, self.next)).await? {
            Ok(progress) => {
                let overdue = || Error::unavailable("the sandbox did not end the cell at its time limit");
                self.time_left = self.time_left.checked_sub(asked.elapsed()).ok_or_else(overdue)?;
                self.add(progress)
            }
            Err(guest::Error::Node(_)) => {
                self.guest = self.caller.unless_cut_off(self.sandboxes.next_guest(&self.awake.sandbox)).await??;
                Ok(())
            }
            Err(error) => Err(self.awake.sandbox.explain_call(error)),
        }
    }

    fn add(&mut self, Progress { events, end }: Progress) -> Result<()> {
        for event in events {
            self.next += 1;
            let flood = || guest::Error::Garbled("more output than a cell may have");
            self.bytes_left = self.bytes_left.checked_sub(event.bytes()).ok_or_else(flood)?;
            self.unsent.push_back(match event {
                agent::Event::Started => continue,
                agent::Event::Stdout(text) => {
                    self.cell.stdout.push_str(&text);
                    Event::Output(OutputStream::Stdout, text)
                }
                agent::Event::Stderr(text) => {
                    self.cell.stderr.push_str(&text);
                    Event::Output(OutputStream::Stderr, text)
                }
                agent::Event::Result { data, is_main } => {
                    // Code can show JSON that is nested too deeply to be read.
                    let Ok(data) = serde_json::from_str::<CellResult>(data.get()) else {
                        self.cell.truncated = true;
                        continue;
                    };
                    if is_main {
                        self.cell.main_result = Some(self.cell.results.len());
                    }
                    self.cell.results.push(data.clone());
                    Event::Result(ResultEvent { data, is_main })
                }
            });
        }
        if let Some(agent::End { language, error, execution_count, truncated, duration_ms }) = end {
            self.has_ended = true;
            let cell = std::mem::take(&mut self.cell);
            self.unsent.push_back(Event::Exit(Box::new(Cell {
                language: from_agent(language),
                error: error.map(|agent::CellError { name, value, traceback }| CellError { name, value, traceback }),
                execution_count,
                truncated: truncated || cell.truncated,
                duration_ms,
                ..cell
            })));
        }
        Ok(())
    }
}

impl Drop for RunningCell {
    fn drop(&mut self) {
        let (false, Ok(runtime)) = (self.has_ended, tokio::runtime::Handle::try_current()) else { return };
        let (sandboxes, live, ticket) = (self.sandboxes.clone(), self.awake.sandbox.clone(), self.ticket);
        runtime.spawn(async move {
            // A paused sandbox is not woken for this: the cell is interrupted when it next runs.
            while let Ok(guest) = sandboxes.next_guest(&live).await {
                if !matches!(guest.interrupt_cell(ticket).await, Err(guest::Error::Node(_))) {
                    return;
                }
            }
        });
    }
}
