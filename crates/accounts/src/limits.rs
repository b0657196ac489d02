//! What an account may use. Each refusal names its limit as the API spells it.

use sandlot_api::accounts::{LimitChanges, Limits};
use sandlot_core::clock::{Millis, SECOND};
use sandlot_core::{Error, Result, input};

use crate::{Account, Accounts};

pub(crate) const STANDARD: Limits = Limits {
    max_sandboxes: Some(200),
    max_lifetime_seconds: None,
    max_stored_bytes: Some(50 << 30),
    max_requests_per_minute: Some(30_000),
    allow_root: true,
};

pub(crate) const NONE: Limits = Limits {
    max_sandboxes: None,
    max_lifetime_seconds: None,
    max_stored_bytes: None,
    max_requests_per_minute: None,
    allow_root: true,
};

/// The largest whole number that every JSON reader keeps exact.
const MAX_FIGURE: u64 = (1 << 53) - 1;

pub(crate) fn changed(limits: Limits, changes: LimitChanges) -> Result<Limits> {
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

impl Account {
    /// Refuses `count` more sandboxes beside the `active` ones if that would pass the limit.
    pub fn check_sandbox_count(&self, active: u64, count: usize) -> Result<()> {
        match self.limits().max_sandboxes {
            Some(most) if active + count as u64 > most => Err(Error::limit(format!(
                "the account has {active} sandboxes, and {count} more would pass its limit (max_sandboxes = {most}): \
                 destroy some, or ask an admin to raise it"
            ))),
            _ => Ok(()),
        }
    }

    pub fn check_lifetime(&self, lifetime: Option<Millis>) -> Result<()> {
        match self.limits().max_lifetime_seconds {
            Some(most) if lifetime.is_none_or(|lifetime| (lifetime / SECOND).unsigned_abs() > most) => {
                Err(Error::forbidden(format!(
                    "the lifetime would pass the account's limit (max_lifetime_seconds = {most})"
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn require_root(&self) -> Result<()> {
        if self.limits().allow_root {
            return Ok(());
        }
        Err(Error::forbidden("this account may not run anything as root (allow_root = false)"))
    }

    /// `user` is a name or number, with or without `:group`.
    pub fn check_user(&self, user: &str) -> Result<()> {
        let is_root = |part: &str| part.is_empty() || part == "root" || part.parse() == Ok(0u64);
        if user.split(':').map(str::trim).any(is_root) { self.require_root() } else { Ok(()) }
    }
}

impl Accounts {
    pub(crate) async fn count_request(&self, account: &Account) -> Result<()> {
        let Some(most) = account.limits().max_requests_per_minute else { return Ok(()) };
        let Some(wait) = self.peers.spend_request(&account.id, most).await? else { return Ok(()) };
        let message = format!("too many requests for this account (max_requests_per_minute = {most})");
        Err(Error::limit(message).with_retry_after(wait))
    }
}
