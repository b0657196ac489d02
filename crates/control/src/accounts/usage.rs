//! What an account has used, by day: stored runs, plus those still going.

use sandlot_api::ProjectId;
use sandlot_api::accounts::OwnAccount;
use sandlot_api::sandboxes::ListSandboxes;
use sandlot_api::usage::{DailyUsage, Usage, UsageQuery};

use super::money::{Micros, to_usd};
use super::{Account, ledger};
use crate::clock::{self, DAY};
use crate::sandboxes::DayShare;
use crate::store::{self, Transaction};
use crate::{Caller, Control, Owner, Result, input};

const DEFAULT_DAYS: u32 = 30;
const MAX_DAYS: u32 = 366;
const RECENT_SANDBOXES: u32 = 10;

/// Adds part of a run that has stopped.
pub(crate) async fn add(transaction: &mut Transaction, owner: &Owner, share: DayShare) -> Result<()> {
    store::query(
        "INSERT INTO daily_usage (account_id, day, project_id, seconds, cost) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (account_id, day, project_id)
         DO UPDATE SET seconds = daily_usage.seconds + $4, cost = daily_usage.cost + $5",
    )
    .bind(owner.account.as_str())
    .bind(share.day)
    .bind(owner.project.as_str())
    .bind(share.seconds)
    .bind(share.cost)
    .execute(transaction)
    .await?;
    Ok(())
}

impl Control {
    pub async fn usage(&self, caller: &Caller, query: UsageQuery) -> Result<Usage> {
        let account = caller.account()?;
        let days = input::within("days", query.days, 1..=MAX_DAYS)?.unwrap_or(DEFAULT_DAYS);
        let now = clock::now();
        let first_day = now / DAY + 1 - i64::from(days);

        // One transaction, so that a run that stops meanwhile is counted once.
        let mut reading = self.store.begin_reading().await?;
        let stored: Vec<(i64, i64, Micros)> = store::query_as(
            "SELECT day, seconds, cost FROM daily_usage
             WHERE account_id = $1 AND day >= $2 AND ($3 IS NULL OR project_id = $3)",
        )
        .bind(account.as_str())
        .bind(first_day)
        .bind(caller.only_project().map(ProjectId::as_str))
        .fetch_all(&mut reading)
        .await?;
        let unended = crate::sandboxes::rows::unended_of(&mut reading, account).await?;
        reading.commit().await?;

        let going =
            unended.iter().filter(|record| caller.sees(&record.owner)).flat_map(|record| record.current_run(now));
        let mut totals = vec![(0, 0); days as usize];
        for share in stored.into_iter().map(|(day, seconds, cost)| DayShare { day, seconds, cost }).chain(going) {
            if let Some(total) = usize::try_from(share.day - first_day).ok().and_then(|index| totals.get_mut(index)) {
                *total = (total.0 + share.seconds.unsigned_abs(), total.1 + share.cost);
            }
        }
        let daily = totals.iter().zip(first_day..).map(|(&(sandbox_seconds, cost), day)| DailyUsage {
            date: clock::timestamp(day * DAY).strftime("%F").to_string(),
            spent_usd: to_usd(cost),
            sandbox_seconds,
        });
        let daily = daily.collect();
        let recent = ListSandboxes { limit: Some(RECENT_SANDBOXES), include_deleted: Some(true), ..Default::default() };
        let (credit_usd, reserved_usd) = self.credit(&caller.holder).await?;
        Ok(Usage {
            object: "usage".to_owned(),
            days,
            credit_usd,
            reserved_usd,
            spent_usd: to_usd(totals.iter().map(|(_, cost)| cost).sum()),
            sandbox_seconds: totals.iter().map(|(seconds, _)| seconds).sum(),
            daily,
            recent: self.list_sandboxes(caller, recent).await?.data,
        })
    }

    pub async fn own_account(&self, caller: &Caller, query: UsageQuery) -> Result<OwnAccount> {
        let usage = self.usage(caller, query).await?;
        Ok(OwnAccount::new(self.account_view(&caller.holder).await?, usage, caller.key.view(), self.sizes().to_vec()))
    }

    /// What the account has left, if it is metered, and what its sandboxes hold but have not used. In dollars.
    pub(super) async fn credit(&self, account: &Account) -> Result<(Option<f64>, f64)> {
        if !account.metered {
            return Ok((None, 0.0));
        }
        let balance = ledger::balance(self.store.reader(), &account.id).await?;
        let now = clock::now();
        let own = self.unended_of(&account.id).await?;
        Ok((Some(to_usd(balance)), to_usd(own.iter().map(|record| record.unspent(now)).sum())))
    }
}
