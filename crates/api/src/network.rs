//! What a sandbox may reach, and what it has tried to.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Timestamp;

/// A rule is a name, `*.name`, an address, a CIDR or `*`, with optional ports: `example.com:443,8000-8100`.
/// A policy that has only `secrets` keeps the rules of the sandbox, or of its snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NetworkPolicy {
    /// For what no rule matches. If left out: `deny` when `allow` has a rule, otherwise `allow`.
    pub default: Option<NetworkDefault>,
    pub allow: Option<Vec<String>>,
    /// Wins over `allow`.
    pub deny: Option<Vec<String>>,
    /// If left out, the sandbox keeps the secrets that it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<Vec<NetworkSecret>>,
}

impl NetworkPolicy {
    pub fn has_only_secrets(&self) -> bool {
        matches!(self, Self { default: None, allow: None, deny: None, secrets: Some(_) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NetworkDefault {
    Allow,
    Deny,
}

/// A credential that the guest never sees. The gateway puts it into the headers of HTTPS requests to its hosts.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NetworkSecret {
    /// The variable in which commands find a placeholder.
    pub env: String,
    /// Never in a reply. Leave it out to keep the stored value, which needs `hosts` unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub value: Option<String>,
    /// Names or wildcards; port 443 unless they say otherwise.
    pub hosts: Vec<String>,
    /// Also set this header to the value in every request to the hosts, with no placeholder needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
}

impl fmt::Debug for NetworkSecret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("NetworkSecret")
            .field("env", &self.env)
            .field("hosts", &self.hosts)
            .finish_non_exhaustive()
    }
}

/// A connection, or a look-up that got no answer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NetworkLogEntry {
    pub kind: NetworkActivity,
    /// Null if the guest dialled an address that it had not looked up.
    #[schema(required)]
    pub name: Option<String>,
    #[schema(required)]
    pub address: Option<String>,
    #[schema(required)]
    pub port: Option<u16>,
    pub verdict: NetworkVerdict,
    /// Why the verdict is not `allowed`.
    #[schema(required)]
    pub reason: Option<String>,
    /// The gateway opened its TLS to fill in secrets, or to check the requests to a private name.
    pub intercepted: bool,
    /// By the guest.
    pub bytes_sent: u64,
    pub bytes_received: u64,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// Null while the connection is open.
    #[schema(required, value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

impl NetworkLogEntry {
    /// The name, or else the address, with the port if there is one.
    pub fn destination(&self) -> String {
        let host = self.name.as_deref().or(self.address.as_deref()).unwrap_or_default();
        self.port.map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NetworkActivity {
    Connection,
    Lookup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NetworkVerdict {
    Allowed,
    Refused,
    /// It was allowed until the policy changed.
    Cut,
    /// It was allowed, but the name or its server did not answer.
    Failed,
}

impl NetworkVerdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Refused => "refused",
            Self::Cut => "cut",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NetworkLogQuery {
    /// Lists only the entries with this verdict.
    #[param(inline)]
    pub verdict: Option<NetworkVerdict>,
}
