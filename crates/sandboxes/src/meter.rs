//! A sandbox's running time and its price.
//!
//! Time is added up in milliseconds and rounded up to a second only as a whole, so pausing often
//! costs no more than running straight through.

use sandlot_accounts::money::Micros;
use sandlot_accounts::usage::DayShare;
use sandlot_core::clock::{DAY, HOUR, Millis, SECOND};

const SECONDS_PER_HOUR: i128 = (HOUR / SECOND) as i128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meter {
    pub hourly_rate: Micros,
    /// Whether the time is paid from credit. If not, `reserved` stays zero.
    pub prepaid: bool,
    /// Taken from the account so far. Once settled, what the sandbox cost.
    pub reserved: Micros,
    /// The runs that have stopped.
    pub ran: Millis,
    pub running_since: Option<Millis>,
}

pub(crate) fn whole_seconds(time: Millis) -> i64 {
    (time + SECOND - 1) / SECOND
}

impl Meter {
    pub(crate) fn new(hourly_rate: Micros, prepaid: bool) -> Self {
        Self { hourly_rate, prepaid, reserved: 0, ran: 0, running_since: None }
    }

    pub fn price(&self, time: Millis) -> Micros {
        let exact = i128::from(whole_seconds(time)) * i128::from(self.hourly_rate);
        ((exact + SECONDS_PER_HOUR - 1) / SECONDS_PER_HOUR) as Micros
    }

    /// Reserves enough for this much running time in all.
    pub(crate) fn cover(&mut self, time: Millis) {
        if self.prepaid {
            self.reserved = self.reserved.max(self.price(time));
        }
    }

    /// How much running time the reservation pays for.
    fn covered(&self) -> Millis {
        if !self.prepaid || self.hourly_rate == 0 {
            return Millis::MAX;
        }
        let seconds = i128::from(self.reserved) * SECONDS_PER_HOUR / i128::from(self.hourly_rate);
        (seconds * i128::from(SECOND)).try_into().unwrap_or(Millis::MAX)
    }

    /// Running time up to `now`, but never more than is paid for.
    pub(crate) fn elapsed(&self, now: Millis) -> Millis {
        (self.ran + self.running_since.map_or(0, |since| (now - since).max(0))).min(self.covered())
    }

    pub(crate) fn has_run_out(&self, now: Millis) -> bool {
        self.running_since.is_some() && self.elapsed(now) == self.covered()
    }

    pub(crate) fn stop(&mut self, now: Millis) {
        self.ran = self.elapsed(now);
        self.running_since = None;
    }

    /// Lets go of what was reserved and not used.
    pub(crate) fn settle(&mut self) {
        self.reserved = self.reserved.min(self.price(self.ran));
    }

    /// Splits the current run by day, up to when the total is `elapsed`. Each share is the growth of
    /// the rounded total, so the shares of all runs add up to exactly what the sandbox cost.
    pub(crate) fn shares(&self, elapsed: Millis) -> Vec<DayShare> {
        let Some(mut moment) = self.running_since else { return Vec::new() };
        let (mut shares, mut before) = (Vec::new(), self.ran);
        while before < elapsed {
            let day = moment / DAY;
            let after = elapsed.min(before + (day + 1) * DAY - moment);
            let seconds = whole_seconds(after) - whole_seconds(before);
            shares.push(DayShare { day, seconds, cost: self.price(after) - self.price(before) });
            (moment, before) = ((day + 1) * DAY, after);
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_days_add_up_to_the_cost_and_the_cost_stays_within_the_reservation(
            rate in 0..1_000_000i64,
            lifetime in 1..400_000i64,
            runs in prop::collection::vec((0..DAY, prop_oneof![0..3 * SECOND, 0..3 * DAY]), 0..8),
        ) {
            let mut meter = Meter::new(rate, true);
            meter.cover(lifetime * SECOND);
            let (reserved, mut now, mut wanted, mut shares) = (meter.reserved, 20_000 * DAY, 0, Vec::new());
            for (paused, ran) in runs {
                meter.running_since = Some(now + paused);
                (now, wanted) = (now + paused + ran, wanted + ran);
                shares.extend(meter.shares(meter.elapsed(now)));
                meter.stop(now);
            }
            meter.settle();
            prop_assert!(meter.ran <= wanted && meter.ran >= wanted.min(lifetime * SECOND));
            prop_assert!(meter.reserved <= reserved);
            prop_assert_eq!(shares.iter().map(|share| share.cost).sum::<i64>(), meter.reserved);
            prop_assert_eq!(shares.iter().map(|share| share.seconds).sum::<i64>(), whole_seconds(meter.ran));
            prop_assert!(shares.iter().all(|share| share.seconds <= DAY / SECOND && share.day <= now / DAY));
        }
    }
}
