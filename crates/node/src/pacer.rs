//! Spaces out a burst of creates from the pool.
//!
//! Each new sandbox begins a command at once. If there are many more of them than cores, gVisor's kernels spend most
//! of the CPU on waiting for their own processes, and the burst is slower than with no pool. So within a burst a
//! guest is handed out only when the host has a core for it.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

/// A create that comes this soon after another is part of a burst.
const BURST_GAP: Duration = Duration::from_millis(50);
/// Divided by the cores, the longest that one turn takes. It is about what a create with no pool costs.
const LONGEST_TURN: Duration = Duration::from_millis(200);
const RUNNABLE_PER_CPU: u32 = 2;
const LOOK_EVERY: Duration = Duration::from_millis(2);

pub struct Pacer {
    cpus: u32,
    /// When the last turn ended. Its waiters are served in order.
    last_turn: Mutex<Option<Instant>>,
}

impl Pacer {
    pub fn new(cpus: u32) -> Self {
        Self { cpus, last_turn: Mutex::default() }
    }

    pub async fn wait_for_turn(&self) {
        let mut last_turn = self.last_turn.lock().await;
        if last_turn.is_some_and(|ended| ended.elapsed() < BURST_GAP) {
            let deadline = Instant::now() + LONGEST_TURN / self.cpus;
            while runnable_threads() > RUNNABLE_PER_CPU * self.cpus && Instant::now() < deadline {
                sleep(LOOK_EVERY).await;
            }
        }
        *last_turn = Some(Instant::now());
    }
}

/// On the whole host, at this instant.
fn runnable_threads() -> u32 {
    let figures = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    figures.split([' ', '/']).nth(3).and_then(|count| count.parse().ok()).unwrap_or(0)
}
