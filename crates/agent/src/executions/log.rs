//! One output stream of a command: its first bytes, its latest bytes, and a count of all.

use std::collections::VecDeque;

use sandlot_protocol::executions::{HEAD_BYTES, Span, TAIL_BYTES};

pub type Log = Bounded<HEAD_BYTES, TAIL_BYTES>;

#[derive(Default)]
pub struct Bounded<const HEAD: usize, const TAIL: usize> {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    end: u64,
    /// The offset of the reader that must lose nothing. No byte from there on is dropped.
    pub follower: Option<u64>,
}

impl<const HEAD: usize, const TAIL: usize> Bounded<HEAD, TAIL> {
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn kept_bytes(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// Appending now would grow the log past its bounds, so the writer should wait for the follower.
    pub fn is_full(&self) -> bool {
        self.unfollowed() >= TAIL
    }

    fn unfollowed(&self) -> usize {
        self.follower.map_or(0, |offset| usize::try_from(self.end.saturating_sub(offset)).unwrap_or(usize::MAX))
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.end += bytes.len() as u64;
        let (for_head, for_tail) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend_from_slice(for_head);
        // Trimming first keeps the ring from growing past its bound.
        let excess = (self.tail.len() + for_tail.len()).saturating_sub(TAIL.max(self.unfollowed()));
        let from_ring = excess.min(self.tail.len());
        self.tail.drain(..from_ring);
        self.tail.extend(&for_tail[excess - from_ring..]);
    }

    /// Appends to `into` all that is kept from `offset` on.
    pub fn read(&self, offset: u64, into: &mut Vec<u8>) -> Span {
        let tail_start = self.end - self.tail.len() as u64;
        let head = &self.head[offset.min(self.head.len() as u64) as usize..];
        let from = offset.saturating_sub(tail_start).min(self.tail.len() as u64) as usize;
        let (older, newer) = self.tail.as_slices();
        into.extend_from_slice(head);
        into.extend_from_slice(&older[from.min(older.len())..]);
        into.extend_from_slice(&newer[from.saturating_sub(older.len())..]);
        let (head, tail) = (head.len() as u32, (self.tail.len() - from) as u32);
        match tail_start.saturating_sub(offset.max(self.head.len() as u64)) {
            0 => Span { head: head + tail, skipped: 0, tail: 0, end: self.end },
            skipped => Span { head, skipped, tail, end: self.end },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Small = Bounded<8, 16>;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_read_gives_the_true_bytes_around_a_counted_gap(writes in vec(vec(any::<u8>(), 0..40), 0..6), offset in 0..130usize) {
            let mut log = Small::default();
            writes.iter().for_each(|bytes| log.append(bytes));
            let all = writes.concat();
            let wanted = &all[offset.min(all.len())..];
            let mut bytes = Vec::new();
            let span = log.read(offset as u64, &mut bytes);
            let (head, tail) = bytes.split_at(span.head as usize);
            prop_assert_eq!(log.kept_bytes(), all.len().min(24));
            prop_assert_eq!((span.end, span.tail as usize), (all.len() as u64, tail.len()));
            prop_assert!(wanted.starts_with(head) && wanted.ends_with(tail));
            prop_assert_eq!(bytes.len() + span.skipped as usize, wanted.len());
        }

        #[test]
        fn a_follower_loses_nothing_however_late_it_reads(steps in vec((vec(any::<u8>(), 0..40), any::<bool>()), 0..20)) {
            let mut log = Small { follower: Some(0), ..Default::default() };
            let (mut written, mut seen) = (Vec::new(), Vec::new());
            for (bytes, reads) in steps {
                log.append(&bytes);
                written.extend(bytes);
                prop_assert!(log.kept_bytes() < 8 + 16 + 40);
                if reads || log.is_full() {
                    log.follower = Some(log.read(seen.len() as u64, &mut seen).end);
                }
            }
            log.read(seen.len() as u64, &mut seen);
            prop_assert_eq!(seen, written);
        }
    }
}
