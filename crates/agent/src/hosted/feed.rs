//! Numbered events that wait for their reader.

use std::collections::VecDeque;

use sandlot_protocol::hosted::{Batch, Event, Members};

/// Beyond either limit the oldest notifications are dropped. Questions and the end never are.
const MAX_EVENTS: usize = 1024;
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Feed {
    events: VecDeque<(u64, Event, usize)>,
    next: u64,
    bytes: usize,
}

impl Feed {
    pub fn push(&mut self, event: Event) {
        while self.events.len() >= MAX_EVENTS || self.bytes > MAX_BYTES {
            let oldest = self.events.iter().position(|(_, event, _)| matches!(event, Event::Notification { .. }));
            let Some((_, _, bytes)) = oldest.and_then(|oldest| self.events.remove(oldest)) else { break };
            self.bytes -= bytes;
        }
        let bytes = match &event {
            Event::Notification { method, params } | Event::Question { method, params, .. } => {
                method.len() + params.as_ref().map_or(0, size_of_members)
            }
            Event::End(outcome) => outcome.body().get().len(),
        };
        self.events.push_back((self.next, event, bytes));
        self.next += 1;
        self.bytes += bytes;
    }

    /// One batch holds one large event at most, so that it fits in a reply.
    pub fn read(&self, from: u64) -> Batch {
        let mut batch = Batch { events: Vec::new(), next: self.next };
        let mut total = 0;
        for (number, event, bytes) in self.events.iter().filter(|(number, ..)| *number >= from) {
            if total > MAX_BYTES {
                batch.next = *number;
                break;
            }
            total += bytes;
            batch.events.push((*number, event.clone()));
        }
        batch
    }

    pub fn retain(&mut self, keep: impl Fn(u64, &Event) -> bool) {
        self.events.retain(|(number, event, _)| keep(*number, event));
        self.bytes = self.events.iter().map(|(_, _, bytes)| bytes).sum();
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

fn size_of_members(members: &Members) -> usize {
    members.iter().map(|(name, value)| name.len() + value.get().len()).sum()
}
