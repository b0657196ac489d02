//! What is kept of one output stream: its head and its tail, as in the guest.
//!
//! Offsets count every byte that the command wrote, kept or not.

use std::collections::VecDeque;

use bytes::{Buf, BufMut};
use sandlot_node::guest::{Excerpt, HEAD_BYTES, TAIL_BYTES};

use sandlot_core::utf8::{unfinished_end, unfinished_start};

/// What the line that counts a gap may take of the head, so that the text stays within its limit.
const GAP_LINE_BYTES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Log {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    end: u64,
}

pub(super) struct Text {
    pub text: String,
    pub truncated: bool,
    pub lossy: bool,
}

impl Log {
    /// A stream of this length of which nothing is kept.
    pub fn forgotten(end: u64) -> Self {
        Self { end, ..Self::default() }
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn kept(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// Appends what the guest holds from [`Self::end`] on.
    pub fn absorb(&mut self, excerpt: &Excerpt) {
        self.push(&excerpt.head);
        if excerpt.skipped > 0 {
            self.tail.clear();
            self.end += excerpt.skipped;
        }
        self.push(&excerpt.tail);
    }

    fn push(&mut self, bytes: &[u8]) {
        let room = if self.head.len() as u64 == self.end { HEAD_BYTES - self.head.len() } else { 0 };
        let (for_head, rest) = bytes.split_at(bytes.len().min(room));
        let for_tail = &rest[rest.len().saturating_sub(TAIL_BYTES)..];
        self.head.extend_from_slice(for_head);
        self.tail.drain(..(self.tail.len() + for_tail.len()).saturating_sub(TAIL_BYTES));
        self.tail.extend(for_tail);
        self.end += bytes.len() as u64;
    }

    fn tail_start(&self) -> u64 {
        self.end - self.tail.len() as u64
    }

    fn has_gap(&self) -> bool {
        (self.head.len() as u64) < self.tail_start()
    }

    /// Whether the bytes at this offset are no longer kept.
    pub fn is_lost(&self, offset: u64) -> bool {
        (self.head.len() as u64..self.tail_start()).contains(&offset)
    }

    /// Up to `limit` consecutive bytes and their offset, which is `offset` unless that is lost.
    pub fn read(&self, offset: u64, limit: usize) -> (u64, Vec<u8>) {
        let start = if self.is_lost(offset) { self.tail_start() } else { offset };
        let mut bytes = Vec::new();
        if start < self.head.len() as u64 {
            let head = &self.head[start as usize..];
            bytes.extend_from_slice(&head[..head.len().min(limit)]);
        }
        let next = start + bytes.len() as u64;
        if (self.tail_start()..self.end).contains(&next) {
            bytes.extend(self.tail.range((next - self.tail_start()) as usize..).take(limit - bytes.len()));
        }
        (start, bytes)
    }

    /// All that is kept from `offset` on, as the guest would give it.
    pub fn excerpt(&self, offset: u64) -> Excerpt {
        let head = if self.is_lost(offset) { Vec::new() } else { self.read(offset, usize::MAX).1 };
        let after_head = offset + head.len() as u64;
        let (tail_start, tail) = self.read(after_head, usize::MAX);
        Excerpt { head: head.into(), skipped: tail_start - after_head, tail: tail.into(), end: self.end }
    }

    /// The stream as text, cut only between characters. Unless it is `complete`, a character that
    /// has only begun is held back.
    pub fn text(&self, complete: bool) -> Text {
        let tail: Vec<u8> = self.tail.iter().copied().collect();
        let mut bytes = Vec::with_capacity(self.kept());
        if self.has_gap() {
            let head = &self.head[..self.head.len().min(HEAD_BYTES - GAP_LINE_BYTES)];
            let head = &head[..head.len() - unfinished_end(head)];
            let tail = &tail[unfinished_start(&tail)..];
            let omitted = self.end - (head.len() + tail.len()) as u64;
            bytes.extend_from_slice(head);
            bytes.extend_from_slice(format!("\n[... {omitted} bytes omitted ...]\n").as_bytes());
            bytes.extend_from_slice(tail);
        } else {
            bytes.extend_from_slice(&self.head);
            bytes.extend_from_slice(&tail);
        }
        if !complete {
            bytes.truncate(bytes.len() - unfinished_end(&bytes));
        }
        let (text, lossy) = match String::from_utf8(bytes) {
            Ok(text) => (text, false),
            Err(error) => (String::from_utf8_lossy(error.as_bytes()).into_owned(), true),
        };
        Text { text, truncated: self.has_gap(), lossy }
    }

    /// Stored as `end` (8 bytes), the lengths of head and tail (4 each), all big-endian, then both.
    pub fn encode(&self, into: &mut Vec<u8>) {
        into.put_u64(self.end);
        into.put_u32(self.head.len() as u32);
        into.put_u32(self.tail.len() as u32);
        let (front, back) = self.tail.as_slices();
        for part in [&self.head[..], front, back] {
            into.extend_from_slice(part);
        }
    }

    pub fn decode(from: &mut &[u8]) -> Option<Self> {
        let end = from.try_get_u64().ok()?;
        let (head, tail) = (from.try_get_u32().ok()? as usize, from.try_get_u32().ok()? as usize);
        let (head, tail) = (from.split_off(..head)?, from.split_off(..tail)?);
        let is_possible = head.len() <= HEAD_BYTES && (head.len() + tail.len()) as u64 <= end;
        is_possible.then(|| Self { head: head.to_vec(), tail: tail.to_vec().into(), end })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn log_of(bytes: &[u8]) -> Log {
        let mut log = Log::default();
        log.push(bytes);
        log
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_copy_made_by_polling_at_any_pace_equals_the_guests_log(
            writes in prop::collection::vec((0..HEAD_BYTES, any::<bool>()), 1..8),
        ) {
            let pattern: Vec<u8> = (0..=250).collect();
            let written = pattern.repeat(writes.iter().map(|(size, _)| size).sum::<usize>() / pattern.len() + 1);
            let (mut guest, mut copy) = (Log::default(), Log::default());
            for (size, polled) in writes {
                guest.push(&written[guest.end as usize..][..size]);
                if polled {
                    copy.absorb(&guest.excerpt(copy.end));
                }
            }
            copy.absorb(&guest.excerpt(copy.end));
            prop_assert!(copy == guest);

            let mut offset = 0;
            while offset < copy.end {
                let (start, page) = copy.read(offset, 300_000);
                prop_assert!(!page.is_empty() && written[start as usize..].starts_with(&page));
                offset = start + page.len() as u64;
            }
            let mut stored = Vec::new();
            copy.encode(&mut stored);
            prop_assert!(Log::decode(&mut &stored[..stored.len() - 1]).is_none());
            prop_assert!(Log::decode(&mut &stored[..]) == Some(copy));
        }
    }

    #[test]
    fn a_gap_is_counted_and_never_splits_a_character() {
        for prefix in ["", "a", "ab"] {
            let written = format!("{prefix}{}{prefix}", "語".repeat(400_000));
            let Text { text, truncated, lossy } = log_of(written.as_bytes()).text(true);
            assert!(truncated && !lossy && text.len() <= HEAD_BYTES + TAIL_BYTES);
            let [head, gap, tail] = text.split('\n').collect::<Vec<_>>()[..] else { panic!("expected one gap line") };
            assert_eq!(gap, format!("[... {} bytes omitted ...]", written.len() - head.len() - tail.len()));
        }
    }

    #[test]
    fn half_a_character_waits_for_the_rest_until_the_command_ends() {
        let log = log_of(b"a\xe8\xaa");
        let (running, ended) = (log.text(false), log.text(true));
        assert_eq!((running.text.as_str(), running.lossy), ("a", false));
        assert_eq!((ended.text.as_str(), ended.lossy), ("a\u{fffd}", true));
    }
}
