//! How long a command's sandbox waited for a CPU while the command ran. Each guest counts from zero, and a command
//! outlives its guest at a pause.

use std::time::Duration;

use sandlot_node::guest::Guest;

/// The default counts nothing, which is for a command whose start this daemon did not see.
#[derive(Default)]
pub(super) struct CpuWait {
    /// The guest's own count, when it was last read.
    last: Option<Duration>,
    total: Option<Duration>,
}

impl CpuWait {
    pub fn starting_on(guest: &Guest) -> Self {
        let last = guest.cpu_wait();
        Self { last, total: last.map(|_| Duration::ZERO) }
    }

    pub fn move_to(&mut self, guest: &Guest) {
        self.last = guest.cpu_wait();
    }

    /// A guest that has gone has no count, and adds nothing.
    pub fn update(&mut self, guest: &Guest) {
        if let (Some(total), Some(last), Some(now)) = (&mut self.total, &mut self.last, guest.cpu_wait()) {
            *total += now.saturating_sub(std::mem::replace(last, now));
        }
    }

    pub fn millis(&self) -> Option<u64> {
        self.total.map(|total| total.as_millis() as u64)
    }
}
