//! The states of a running guest and what each change requires. No I/O happens here.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Awake,
    /// It runs no user process and nobody is calling, so it is stopped.
    Frozen,
    /// The data disk has no room for what it might write, so it is stopped, whoever calls.
    Held,
    Saving,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A caller is waiting at the gate.
    Wanted,
    Idle,
    Hold,
    Release,
    Save,
    /// The snapshot is over, made or not, and the guest goes on.
    Saved,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Freeze,
    Thaw,
    ShutGate,
    HoldGate,
    OpenGate,
}

impl Phase {
    /// An event that means nothing in this phase changes nothing.
    pub fn after(self, event: Event) -> (Self, &'static [Effect]) {
        use Effect::{Freeze, HoldGate, OpenGate, ShutGate, Thaw};
        match (self, event) {
            (_, Event::End) => (Self::Ended, &[]),
            (Self::Awake, Event::Idle) => (Self::Frozen, &[ShutGate, Freeze]),
            (Self::Frozen, Event::Wanted) => (Self::Awake, &[Thaw, OpenGate]),
            (Self::Awake | Self::Frozen, Event::Hold) => (Self::Held, &[HoldGate, Freeze]),
            (Self::Held, Event::Release) => (Self::Awake, &[Thaw, OpenGate]),
            (Self::Awake, Event::Save) => (Self::Saving, &[ShutGate]),
            (Self::Frozen | Self::Held, Event::Save) => (Self::Saving, &[ShutGate, Thaw]),
            // A pause that failed late has frozen the guest.
            (Self::Saving, Event::Saved) => (Self::Awake, &[Thaw, OpenGate]),
            _ => (self, &[]),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const EVENTS: [Event; 7] =
        [Event::Wanted, Event::Idle, Event::Hold, Event::Release, Event::Save, Event::Saved, Event::End];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn callers_never_reach_a_frozen_guest_nor_wait_for_an_awake_one(
            events in prop::collection::vec(prop::sample::select(&EVENTS[..]), 0..40),
        ) {
            let (mut phase, mut frozen, mut open) = (Phase::Awake, false, true);
            for event in events {
                let (next, effects) = phase.after(event);
                prop_assert!(phase != Phase::Ended || (next == Phase::Ended && effects.is_empty()));
                prop_assert!(event != Event::End || next == Phase::Ended);
                prop_assert!(event != Event::Wanted || next != Phase::Frozen);
                for effect in effects {
                    match effect {
                        Effect::Freeze => frozen = true,
                        Effect::Thaw => frozen = false,
                        Effect::ShutGate | Effect::HoldGate => open = false,
                        Effect::OpenGate => open = true,
                    }
                    prop_assert!(!(frozen && open));
                }
                phase = next;
                if phase != Phase::Ended {
                    prop_assert_eq!((open, frozen), (phase == Phase::Awake, matches!(phase, Phase::Frozen | Phase::Held)));
                }
            }
        }
    }
}
