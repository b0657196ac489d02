//! The state of one request to a kernel, which the readers of its output change and its sender watches.

use std::sync::Arc;

use tokio::sync::watch;

use super::cell::{Cell, Outcome, Stream};

/// How much of what a kernel writes to stderr outside any cell is kept, to explain a failed start.
const LAST_WORDS_BYTES: usize = 2000;

pub(super) type Shared = watch::Sender<Exchange>;

#[derive(Default)]
pub(super) struct Exchange {
    /// Counts the cells that were sent.
    pub serial: u32,
    /// Output goes here. Between cells it is read and dropped, so that no background process blocks.
    pub cell: Option<Arc<Cell>>,
    /// The kernel has read the whole request, so that a signal cannot cut it in two.
    pub has_begun: bool,
    /// For a shell: whether each stream has reached the cell's end.
    pub stream_ends: [bool; 2],
    pub outcome: Option<Outcome>,
    /// How the kernel ended, once all its processes are gone.
    pub death: Option<String>,
    pub last_words: String,
}

impl Exchange {
    pub fn begin(&mut self, cell: Option<Arc<Cell>>) {
        let serial = self.serial + u32::from(cell.is_some());
        *self = Self { serial, cell, death: self.death.take(), ..Self::default() };
    }

    pub fn write(&mut self, stream: Stream, text: &str) {
        match (&self.cell, stream) {
            (Some(_), _) if self.stream_ends[stream as usize] => {}
            (Some(cell), _) => cell.write(stream, text),
            (None, Stream::Stdout) => {}
            (None, Stream::Stderr) => {
                self.last_words.push_str(text);
                let excess = self.last_words.len().saturating_sub(LAST_WORDS_BYTES);
                self.last_words.drain(..self.last_words.ceil_char_boundary(excess));
            }
        }
    }

    pub fn end(&mut self, outcome: Outcome) {
        (self.cell, self.outcome) = (None, Some(outcome));
    }

    pub fn is_over(&self) -> bool {
        self.outcome.is_some() || self.death.is_some()
    }
}
