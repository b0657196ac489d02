//! How a client finds out where to sign in: the challenge of a 401, and the two documents that it leads to.

use std::convert::Infallible;

use axum::Json;
use axum::extract::FromRequestParts;
use http::request::Parts;
use http::{HeaderMap, Uri, header};
use serde_json::{Value, json};
use url::Url;

use super::client::{AUTH_METHODS, GRANT_TYPES, is_loopback};
use super::error::{OAuthError, OAuthResult};
use crate::{AppState, Urls};

/// The only scope. Others that a client asks for are ignored.
pub(crate) const SCOPE: &str = "sandboxes";
/// Followed by a resource's path and query.
const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";

/// This server's origin as a client knows it.
#[derive(Clone)]
pub(crate) struct Issuer(pub(super) String);

impl Issuer {
    /// The public URL. Clients refuse metadata that names another origin than they called, so a server on loopback
    /// goes by whichever name for loopback the request used.
    pub(crate) fn new(urls: &Urls, headers: &HeaderMap) -> Self {
        let alias = || {
            let public = Url::parse(urls.public()).ok().filter(is_loopback)?;
            let host = headers.get(header::HOST)?.to_str().ok()?;
            let called = Url::parse(&format!("{}://{host}", public.scheme())).ok().filter(is_loopback)?;
            (called.port() == public.port()).then(|| called.origin().ascii_serialization())
        };
        Self(alias().unwrap_or_else(|| urls.public().to_owned()))
    }

    /// The audience of every token.
    pub(crate) fn resource(&self) -> String {
        format!("{}/v1/mcp", self.0)
    }

    /// Some clients name the resource as their user typed it, with a query or a trailing slash.
    pub(super) fn check_resource(&self, asked: Option<&str>) -> OAuthResult<String> {
        let own = self.resource();
        let is_own = |url: Url| {
            url.fragment().is_none() && url.origin().ascii_serialization() + url.path().trim_end_matches('/') == own
        };
        if asked.is_none_or(|asked| Url::parse(asked).is_ok_and(is_own)) {
            return Ok(own);
        }
        Err(OAuthError::new("invalid_target", format!("resource must be {own}, which follows the --public-url")))
    }

    /// `WWW-Authenticate` for a request to `called`. `problem` is what is wrong with the token, and holds no quotes.
    pub(crate) fn challenge(&self, called: &Uri, problem: Option<&str>) -> String {
        let error = problem.map(|problem| format!(r#", error="invalid_token", error_description="{problem}""#));
        let metadata = format!("{}{RESOURCE_METADATA}{}", self.0, path_and_query(called));
        let metadata = metadata.replace('"', "%22").replace('\\', "%5C");
        format!(r#"Bearer resource_metadata="{metadata}", scope="{SCOPE}"{}"#, error.unwrap_or_default())
    }
}

impl FromRequestParts<AppState> for Issuer {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Infallible> {
        Ok(Self::new(&state.urls, &parts.headers))
    }
}

fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("", |both| both.as_str())
}

/// RFC 9728. A client such as VS Code gives up unless `resource` is the very URL that it called, with its query.
pub(super) async fn resource(issuer: Issuer, uri: Uri) -> Json<Value> {
    let called = path_and_query(&uri).strip_prefix(RESOURCE_METADATA).filter(|rest| rest.starts_with('/'));
    Json(json!({
        "resource": called.map_or_else(|| issuer.resource(), |called| format!("{}{called}", issuer.0)),
        "resource_name": "Sandlot",
        "authorization_servers": [issuer.0],
        "scopes_supported": [SCOPE],
        "bearer_methods_supported": ["header"],
    }))
}

/// RFC 8414.
pub(super) async fn server(Issuer(origin): Issuer) -> Json<Value> {
    Json(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/oauth/authorize"),
        "token_endpoint": format!("{origin}/oauth/token"),
        "registration_endpoint": format!("{origin}/oauth/register"),
        "revocation_endpoint": format!("{origin}/oauth/revoke"),
        "scopes_supported": [SCOPE],
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "authorization_response_iss_parameter_supported": true,
    }))
}
