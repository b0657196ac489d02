//! Bounds the memory and time that expanding a Dockerfile takes, which a short one could make huge.

use std::cell::Cell;

use crate::{Error, Result};

/// Bytes of text, and steps of matching patterns.
const MAX_COST: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Budget(Cell<usize>);

impl Budget {
    pub fn spend(&self, cost: usize) -> Result<()> {
        self.0.set(self.0.get().saturating_add(cost));
        if self.0.get() > MAX_COST {
            return Err(Error::TooLarge(format!("the Dockerfile expands past the limit of {} MiB", MAX_COST >> 20)));
        }
        Ok(())
    }
}
