//! Accounts, their projects and keys, and what an admin sees.

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::sandboxes::{Sandbox, Size};
use crate::usage::Usage;
use crate::{AccountId, KeyId, ProjectId, SandboxId, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Account {
    pub id: AccountId,
    /// Always `account`.
    pub object: String,
    pub name: String,
    /// What is left to spend. Null if the account is unmetered.
    #[schema(required)]
    pub credit_usd: Option<f64>,
    /// Held for the rest of its sandboxes' lifetimes, and not part of `credit_usd`.
    pub reserved_usd: f64,
    pub limits: Limits,
    /// Those that count against `max_sandboxes`: starting, running and paused.
    pub active_sandboxes: u64,
    /// What counts against `max_stored_bytes`.
    pub stored_bytes: u64,
    pub default_project_id: ProjectId,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

/// The caller's own account.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OwnAccount {
    #[serde(flatten)]
    pub account: Account,
    /// As in the usage reply.
    pub spent_usd: f64,
    pub sandbox_seconds: u64,
    pub recent: Vec<Sandbox>,
    /// The key that made this call, without its secret.
    pub current_key: Key,
    pub sizes: Vec<Size>,
}

impl OwnAccount {
    pub fn new(account: Account, usage: Usage, current_key: Key, sizes: Vec<Size>) -> Self {
        let Usage { spent_usd, sandbox_seconds, recent, .. } = usage;
        Self { account, spent_usd, sandbox_seconds, recent, current_key, sizes }
    }
}

/// Null means no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Limits {
    #[schema(required)]
    pub max_sandboxes: Option<u64>,
    /// From readiness to the deadline, extensions included.
    #[schema(required)]
    pub max_lifetime_seconds: Option<u64>,
    /// Snapshots and images.
    #[schema(required)]
    pub max_stored_bytes: Option<u64>,
    #[schema(required)]
    pub max_requests_per_minute: Option<u64>,
    /// Whether commands may run as the guest's root.
    pub allow_root: bool,
}

/// A field left out stays as it is; null lifts the limit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitChanges {
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub max_sandboxes: Option<Option<u64>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub max_lifetime_seconds: Option<Option<u64>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub max_stored_bytes: Option<Option<u64>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub max_requests_per_minute: Option<Option<u64>>,
    pub allow_root: Option<bool>,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateAccount {
    pub name: String,
    /// The first grant; 0 by default.
    pub credit_usd: Option<f64>,
    /// The account needs no credit. This cannot be changed later.
    pub unmetered: Option<bool>,
    pub limits: Option<LimitChanges>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CreatedAccount {
    #[serde(flatten)]
    pub account: Account,
    /// Its first key, shown this once.
    pub key: String,
    /// When that key expires, which is when the admin key that made it does.
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateAccount {
    pub name: Option<String>,
    pub limits: Option<LimitChanges>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GrantCredit {
    /// Added to the account's credit. A negative amount takes credit back.
    pub credit_usd: f64,
    /// Kept in the ledger.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Project {
    pub id: ProjectId,
    /// Always `project`.
    pub object: String,
    pub name: String,
    /// Sandboxes go here unless the call or its key names another.
    pub default: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateProject {
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Key {
    pub id: KeyId,
    /// Always `key`.
    pub object: String,
    #[schema(required)]
    pub name: Option<String>,
    /// The last characters of the secret, to tell keys apart. Empty for a key that the operator chose, and for a grant.
    pub hint: String,
    pub admin: bool,
    /// The only project that it reaches.
    #[schema(required)]
    pub project_id: Option<ProjectId>,
    /// The only sandbox that it reaches.
    #[schema(required)]
    pub sandbox_id: Option<SandboxId>,
    /// The key that made it.
    #[schema(required)]
    pub created_by: Option<KeyId>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// Set if this is an app's grant, made by signing in with OAuth. `name` is then what the app calls itself.
    #[schema(required)]
    pub oauth: Option<OAuthGrant>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OAuthGrant {
    /// Where the approval was sent, which shows who holds the grant.
    pub redirect_uri: String,
    /// When the app last got new tokens. The grant ends 90 days after that.
    #[schema(value_type = String, format = DateTime)]
    pub refreshed_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ConsentQuery {
    /// The query string with which the app opened `/oauth/authorize`.
    pub query: String,
}

/// An app that asks to sign in.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConsentRequest {
    /// What it calls itself. Nobody has checked this.
    pub client_name: String,
    /// Who receives the grant. A desktop app's has its scheme, as `cursor://host` does.
    pub redirect_host: String,
    /// It is a program on the person's own computer, and any program there could pose as it.
    pub is_local: bool,
    /// Where to send the browser to refuse.
    pub deny_url: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Approve {
    /// The query string with which the app opened `/oauth/authorize`.
    pub query: String,
    /// The id or name of the only project that the app may reach. By default the key's, or else `default`.
    pub project_id: Option<ProjectId>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    /// The app's redirect URI, with the code.
    pub redirect_url: String,
}

/// What is left out is taken from the calling key, except `admin`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateKey {
    pub name: Option<String>,
    pub ttl_seconds: Option<u64>,
    /// Limits the key to the project with this id or name.
    pub project_id: Option<ProjectId>,
    /// Limits the key to get, commands, files, ports and destroy on this sandbox.
    pub sandbox_id: Option<SandboxId>,
    /// Lets the key use `/admin`.
    pub admin: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CreatedKey {
    #[serde(flatten)]
    pub details: Key,
    /// The secret, shown this once.
    pub key: String,
}

/// One host of a cluster.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub name: String,
    /// Always `node`.
    pub object: String,
    pub status: NodeStatus,
    /// Empty while it starts.
    pub backend: String,
    pub running_sandboxes: u64,
    pub paused_sandboxes: u64,
    /// How many may run at once.
    pub max_sandboxes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeStatus {
    Ready,
    #[default]
    Starting,
    /// It takes no sandbox, and passes its own on.
    Draining,
    /// It stopped in good order, and is expected back.
    Away,
    /// Its lease has run out.
    Lost,
}

/// The host's capacity.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Host {
    /// Always `host`.
    pub object: String,
    pub version: String,
    pub backend: String,
    pub backend_reason: String,
    pub cpus: u32,
    pub memory_mib: u64,
    pub memory_available_mib: u64,
    pub disk_available_bytes: u64,
    pub running_sandboxes: u64,
    pub paused_sandboxes: u64,
    /// Ready and not yet claimed.
    pub pooled_sandboxes: u64,
    /// How many may run at once.
    pub max_sandboxes: u64,
}
