//! Ports of a sandbox that are published as previews.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExposePort {
    pub port: u16,
    /// Ask visitors for a key or a link. A new preview is public by default; an open one stays as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub port: u16,
    /// Unguessable. Whoever has it can use a public preview.
    pub url: String,
    pub private: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct PortClosed {
    pub port: u16,
    pub closed: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CreateLink {
    /// 1 to 604800; 3600 by default. A link never outlives the key that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<u64>,
}

/// A short-lived way into one private preview.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PreviewLink {
    /// For browsers: it sets a cookie and redirects to the app.
    pub url: String,
    /// For scripts: send it in the header `X-Sandlot-Token`.
    pub token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}
