//! Which restored guests to keep ready. No I/O happens here.
//!
//! The default kind always has `size` members. Beyond those, a kind gets as many as its largest recent burst needed,
//! or as a caller asked for, as far as a budget of memory allows, and loses them when demand or memory goes. A member is handed out once.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

/// How long a request counts as demand.
const DEMAND_WINDOW: Duration = Duration::from_secs(300);

struct Queue<Member> {
    /// Each with the memory that it takes.
    ready: VecDeque<(Member, u64)>,
    making: usize,
    /// How many requests the refills are behind by. In a burst it rises to the burst's size.
    backlog: usize,
    /// Recent values of `backlog` and their times. Each is higher than all later ones, so the first is the peak.
    peaks: VecDeque<(usize, Instant)>,
    /// Whether it has been asked for more than once.
    is_repeated: bool,
    /// How many a caller asked for ahead that have not been taken since, and when it asked.
    asked: Option<(usize, Instant)>,
}

impl<Member> Queue<Member> {
    fn count(&self) -> usize {
        self.ready.len() + self.making
    }

    fn peak(&self) -> usize {
        self.peaks.front().map_or(0, |(backlog, _)| *backlog)
    }
}

pub struct Pool<Kind, Member> {
    size: usize,
    /// The most members that demand can add, in all.
    max_extra: usize,
    default: Option<Kind>,
    queues: HashMap<Kind, Queue<Member>>,
}

