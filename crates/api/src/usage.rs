//! What an account has used and paid.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::sandboxes::Sandbox;
use crate::{SandboxId, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// UTC days, today included: 1 to 366, and 30 by default.
    pub days: Option<u32>,
}

/// Running sandboxes are counted up to now. A key that is limited to a project sees that project's use.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// Always `usage`.
    pub object: String,
    pub days: u32,
    /// What is left to spend. Null if the account is unmetered.
    #[schema(required)]
    pub credit_usd: Option<f64>,
    /// Held for the rest of the sandboxes' lifetimes, and not part of `credit_usd`.
    pub reserved_usd: f64,
    /// The price of `sandbox_seconds`. An unmetered account is shown it but not charged.
    pub spent_usd: f64,
    pub sandbox_seconds: u64,
    /// One entry for each day, oldest first.
    pub daily: Vec<DailyUsage>,
    /// The newest sandboxes, ended ones too.
    pub recent: Vec<Sandbox>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DailyUsage {
    /// `YYYY-MM-DD`, in UTC.
    pub date: String,
    pub spent_usd: f64,
    pub sandbox_seconds: u64,
}

/// One change to an account's credit. The entries add up to the credit.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LedgerEntry {
    /// Counts from 1 in each account.
    pub number: u64,
    /// `grant`, `reserve` or `refund`.
    pub kind: String,
    /// In millionths of a dollar, exactly as stored.
    pub amount_micro_usd: i64,
    /// The credit after this entry.
    pub balance_micro_usd: i64,
    #[schema(required)]
    pub sandbox_id: Option<SandboxId>,
    /// Null if it has none, or its record is no longer kept.
    #[schema(required)]
    pub sandbox_name: Option<String>,
    #[schema(required)]
    pub note: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}
