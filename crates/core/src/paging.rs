//! Pages of a list.

use sandlot_api::Page;

use crate::{Result, input};

const DEFAULT_LIMIT: u32 = 20;
const MAX_LIMIT: u32 = 100;

#[derive(Clone, Copy)]
pub struct Limit(u32);

impl Limit {
    pub fn new(requested: Option<u32>) -> Result<Self> {
        Ok(Self(input::within("limit", requested, 1..=MAX_LIMIT)?.unwrap_or(DEFAULT_LIMIT)))
    }

    /// How many rows to fetch: the one past the page tells that there are more.
    pub fn rows(self) -> i64 {
        i64::from(self.0) + 1
    }

    pub fn page<T>(self, mut data: Vec<T>, cursor: impl Fn(&T) -> String) -> Page<T> {
        let has_more = data.len() > self.0 as usize;
        data.truncate(self.0 as usize);
        Page { next_cursor: data.last().filter(|_| has_more).map(cursor), has_more, data }
    }
}
