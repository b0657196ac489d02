//! An account's rate of requests, counted in memory.

use std::time::{Duration, Instant};

/// A token bucket that holds a minute's requests, kept as how much of it is spent.
#[derive(Default)]
pub(super) struct RequestBudget {
    spent: f64,
    as_of: Option<Instant>,
}

impl RequestBudget {
    /// Takes one request, or says how long until there is one.
    pub fn spend(&mut self, per_minute: u64, now: Instant) -> Result<(), Duration> {
        let (capacity, per_second) = (per_minute as f64, per_minute as f64 / 60.0);
        let rested = self.as_of.replace(now).map_or(0.0, |then| now.duration_since(then).as_secs_f64());
        self.spent = (self.spent - rested * per_second).clamp(0.0, capacity);
        let short = self.spent + 1.0 - capacity;
        if short > 0.0 {
            return Err(Duration::from_secs((short / per_second).ceil() as u64));
        }
        self.spent += 1.0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minutes_requests_may_come_at_once_and_the_next_waits_as_long_as_it_was_told() {
        let (mut budget, start) = (RequestBudget::default(), Instant::now());
        assert!((0..30).all(|_| budget.spend(30, start).is_ok()));
        let wait = budget.spend(30, start).unwrap_err();
        assert_eq!(wait, Duration::from_secs(2));
        assert!(budget.spend(30, start + wait).is_ok());
        assert!(budget.spend(30, start + wait).is_err());
    }

    #[test]
    fn a_long_rest_saves_up_no_more_than_a_minutes_requests() {
        let (mut budget, start) = (RequestBudget::default(), Instant::now());
        budget.spend(5, start).unwrap();
        let later = start + Duration::from_hours(1);
        assert_eq!((0..10).filter(|_| budget.spend(5, later).is_ok()).count(), 5);
    }
}
