//! What an account may use. Each refusal names its limit as the API spells it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use sandlot_api::AccountId;
use sandlot_api::accounts::{LimitChanges, Limits};

use super::Account;
use crate::clock::{Millis, SECOND};
use crate::store::{self, Executor};
use crate::{Control, Error, Result, cluster, input};

pub(super) const STANDARD: Limits = Limits {
    max_sandboxes: Some(200),
    max_lifetime_seconds: None,
    max_stored_bytes: Some(50 << 30),
    max_requests_per_minute: Some(30_000),
    allow_root: true,
};

pub(super) const NONE: Limits = Limits {
    max_sandboxes: None,
    max_lifetime_seconds: None,
    max_stored_bytes: None,
    max_requests_per_minute: None,
    allow_root: true,
};

/// The largest whole number that every JSON reader keeps exact.
const MAX_FIGURE: u64 = (1 << 53) - 1;

pub(super) fn changed(limits: Limits, changes: LimitChanges) -> Result<Limits> {
    let pick = |field, change: Option<Option<u64>>, current, least| {
        input::within(&format!("limits.{field}"), change.unwrap_or(current), least..=MAX_FIGURE)
    };
    let Limits { max_sandboxes, max_lifetime_seconds, max_stored_bytes, max_requests_per_minute, allow_root } = limits;
    Ok(Limits {
        max_sandboxes: pick("max_sandboxes", changes.max_sandboxes, max_sandboxes, 0)?,
        max_lifetime_seconds: pick("max_lifetime_seconds", changes.max_lifetime_seconds, max_lifetime_seconds, 1)?,
        max_stored_bytes: pick("max_stored_bytes", changes.max_stored_bytes, max_stored_bytes, 0)?,
        max_requests_per_minute: pick(
            "max_requests_per_minute",
            changes.max_requests_per_minute,
            max_requests_per_minute,
            1,
        )?,
        allow_root: changes.allow_root.unwrap_or(allow_root),
    })
}

/// One of an account's `max_sandboxes`, until dropped.
pub(crate) struct Slot(Arc<Account>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.active.fetch_sub(1, Ordering::SeqCst);
    }
}

/// A token bucket that holds a minute's requests, kept as how much of it is spent.
#[derive(Default)]
pub(super) struct RequestBudget {
    spent: f64,
    as_of: Option<Instant>,
}

impl RequestBudget {
    /// Takes one request, or says how long until there is one.
    fn spend(&mut self, per_minute: u64, now: Instant) -> Result<(), Duration> {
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

fn too_many(active: u64, count: usize, most: u64) -> Error {
    Error::limit(format!(
        "the account has {active} sandboxes, and {count} more would pass its limit (max_sandboxes = {most}): \
         destroy some, or ask an admin to raise it"
    ))
}

pub(crate) fn over_storage(stored: u64, most: u64) -> Error {
    Error::limit(format!(
        "the account stores {stored} bytes, and this would pass its limit (max_stored_bytes = {most}): \
         destroy sandboxes, delete their files, snapshots or images, or ask an admin to raise it"
    ))
}

impl Account {
    /// All or none.
    pub(crate) fn take_slots(self: &Arc<Self>, count: usize) -> Result<Vec<Slot>> {
        let most = self.limits().max_sandboxes.unwrap_or(u64::MAX);
        let room = |active| Some(active + count as u64).filter(|wanted| *wanted <= most);
        self.active
            .try_update(Ordering::SeqCst, Ordering::SeqCst, room)
            .map_err(|active| too_many(active, count, most))?;
        Ok((0..count).map(|_| Slot(self.clone())).collect())
    }

    /// Slots count only this node's sandboxes, so a cluster counts the records too.
    pub(crate) async fn check_slots(&self, database: impl Executor<'_>, count: usize) -> Result<()> {
        let Some(most) = self.limits().max_sandboxes else { return Ok(()) };
        let active = store::query_scalar("SELECT COUNT(*) FROM sandboxes WHERE account_id = $1 AND ended_at IS NULL");
        let active = active.bind(self.id.as_str()).fetch_one(database).await.map(i64::cast_unsigned)?;
        if active + count as u64 <= most { Ok(()) } else { Err(too_many(active, count, most)) }
    }

    /// For a sandbox that exists already, whatever the limit is now.
    pub(crate) fn occupy_slot(self: &Arc<Self>) -> Slot {
        self.active.fetch_add(1, Ordering::SeqCst);
        Slot(self.clone())
    }

    pub(crate) fn check_lifetime(&self, lifetime: Option<Millis>) -> Result<()> {
        match self.limits().max_lifetime_seconds {
            Some(most) if lifetime.is_none_or(|lifetime| (lifetime / SECOND).unsigned_abs() > most) => {
                Err(Error::forbidden(format!(
                    "the lifetime would pass the account's limit (max_lifetime_seconds = {most})"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn require_root(&self) -> Result<()> {
        if self.limits().allow_root {
            return Ok(());
        }
        Err(Error::forbidden("this account may not run anything as root (allow_root = false)"))
    }

    /// `user` is a name or number, with or without `:group`.
    pub(crate) fn check_user(&self, user: &str) -> Result<()> {
        let is_root = |part: &str| part.is_empty() || part == "root" || part.parse() == Ok(0u64);
        if user.split(':').map(str::trim).any(is_root) { self.require_root() } else { Ok(()) }
    }
}

impl Control {
    pub(super) async fn count_request(&self, account: &Account) -> Result<()> {
        let Some(most) = account.limits().max_requests_per_minute else { return Ok(()) };
        let spent = match self.cluster {
            Some(_) => cluster::spend_request(&self.store, &account.id, most).await?,
            None => account.requests.lock().unwrap_or_else(PoisonError::into_inner).spend(most, Instant::now()),
        };
        spent.map_err(|wait| {
            Error::limit(format!("too many requests for this account (max_requests_per_minute = {most})"))
                .with_retry_after(wait)
        })
    }

    /// Whether `count` more sandboxes would be refused now. It reserves nothing.
    pub(crate) async fn check_account_room(&self, account: &AccountId, count: usize) -> Result<()> {
        let account = self.accounts.get(account)?;
        if self.cluster.is_some() {
            return account.check_slots(self.store.reader(), count).await;
        }
        let (active, most) = (account.active.load(Ordering::SeqCst), account.limits().max_sandboxes);
        most.filter(|most| active + count as u64 > *most).map_or(Ok(()), |most| Err(too_many(active, count, most)))
    }

    pub(crate) async fn stored_bytes(&self, account: &AccountId) -> Result<u64> {
        let mut bytes = self.snapshot_bytes(account).await? + self.sandbox_bytes(account).await?;
        for hooks in self.hooks() {
            bytes += hooks.stored_bytes(self, account).await?;
        }
        Ok(bytes)
    }

    /// Refuses to store `adding` more bytes for the account if that would pass its limit.
    pub(crate) async fn check_storage(&self, account: &AccountId, adding: u64) -> Result<()> {
        let Some(most) = self.accounts.get(account)?.limits().max_stored_bytes else { return Ok(()) };
        let stored = self.stored_bytes(account).await?;
        if stored.saturating_add(adding) <= most { Ok(()) } else { Err(over_storage(stored, most)) }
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
