//! The latest connections and unanswered look-ups of one sandbox.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::lock;
use super::rule::Name;

pub const MAX_LOG_ENTRIES: usize = 1000;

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
    /// The gateway opened its TLS to fill in secrets.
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

#[derive(Default)]
pub(super) struct Log(Mutex<VecDeque<Record>>);

impl Log {
    pub fn begin(&self, activity: Activity, name: Option<&Name>, address: Option<IpAddr>, port: Option<u16>) -> Record {
        let record = Record(Arc::new(Mutex::new(LogEntry {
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
        let mut records = lock(&self.0);
        if records.len() == MAX_LOG_ENTRIES {
            records.pop_front();
        }
        records.push_back(record.clone());
        record
    }

    pub fn entries(&self) -> Vec<LogEntry> {
        lock(&self.0).iter().map(|record| lock(&record.0).clone()).collect()
    }
}

/// An entry that its connection is still writing.
#[derive(Clone)]
pub(super) struct Record(Arc<Mutex<LogEntry>>);

impl Record {
    pub fn update(&self, change: impl FnOnce(&mut LogEntry)) {
        change(&mut lock(&self.0));
    }

    pub fn end(&self) {
        self.update(|entry| entry.ended_at = Some(Timestamp::now()));
    }

    pub fn end_as(&self, verdict: Verdict, reason: impl ToString) {
        self.update(|entry| (entry.verdict, entry.reason) = (verdict, Some(reason.to_string())));
        self.end();
    }
}