impl<Kind: Clone + Eq + Hash, Member> Pool<Kind, Member> {
    /// With a `size` of zero it keeps nothing.
    pub fn new(size: usize, max_extra: usize) -> Self {
        Self { size, max_extra: if size == 0 { 0 } else { max_extra }, default: None, queues: HashMap::new() }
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

    /// The memory of the members that demand has added.
    pub fn extra_bytes(&self) -> u64 {
        let extra = self.queues.iter().flat_map(|(kind, queue)| queue.ready.iter().skip(self.minimum(kind)));
        extra.map(|(_, bytes)| bytes).sum()
    }

    /// Counts as demand whether or not a member is ready.
    pub fn take(&mut self, kind: &Kind, now: Instant) -> Option<Member> {
        let most = self.size + self.max_extra;
        let queue = self.queue(kind);
        // A request that was announced says nothing of further ones.
        if let Some((asked @ 1.., _)) = &mut queue.asked {
            *asked -= 1;
            return queue.ready.pop_front().map(|(member, _)| member);
        }
        queue.is_repeated |= !queue.peaks.is_empty();
        queue.backlog = (queue.backlog + 1).min(most);
        queue.peaks.retain(|(backlog, _)| *backlog > queue.backlog);
        queue.peaks.push_back((queue.backlog, now));
        queue.ready.pop_front().map(|(member, _)| member)
    }

    /// Announces `count` requests. It never lowers what another caller asked for.
    pub fn ask_for(&mut self, kind: &Kind, count: usize, now: Instant) {
        let asked = &mut self.queue(kind).asked;
        *asked = Some((asked.map_or(count, |(earlier, _)| earlier.max(count)), now));
    }

    /// How many of the kind are ready, and whether more are coming.
    pub fn progress(&self, kind: &Kind, budget_bytes: u64) -> (usize, bool) {
        let Some(queue) = self.queues.get(kind) else { return (0, false) };
        (queue.ready.len(), queue.making > 0 || self.shortages(budget_bytes).any(|(short, _)| short == kind))
    }

    /// The kind to make next: one with the fewest. Follow it with [`Self::end_refill`].
    pub fn begin_refill(&mut self, budget_bytes: u64) -> Option<Kind> {
        let kind = self.shortages(budget_bytes).min_by_key(|(_, queue)| queue.count())?.0.clone();
        self.queue(&kind).making += 1;
        Some(kind)
    }

    /// The kinds that should have another member, and may.
    fn shortages(&self, budget_bytes: u64) -> impl Iterator<Item = (&Kind, &Queue<Member>)> {
        let extra: usize =
            self.queues.iter().map(|(kind, queue)| queue.count().saturating_sub(self.minimum(kind))).sum();
        let spent = self.extra_bytes();
        self.queues.iter().filter(move |(kind, queue)| {
            let each = queue.ready.back().map_or(0, |(_, bytes)| *bytes);
            let fits = extra < self.max_extra && spent + each * (queue.making as u64 + 1) < budget_bytes;
            queue.count() < self.minimum(kind) || queue.count() < self.target(kind, queue) && fits
        })
    }

    /// Takes the member and its memory, if one was made. Gives it back if its kind was forgotten meanwhile.
    pub fn end_refill(&mut self, kind: &Kind, made: Option<(Member, u64)>) -> Option<Member> {
        let target = self.queues.get(kind).map(|queue| self.target(kind, queue));
        let (Some(queue), Some(target)) = (self.queues.get_mut(kind), target) else { return Some(made?.0) };
        queue.making = queue.making.saturating_sub(1);
        queue.ready.push_back(made?);
        queue.backlog = if queue.ready.len() >= target { 0 } else { queue.backlog.saturating_sub(1) };
        None
    }

    /// Removes the members that demand no longer justifies, or that the budget no longer covers.
    pub fn surplus(&mut self, now: Instant, budget_bytes: u64) -> Vec<Member> {
        let mut surplus = Vec::new();
        for (kind, mut queue) in std::mem::take(&mut self.queues) {
            queue.peaks.retain(|(_, at)| now.duration_since(*at) < DEMAND_WINDOW);
            queue.asked.take_if(|(_, at)| now.duration_since(*at) >= DEMAND_WINDOW);
            queue.backlog = queue.backlog.min(queue.peak());
            surplus.extend(queue.ready.drain(self.target(&kind, &queue).min(queue.ready.len())..));
            if self.is_default(&kind) || !queue.peaks.is_empty() || queue.asked.is_some() {
                self.queues.insert(kind, queue);
            }
        }
        while self.extra_bytes() > budget_bytes {
            let extra = |kind: &Kind| self.queues[kind].ready.len().saturating_sub(self.minimum(kind));
            let Some(fullest) = self.kinds().into_iter().max_by_key(extra) else { break };
            surplus.extend(self.queue(&fullest).ready.pop_back());
        }
        surplus.into_iter().map(|(member, _)| member).collect()
    }

    pub fn forget(&mut self, kind: &Kind) -> Vec<Member> {
        if self.is_default(kind) {
            return Vec::new();
        }
        self.queues.remove(kind).into_iter().flat_map(|queue| queue.ready).map(|(member, _)| member).collect()
    }

    /// Empties the pool for good.
    pub fn close(&mut self) -> Vec<Member> {
        (self.size, self.max_extra, self.default) = (0, 0, None);
        self.queues.drain().flat_map(|(_, queue)| queue.ready).map(|(member, _)| member).collect()
    }

    fn minimum(&self, kind: &Kind) -> usize {
        if self.is_default(kind) { self.size } else { 0 }
    }

    fn target(&self, kind: &Kind, queue: &Queue<Member>) -> usize {
        let by_demand = match queue.peak() {
            peak if self.is_default(kind) => peak.max(self.size),
            // Its first request had to miss, and says nothing of what will come.
            peak if queue.is_repeated && peak > 0 => (peak - 1).max(1),
            _ => 0,
        };
        by_demand.max(queue.asked.map_or(0, |(asked, _)| asked))
    }

    fn is_default(&self, kind: &Kind) -> bool {
        self.default.as_ref() == Some(kind)
    }

    fn queue(&mut self, kind: &Kind) -> &mut Queue<Member> {
        let new = || Queue {
            ready: VecDeque::new(),
            making: 0,
            backlog: 0,
            peaks: VecDeque::new(),
            is_repeated: false,
            asked: None,
        };
        self.queues.entry(kind.clone()).or_insert_with(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMBER_BYTES: u64 = 10;
    const AMPLE: u64 = u64::MAX;

    type Names = Pool<&'static str, &'static str>;

    fn with_default(size: usize, max_extra: usize) -> Names {
        let mut pool = Pool::new(size, max_extra);
        pool.set_default("default");
        pool
    }

    fn fill(pool: &mut Names, budget: u64) -> Vec<&'static str> {
        let mut made = Vec::new();
        while let Some(kind) = pool.begin_refill(budget) {
            assert!(pool.end_refill(&kind, Some((kind, MEMBER_BYTES))).is_none());
            made.push(kind);
        }
        made
    }

    /// Returns how many of the requests found a member.
    fn burst(pool: &mut Names, kind: &'static str, count: usize, now: Instant) -> usize {
        (0..count).filter_map(|_| pool.take(&kind, now)).count()
    }

    #[test]
    fn a_kind_earns_a_member_by_being_asked_for_again_and_loses_it_in_time() {
        let (mut pool, now) = (with_default(2, 100), Instant::now());
        assert_eq!(pool.take(&"other", now), None);
        assert_eq!(fill(&mut pool, AMPLE), ["default", "default"]);
        assert_eq!(pool.take(&"other", now), None);
        assert_eq!(fill(&mut pool, AMPLE), ["other"]);

        assert_eq!(pool.surplus(now + DEMAND_WINDOW, AMPLE), ["other"]);
        assert_eq!(pool.len(), 2);
    }

    #[test]
    fn the_pool_follows_the_largest_recent_burst_for_as_long_as_it_is_repeated() {
        let (mut pool, start) = (with_default(3, 100), Instant::now());
        fill(&mut pool, AMPLE);
        assert_eq!(burst(&mut pool, "default", 40, start), 3);
        for round in 1..5 {
            let now = start + DEMAND_WINDOW / 2 * round;
            fill(&mut pool, AMPLE);
            assert_eq!((pool.surplus(now, AMPLE).len(), pool.len()), (0, 40));
            assert_eq!(burst(&mut pool, "default", 40, now), 40);
        }
        fill(&mut pool, AMPLE);
        assert_eq!(pool.surplus(start + DEMAND_WINDOW * 3, AMPLE).len(), 37);
    }

    #[test]
    fn requests_that_the_refills_keep_up_with_add_nothing() {
        let (mut pool, now) = (with_default(3, 100), Instant::now());
        for _ in 0..50 {
            fill(&mut pool, AMPLE);
            assert_eq!((pool.len(), burst(&mut pool, "default", 2, now)), (3, 2));
        }
    }

    #[test]
    fn what_demand_adds_stays_within_the_budget_and_goes_when_that_shrinks() {
        let (mut pool, now) = (with_default(2, 100), Instant::now());
        burst(&mut pool, "default", 50, now);
        burst(&mut pool, "other", 50, now);
        fill(&mut pool, 105);
        assert_eq!((pool.len(), pool.extra_bytes()), (12, 100));

        assert_eq!(pool.surplus(now, 45).len(), 6);
        assert!(fill(&mut pool, 45).is_empty());
        pool.surplus(now, 0);
        assert_eq!((pool.len(), burst(&mut pool, "default", 2, now)), (2, 2));
        assert_eq!(fill(&mut pool, 0), ["default", "default"]);
    }

    #[test]
    fn refills_in_progress_count_towards_every_limit() {
        let (mut pool, now) = (with_default(1, 4), Instant::now());
        burst(&mut pool, "default", 50, now);
        assert_eq!(std::iter::from_fn(|| pool.begin_refill(AMPLE)).count(), 5);
        pool.end_refill(&"default", None);
        assert_eq!(fill(&mut pool, AMPLE), ["default"]);
    }

    #[test]
    fn what_was_asked_for_ahead_is_made_once_and_goes_if_it_is_not_taken() {
        let (mut pool, now) = (with_default(1, 100), Instant::now());
        pool.ask_for(&"other", 20, now);
        assert_eq!(pool.progress(&"other", AMPLE), (0, true));
        fill(&mut pool, 55);
        assert_eq!(pool.progress(&"other", 55), (5, false));
        fill(&mut pool, AMPLE);

        assert_eq!(burst(&mut pool, "other", 15, now), 15);
        assert!(fill(&mut pool, AMPLE).is_empty() && pool.surplus(now, AMPLE).is_empty());
        assert_eq!(pool.surplus(now + DEMAND_WINDOW, AMPLE), ["other"; 5]);
    }

    #[test]
    fn a_pool_of_size_zero_keeps_nothing() {
        let mut pool = with_default(0, 100);
        for kind in ["default", "other"] {
            burst(&mut pool, kind, 3, Instant::now());
        }
        assert!(fill(&mut pool, AMPLE).is_empty());
    }
}
