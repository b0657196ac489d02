//! The order in which a command's two streams arrived.

use bytes::{Buf, BufMut};

/// When there are this many marks, every other one is dropped.
const MAX_MARKS: usize = 4096;

/// Each mark holds the lengths of stdout and stderr at one moment. From one mark to the next, stdout comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Order {
    marks: Vec<[u64; 2]>,
}

impl Order {
    pub fn marks(&self) -> &[[u64; 2]] {
        &self.marks
    }

    /// Call it with the lengths of both streams before they grow. `more_stdout` says whether stdout is about to.
    pub fn before_append(&mut self, lengths: [u64; 2], more_stdout: bool) {
        // Only stdout that follows stderr needs a mark.
        if !more_stdout || lengths[1] == self.marks.last().map_or(0, |mark| mark[1]) {
            return;
        }
        if self.marks.len() >= MAX_MARKS {
            self.marks = self.marks.iter().copied().step_by(2).collect();
        }
        self.marks.push(lengths);
    }

    /// Stored as pairs of 8 bytes each, big-endian, to the end of the file.
    pub fn encode(&self, into: &mut Vec<u8>) {
        self.marks.iter().flatten().for_each(|&length| into.put_u64(length));
    }

    /// A file from before the order was kept has no marks, and reads as stdout and then stderr.
    pub fn decode(mut from: &[u8]) -> Self {
        let marks = std::iter::from_fn(|| Some([from.try_get_u64().ok()?, from.try_get_u64().ok()?]));
        Self { marks: marks.take(MAX_MARKS).collect() }
    }
}
