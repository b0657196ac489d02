//! Which restored guests to keep ready. No I/O happens here.
//!
//! The default kind always has its share. Any other kind earns members by being asked for again,
//! and loses them when it no longer is. A member is handed out once.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

/// How long a request counts as demand.
const MEMORY: Duration = Duration::from_secs(300);

struct Shelf<Member> {
    ready: VecDeque<Member>,
    /// The latest requests, oldest first.
    asked: VecDeque<Instant>,
}

pub struct Pool<Kind, Member> {
    size: usize,
    default: Option<Kind>,
    shelves: HashMap<Kind, Shelf<Member>>,
}

impl<Kind: Clone + Eq + Hash, Member> Pool<Kind, Member> {
    pub fn new(size: usize) -> Self {
        Self { size, default: None, shelves: HashMap::new() }
    }

    pub fn set_default(&mut self, kind: Kind) {
        self.shelf(&kind);
        self.default = Some(kind);
    }

    pub fn len(&self) -> usize {
        self.shelves.values().map(|shelf| shelf.ready.len()).sum()
    }

    pub fn kinds(&self) -> Vec<Kind> {
        self.shelves.keys().cloned().collect()
    }

    /// Counts as demand whether or not a member is ready.
    pub fn take(&mut self, kind: &Kind, now: Instant) -> Option<Member> {
        let size = self.size;
        let shelf = self.shelf(kind);
        shelf.asked.push_back(now);
        if shelf.asked.len() > size + 1 {
            shelf.asked.pop_front();
        }
        shelf.ready.pop_front()
    }

    /// The kind to make next: one with the fewest ready.
    pub fn shortage(&self) -> Option<Kind> {
        let others = self.len()
            - self.default.as_ref().and_then(|kind| self.shelves.get(kind)).map_or(0, |shelf| shelf.ready.len());
        let short = self.shelves.iter().filter(|(kind, shelf)| {
            shelf.ready.len() < self.target(kind, shelf) && (self.is_default(kind) || others < 2 * self.size)
        });
        short.min_by_key(|(_, shelf)| shelf.ready.len()).map(|(kind, _)| kind.clone())
    }

    /// Gives the member back if its kind was forgotten meanwhile.
    pub fn put(&mut self, kind: &Kind, member: Member) -> Option<Member> {
        let Some(shelf) = self.shelves.get_mut(kind) else { return Some(member) };
        shelf.ready.push_back(member);
        None
    }

    /// Removes the members that demand no longer justifies.
    pub fn surplus(&mut self, now: Instant) -> Vec<Member> {
        let mut surplus = Vec::new();
        for (kind, mut shelf) in std::mem::take(&mut self.shelves) {
            shelf.asked.retain(|asked| now.duration_since(*asked) < MEMORY);
            surplus.extend(shelf.ready.drain(self.target(&kind, &shelf).min(shelf.ready.len())..));
            if self.is_default(&kind) || !shelf.asked.is_empty() {
                self.shelves.insert(kind, shelf);
            }
        }
        surplus
    }

    pub fn forget(&mut self, kind: &Kind) -> Vec<Member> {
        if self.is_default(kind) {
            return Vec::new();
        }
        self.shelves.remove(kind).map(|shelf| shelf.ready.into()).unwrap_or_default()
    }

    /// Empties the pool for good.
    pub fn close(&mut self) -> Vec<Member> {
        (self.size, self.default) = (0, None);
        self.shelves.drain().flat_map(|(_, shelf)| shelf.ready).collect()
    }

    fn target(&self, kind: &Kind, shelf: &Shelf<Member>) -> usize {
        if self.is_default(kind) { self.size } else { shelf.asked.len().saturating_sub(1) }
    }

    fn is_default(&self, kind: &Kind) -> bool {
        self.default.as_ref() == Some(kind)
    }

    fn shelf(&mut self, kind: &Kind) -> &mut Shelf<Member> {
        self.shelves.entry(kind.clone()).or_insert_with(|| Shelf { ready: VecDeque::new(), asked: VecDeque::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(pool: &mut Pool<&'static str, &'static str>) -> Vec<&'static str> {
        let mut made: Vec<_> =
            std::iter::from_fn(|| pool.shortage().inspect(|kind| assert!(pool.put(kind, kind).is_none()))).collect();
        made.sort();
        made
    }

    #[test]
    fn a_kind_earns_members_by_being_asked_for_again_and_loses_them_in_time() {
        let (mut pool, now) = (Pool::new(2), Instant::now());
        pool.set_default("default");
        assert_eq!(pool.take(&"other", now), None);
        assert_eq!(fill(&mut pool), ["default", "default"]);
        assert_eq!(pool.take(&"other", now), None);
        assert_eq!(fill(&mut pool), ["other"]);

        assert_eq!(pool.surplus(now + MEMORY), ["other"]);
        assert_eq!(pool.len(), 2);
    }

    #[test]
    fn other_kinds_share_a_limit_that_the_default_is_free_of() {
        let (mut pool, now) = (Pool::new(1), Instant::now());
        for kind in ["a", "b", "c", "a", "b", "c", "a"] {
            pool.take(&kind, now);
        }
        assert_eq!(fill(&mut pool).len(), 2);
        pool.set_default("default");
        assert_eq!(fill(&mut pool), ["default"]);
    }

    #[test]
    fn a_pool_of_size_zero_keeps_nothing() {
        let mut pool = Pool::new(0);
        pool.set_default("default");
        for _ in 0..3 {
            pool.take(&"other", Instant::now());
        }
        assert!(fill(&mut pool).is_empty());
    }
}
