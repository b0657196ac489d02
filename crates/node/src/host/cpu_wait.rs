//! How long a guest has waited for a CPU that others were using.

use std::time::Duration;

use parking_lot::Mutex;

use super::Cgroup;

/// The kernel's pressure also counts the time for which a guest is held to its own size, so that is taken off.
/// It can be more than the pressure that it caused, so read often: it then hides no wait of another moment.
#[derive(Default)]
pub struct CpuWait(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    pressure: Duration,
    throttled: Duration,
    waited: Duration,
}

impl CpuWait {
    pub fn read(&self, cgroup: &Cgroup) -> Option<Duration> {
        let mut totals = self.0.lock();
        let (pressure, throttled) = (cgroup.cpu_pressure()?, cgroup.throttled_time());
        let more = pressure.saturating_sub(totals.pressure).saturating_sub(throttled.saturating_sub(totals.throttled));
        *totals = Totals { pressure, throttled, waited: totals.waited + more };
        Some(totals.waited)
    }
}
