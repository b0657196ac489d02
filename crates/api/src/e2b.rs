//! What E2B's clients need to find this server.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// E2B's clients demand this in place of [`KEY_PREFIX`], so a key may be spelt either way.
pub const E2B_KEY_PREFIX: &str = "e2b_";
pub const KEY_PREFIX: &str = "sl_sk_";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct E2bSettings {
    /// For `E2B_DOMAIN`: the preview domain, with the port if it is not the scheme's own.
    pub domain: String,
    /// Without HTTPS, clients cannot find the server by the domain alone.
    pub https: bool,
}
