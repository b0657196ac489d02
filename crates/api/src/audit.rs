//! The audit trail.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{AccountId, KeyId, Timestamp};

/// One call that changed something, or tried to.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: String,
    /// Always `audit_entry`.
    pub object: String,
    /// When the call was answered.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub account_id: AccountId,
    pub key_id: KeyId,
    /// As in the reply's `x-request-id` and in the server's log.
    pub request_id: String,
    /// The IP address that connected; behind a proxy, the proxy's.
    #[schema(required)]
    pub address: Option<String>,
    /// A method and a route, or `MCP` and a tool.
    pub action: String,
    /// The sandbox or other thing that the call named.
    #[schema(required)]
    pub target: Option<String>,
    /// The ids of what the call made.
    pub created: Vec<String>,
    /// The HTTP status, also for a tool. Null if the caller left first; the work may still have been done.
    #[schema(required)]
    pub status: Option<u16>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListAudit {
    /// 1 to 100; 20 by default.
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub starting_after: Option<String>,
    /// Only this account's calls.
    pub account_id: Option<String>,
    /// Only calls that named or made the thing with this id.
    pub target: Option<String>,
}
