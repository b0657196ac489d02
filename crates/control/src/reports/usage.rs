//! What an account has used, by day: stored runs, plus those still going.

use sandlot_accounts::money::to_usd;
use sandlot_accounts::{Caller, usage};
use sandlot_api::accounts::OwnAccount;
use sandlot_api::sandboxes::ListSandboxes;
use sandlot_api::usage::{DailyUsage, Usage, UsageQuery};
use sandlot_core::clock::{self, DAY};
use sandlot_core::{Result, input};
use sandlot_sandboxes::table;

use super::Reports;

const DEFAULT_DAYS: u32 = 30;
const MAX_DAYS: u32 = 366;
const RECENT_SANDBOXES: u32 = 10;

impl Reports {
    pub async fn usage(&self, caller: &Caller, query: UsageQuery) -> Result<Usage> {
        let account = caller.account()?;
        let days = input::within("days", query.days, 1..=MAX_DAYS)?.unwrap_or(DEFAULT_DAYS);
        let now = clock::now();
        let first_day = now / DAY + 1 - i64::from(days);

        // One transaction, so that a run that stops meanwhile is counted once.
        let mut reading = self.store.begin_reading().await?;
        let stored = usage::since(&mut reading, account, caller.only_project(), first_day).await?;
        let unended = table::unended_of(&mut reading, account).await?;
        reading.commit().await?;

        let going =
            unended.iter().filter(|record| caller.sees(&record.owner)).flat_map(|record| record.current_run(now));
        let mut totals = vec![(0, 0); days as usize];
        for share in stored.into_iter().chain(going) {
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
        let (credit_usd, reserved_usd) = self.credit(&*self.accounts.get(account)?).await?;
        Ok(Usage {
            object: "usage".to_owned(),
            days,
            credit_usd,
            reserved_usd,
            spent_usd: to_usd(totals.iter().map(|(_, cost)| cost).sum()),
            sandbox_seconds: totals.iter().map(|(seconds, _)| seconds).sum(),
            daily,
            recent: self.sandboxes.list_sandboxes(caller, recent).await?.data,
        })
    }

    pub async fn own_account(&self, caller: &Caller, query: UsageQuery) -> Result<OwnAccount> {
        let usage = self.usage(caller, query).await?;
        let account = self.account_view(&*self.accounts.get(caller.account()?)?).await?;
        Ok(OwnAccount::new(account, usage, caller.key(), self.sandboxes.sizes().to_vec()))
    }
}
