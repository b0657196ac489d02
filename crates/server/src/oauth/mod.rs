//! The OAuth 2.1 server through which an MCP client signs in without a key.
//!
//! A client reads `metadata`, registers (`client`), sends its user to the `consent` page, and trades the code for tokens
//! (`token`). This door reads the protocol's messages; the rules for codes and tokens are in `sandlot_accounts::oauth`.

mod client;
mod consent;
mod error;
mod metadata;
mod token;

use axum::routing::{get, post};

pub(crate) use self::metadata::{Issuer, SCOPE};
use crate::{Routes, Routing};

/// For the body or query of any request here.
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// The standard endpoints are described by the metadata, and not by the OpenAPI document.
pub(crate) fn routes() -> Routes {
    let standard = [
        ("/.well-known/oauth-protected-resource", get(metadata::resource)),
        ("/.well-known/oauth-protected-resource/v1/mcp", get(metadata::resource)),
        ("/.well-known/oauth-protected-resource/v1/mcp/", get(metadata::resource)),
        ("/.well-known/oauth-authorization-server", get(metadata::server)),
        ("/oauth/register", post(client::register)),
        ("/oauth/authorize", get(consent::page)),
        ("/oauth/token", post(token::issue)),
        ("/oauth/revoke", post(token::revoke)),
    ];
    let add = |routes: Routes, (path, handler)| routes.add_undocumented(Routing::AnyNode, path, handler);
    standard.into_iter().fold(consent::routes(), add)
}
