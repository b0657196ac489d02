//! What only this process knows of a sandbox, and every way that it may change. No I/O.
//!
//! ```text
//! here ──> ending ──> left
//!   └──────────────────^
//! ```
//!
//! Beside that, tasks hold [`Claim`]s on the sandbox while they work on it.

use std::time::{Duration, Instant};

use sandlot_core::clock::Millis;

use crate::record::Ending;

#[derive(Clone, Debug)]
pub(crate) enum Presence {
    Here,
    /// Its end has been decided. That happens before it is stored: a full disk must not keep a sandbox alive.
    Ending(Ending),
    /// It is another node's now, and no task here may write about it any more.
    Left,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// A call or connection that uses the guest. While there is one, the sandbox is not idle.
    Activity,
    /// A call that an API replica has sent here. The sandbox should not move to another node under it.
    RoutedCall,
    /// The sandbox is being moved to another node, so no more routed calls are accepted.
    Departure,
    /// The sweep is pausing it, moving it or reserving more credit for it.
    Upkeep,
    /// The sweep is checking the growth of its disk, which a failing pause for idleness must not put off.
    GrowthCheck,
    /// The sweep is ending it, which must wait for neither of those.
    Reaping,
    /// Its decided ending is being carried out.
    Teardown,
}

/// Whether the sandbox runs only because a preview request woke it. The module `visitors` has the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visited {
    No,
    /// With the time that it had left then.
    Woken(Millis),
    /// It has run to its deadline for visitors, and only its owner can wake it now.
    Spent,
}

pub(crate) struct State {
    presence: Presence,
    activities: usize,
    last_activity: Instant,
    routed_calls: usize,
    /// The other claims, each of which only one task can hold.
    exclusive: Vec<Claim>,
    /// It was paused only to be moved between nodes, and is to run again without waiting for a call.
    pub is_moving: bool,
    /// It is paused, and its snapshot may so far be on this node alone.
    pub needs_sharing: bool,
    pub visited: Visited,
    /// Set while it runs only because another member of its group woke it. `groups::connections` has the rule.
    pub wakes_members_until: Option<Millis>,
}

impl State {
    pub fn new(ending: Option<Ending>, now: Instant) -> Self {
        Self {
            presence: ending.map_or(Presence::Here, Presence::Ending),
            activities: 0,
            last_activity: now,
            routed_calls: 0,
            exclusive: Vec::new(),
            is_moving: false,
            needs_sharing: false,
            visited: Visited::No,
            wakes_members_until: None,
        }
    }

    pub fn presence(&self) -> &Presence {
        &self.presence
    }

    /// The first reason stands.
    pub fn end(&mut self, ending: Ending) {
        if let Presence::Here = self.presence {
            self.presence = Presence::Ending(ending);
        }
    }

    pub fn leave(&mut self) {
        self.presence = Presence::Left;
    }

    pub fn can_claim(&self, claim: Claim) -> bool {
        match claim {
            Claim::Activity => true,
            Claim::RoutedCall => !self.exclusive.contains(&Claim::Departure),
            _ => !self.exclusive.contains(&claim),
        }
    }

    /// Returns false, and changes nothing, if the claim cannot be had now.
    pub fn claim(&mut self, claim: Claim) -> bool {
        if !self.can_claim(claim) {
            return false;
        }
        match claim {
            Claim::Activity => self.activities += 1,
            Claim::RoutedCall => self.routed_calls += 1,
            _ => self.exclusive.push(claim),
        }
        true
    }

    pub fn release(&mut self, claim: Claim, now: Instant) {
        match claim {
            Claim::Activity => (self.activities, self.last_activity) = (self.activities - 1, now),
            Claim::RoutedCall => self.routed_calls -= 1,
            _ => self.exclusive.retain(|held| *held != claim),
        }
    }

    pub fn has_routed_calls(&self) -> bool {
        self.routed_calls > 0
    }

    pub fn has_been_idle_for(&self, time: Duration, now: Instant) -> bool {
        self.activities == 0 && now.duration_since(self.last_activity) >= time
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sandlot_api::sandboxes::EndReason;

    use super::Claim::*;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_job_runs_twice_and_a_departure_accepts_no_call(
            steps in prop::collection::vec(
                (prop::sample::select(&[Activity, RoutedCall, Departure, Upkeep, GrowthCheck, Reaping, Teardown][..]), any::<bool>()),
                0..64,
            ),
        ) {
            let now = Instant::now();
            let (mut state, mut held) = (State::new(None, now), Vec::new());
            for (claim, releases) in steps {
                if let Some(place) = held.iter().position(|other| *other == claim).filter(|_| releases) {
                    state.release(held.remove(place), now);
                } else {
                    let blocker = match claim {
                        Activity => None,
                        RoutedCall => Some(Departure),
                        job => Some(job),
                    };
                    let is_free = blocker.is_none_or(|blocker| !held.contains(&blocker));
                    prop_assert_eq!(state.claim(claim), is_free);
                    held.extend(is_free.then_some(claim));
                }
                prop_assert_eq!(state.has_routed_calls(), held.contains(&RoutedCall));
                prop_assert_eq!(state.has_been_idle_for(Duration::ZERO, now), !held.contains(&Activity));
            }
        }
    }

    #[test]
    fn the_first_ending_stands_until_the_sandbox_leaves() {
        let mut state = State::new(None, Instant::now());
        state.end(Ending::now(EndReason::Expired));
        state.end(Ending::now(EndReason::Destroyed));
        assert!(matches!(state.presence(), Presence::Ending(Ending { reason: EndReason::Expired, .. })));
        state.leave();
        state.end(Ending::now(EndReason::Destroyed));
        assert!(matches!(state.presence(), Presence::Left));
    }
}
