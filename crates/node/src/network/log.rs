//! The latest connections and unanswered look-ups of one sandbox.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::rule::Name;

/// The entries that are kept of each [`Standing`]. Open ones are all kept, since the limit on connections bounds them.
const MAX_LOG_ENTRIES: usize = 1000;
/// A trim visits every entry, so it is done only once in this many new ones.
const TRIM_EVERY: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    pub started_at: Timestamp,
    /// `None` while the connection is open.
    pub ended_at: Option<Timestamp>,
    pub activity: Activity,
    pub name: Option<String>,
    /// The address that the gateway dialled, or the one that the guest gave in place of a name.
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub verdict: Verdict,
    /// Why the verdict is not `Allowed`.
    pub reason: Option<String>,
    /// The gateway opened its TLS to fill in secrets, or to check the requests to a private name.
    pub intercepted: bool,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Connection,
    Lookup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allowed,
    Refused,
    /// It was allowed until the policy changed.
    Cut,
    /// It was allowed, but the name or its server did not answer.
    Failed,
}

/// Which limit an entry counts against. Refusals cost a guest nothing, so they push out only other refusals.
pub enum Standing {
    Open,
    Passed,
    Stopped,
}

/// Drops the oldest entries of each standing that has too many.
pub fn trim_log<T>(entries: &mut Vec<T>, standing: impl Fn(&T) -> Standing) {
    let (mut passed, mut stopped) = (0, 0);
    entries.reverse();
    entries.retain(|entry| {
        let count = match standing(entry) {
            Standing::Open => return true,
            Standing::Passed => &mut passed,
            Standing::Stopped => &mut stopped,
        };
        *count += 1;
        *count <= MAX_LOG_ENTRIES
    });
    entries.reverse();
}

#[derive(Default)]
pub(super) struct Log(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    entries: Vec<LiveEntry>,
    since_trim: usize,
}

impl Kept {
    fn trim(&mut self) {
        trim_log(&mut self.entries, LiveEntry::standing);
        self.since_trim = 0;
    }
}

impl Log {
    pub fn begin(
        &self,
        activity: Activity,
        name: Option<&Name>,
        address: Option<IpAddr>,
        port: Option<u16>,
    ) -> LiveEntry {
        let log_entry = LiveEntry(Arc::new(Mutex::new(LogEntry {
            started_at: Timestamp::now(),
            ended_at: None,
            activity,
            name: name.map(Name::to_string),
            address,
            port,
            verdict: Verdict::Allowed,
            reason: None,
            intercepted: false,
            bytes_sent: 0,
            bytes_received: 0,
        })));
        let mut kept = self.0.lock();
        if kept.since_trim == TRIM_EVERY {
            kept.trim();
        }
        kept.since_trim += 1;
        kept.entries.push(log_entry.clone());
        log_entry
    }

    pub fn entries(&self) -> Vec<LogEntry> {
        let mut kept = self.0.lock();
        kept.trim();
        kept.entries.iter().map(|log_entry| log_entry.0.lock().clone()).collect()
    }
}

/// An entry that its connection is still writing.
#[derive(Clone)]
pub(super) struct LiveEntry(Arc<Mutex<LogEntry>>);

impl LiveEntry {
    fn standing(&self) -> Standing {
        let entry = self.0.lock();
        match entry.verdict {
            _ if entry.ended_at.is_none() => Standing::Open,
            Verdict::Allowed | Verdict::Cut => Standing::Passed,
            Verdict::Refused | Verdict::Failed => Standing::Stopped,
        }
    }

    pub fn update(&self, change: impl FnOnce(&mut LogEntry)) {
        change(&mut self.0.lock());
    }

    pub fn end(&self) {
        self.update(|entry| entry.ended_at = Some(Timestamp::now()));
    }

    pub fn end_as(&self, verdict: Verdict, reason: impl ToString) {
        self.update(|entry| (entry.verdict, entry.reason) = (verdict, Some(reason.to_string())));
        self.end();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_push_out_only_refusals_and_nothing_pushes_out_an_open_connection() {
        let log = Log::default();
        let connect = |port| log.begin(Activity::Connection, None, None, Some(port));
        let ports = || log.entries().iter().map(|entry| entry.port).collect::<Vec<_>>();
        connect(1);
        connect(2).end();
        for _ in 0..2 * MAX_LOG_ENTRIES {
            log.begin(Activity::Lookup, None, None, None).end_as(Verdict::Refused, "denied");
        }
        assert!(log.0.lock().entries.len() <= 2 + MAX_LOG_ENTRIES + TRIM_EVERY);
        assert_eq!(ports().len(), 2 + MAX_LOG_ENTRIES);
        assert_eq!(ports()[..3], [Some(1), Some(2), None]);

        (0..MAX_LOG_ENTRIES).for_each(|_| connect(3).end());
        assert_eq!(ports().len(), 1 + 2 * MAX_LOG_ENTRIES);
        assert_eq!(ports()[..2], [Some(1), None]);
    }
}
