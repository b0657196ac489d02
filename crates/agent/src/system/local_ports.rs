//! Keeps a restored gVisor guest's new connections off the ports that its old ones used.
//!
//! A connection that has closed waits a minute in TIME_WAIT, and meanwhile gives way only to a new
//! one with a higher sequence number. At a restore gVisor draws a new secret for those numbers, so
//! half of the new connections that meet an old one hang until its minute is over. Each restore
//! therefore moves to the next of several ranges of local ports.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

const FIRST_PORT: u32 = 16_384;
/// Odd, because a pooled guest moves twice for one restore and should still visit them all.
const RANGES: u32 = 7;
const PORTS_IN_RANGE: u32 = (65_536 - FIRST_PORT) / RANGES;

pub fn move_on() -> io::Result<()> {
    static MOVES: AtomicU32 = AtomicU32::new(0);
    let first = FIRST_PORT + MOVES.fetch_add(1, Ordering::Relaxed) % RANGES * PORTS_IN_RANGE;
    std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", format!("{first} {}", first + PORTS_IN_RANGE - 1))
}
