//! Which restored guests to keep ready. No I/O happens here.
//!
//! The default kind always has its share. Any other kind earns members by being asked for again,
//! and loses them when it no longer is. A member is handed out once.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

/// How long a request counts as demand.
const DEMAND_WINDOW: Duration = Duration::from_secs(300);

struct Queue<Member> {
    ready: VecDeque<Member>,
    /// The latest requests, oldest first.
    asked: VecDeque<Instant>,
}

pub struct Pool<Kind, Member> {
    size: usize,
    default: Option<Kind>,
    queues: HashMap<Kind, Queue<Member>>,
}

impl<Kind: Clone + Eq + Hash, Member> Pool<Kind, Member> {
    pub fn new(size: usize) -> Self {
        Self { size, default: None, queues: HashMap::new() }
    }

    pub fn set_default(&mut self, kind: Kind) {
        self.queue(&kind);
        self.default = Some(kind);
    }

    pub fn len(&self) -> usize {
        self.queues.values().map(|queue| queue.ready.len()).sum()
    }

    pub fn kinds(&self) -> Vec<Kind> {
        self.queues.keys().cloned().collect()
    }

    /// Counts as demand whether or not a member is ready.
    pub fn take(&mut self, kind: &Kind, now: Instant) -> Option<Member> {
        let size = self.size;
        let queue = self.queue(kind);
        queue.asked.push_back(now);
        if queue.asked.len() > size + 1 {
            queue.asked.pop_front();
        }
        queue.ready.pop_front()
    }

    /// The kind to make next: one with the fewest ready.
    pub fn shortage(&self) -> Option<Kind> {
        let others = self.len()
            - self.default.as_ref().and_then(|kind| self.queues.get(kind)).map_or(0, |queue| queue.ready.len());
        let short = self.queues.iter().filter(|(kind, queue)| {
            queue.ready.len() < self.target(kind, queue) && (self.is_default(kind) || others < 2 * self.size)
        });
        short.min_by_key(|(_, queue)| queue.ready.len()).map(|(kind, _)| kind.clone())
    }

    /// Gives the member back if its kind was forgotten meanwhile.
    pub fn put(&mut self, kind: &Kind, member: Member) -> Option<Member> {
        let Some(queue) = self.queues.get_mut(kind) else { return Some(member) };
        queue.ready.push_back(member);
        None
    }

    /// Removes the members that demand no longer justifies.
    pub fn surplus(&mut self, now: Instant) -> Vec<Member> {
        let mut surplus = Vec::new();
        for (kind, mut queue) in std::mem::take(&mut self.queues) {
            queue.asked.retain(|asked| now.duration_since(*asked) < DEMAND_WINDOW);
            surplus.extend(queue.ready.drain(self.target(&kind, &queue).min(queue.ready.len())..));
            if self.is_default(&kind) || !queue.asked.is_empty() {
                self.queues.insert(kind, queue);
            }
        }
        surplus
    }

    pub fn forget(&mut self, kind: &Kind) -> Vec<Member> {
        if self.is_default(kind) {
            return Vec::new();
        }
        self.queues.remove(kind).map(|queue| queue.ready.into()).unwrap_or_default()
    }

    /// Empties the pool for good.
    pub fn close(&mut self) -> Vec<Member> {
        (self.size, self.default) = (0, None);
        self.queues.drain().flat_map(|(_, queue)| queue.ready).collect()
    }

    fn target(&self, kind: &Kind, queue: &Queue<Member>) -> usize {
        if self.is_default(kind) { self.size } else { queue.asked.len().saturating_sub(1) }
    }

    fn is_default(&self, kind: &Kind) -> bool {
        self.default.as_ref() == Some(kind)
    }

    fn queue(&mut self, kind: &Kind) -> &mut Queue<Member> {
        self.queues.entry(kind.clone()).or_insert_with(|| Queue { ready: VecDeque::new(), asked: VecDeque::new() })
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

        assert_eq!(pool.surplus(now + DEMAND_WINDOW), ["other"]);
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
