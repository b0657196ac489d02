//! The table `daily_usage`: running time that has ended. It outlasts the sandboxes' records.

use sandlot_api::{AccountId, ProjectId};
use sandlot_core::Result;
use sandlot_store::{self as store, Transaction};

use crate::Owner;
use crate::money::Micros;

/// What a run adds to one UTC day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DayShare {
    /// Days since 1970.
    pub day: i64,
    pub seconds: i64,
    pub cost: Micros,
}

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

pub async fn since(
    transaction: &mut Transaction,
    account: &AccountId,
    project: Option<&ProjectId>,
    first_day: i64,
) -> Result<Vec<DayShare>> {
    let shares = store::query_as(
        "SELECT day, seconds, cost FROM daily_usage WHERE account_id = $1 AND day >= $2 AND ($3 IS NULL OR project_id = $3)",
    );
    let shares = shares.bind(account.as_str()).bind(first_day).bind(project.map(ProjectId::as_str));
    Ok(shares
        .fetch_all(transaction)
        .await?
        .into_iter()
        .map(|(day, seconds, cost)| DayShare { day, seconds, cost })
        .collect())
}
