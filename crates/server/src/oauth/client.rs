//! Client registration (RFC 7591), which stores nothing: a client's id is its encoded registration.
//!
//! Anyone may register, so a table of clients could be filled, or flushed of the honest ones. The id needs no signature,
//! because whoever forges one gains only what registering would give. Codes and tokens are bound to the whole id.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use url::{Host, Url};

use super::error::{OAuthError, OAuthResult, given};
use super::{MAX_REQUEST_BYTES, SCOPE};
use crate::extract::read_body;

pub(super) const AUTH_METHODS: [&str; 3] = ["none", "client_secret_post", "client_secret_basic"];
pub(super) const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
/// Editors that are called back by a scheme of their own. Not any scheme will do: some run scripts, and some open
/// another site in a browser, while the consent page would say that access stays on this computer.
const APP_SCHEMES: [&str; 5] = ["cursor", "jetbrains", "vscode", "vscode-insiders", "windsurf"];
const ID_PREFIX: &str = "client_";
const MAX_ID_BYTES: usize = 2048;
const MAX_NAME_CHARS: usize = 100;
const MAX_REDIRECT_URIS: usize = 10;

/// Clients keep their ids for good, so a new field needs a default. The names are short to keep the id short.
#[derive(Serialize, Deserialize)]
pub(super) struct Client {
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "r")]
    redirect_uris: Vec<String>,
    #[serde(rename = "s", skip_serializing_if = "Option::is_none")]
    secret_digest: Option<String>,
    /// Tells apart two clients that registered alike.
    #[serde(rename = "u")]
    nonce: u64,
}

/// The fields of a registration that are used. RFC 7591 says to ignore the rest.
#[derive(Deserialize)]
struct Registration {
    client_name: Option<String>,
    redirect_uris: Option<Vec<String>>,
    token_endpoint_auth_method: Option<String>,
}

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

pub(super) fn is_app(url: &Url) -> bool {
    APP_SCHEMES.contains(&url.scheme()) && url.has_host()
}

/// PKCE's S256, which serves for client secrets too.
pub(super) fn s256(secret: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(secret))
}

fn invalid_metadata(description: impl Into<String>) -> OAuthError {
    OAuthError::new("invalid_client_metadata", description)
}

fn parse_redirect_uri(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_graphic()))?;
    let is_private = url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url)) || is_app(&url);
    (is_private && url.fragment().is_none() && url.username().is_empty() && url.password().is_none()).then_some(url)
}

/// Such a character could hide or reorder the text around a name on the consent page.
fn is_deceptive(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl Client {
    /// An id comes from outside, so it is checked as a registration is.
    pub fn from_id(id: &str) -> OAuthResult<Self> {
        let encoded = id.strip_prefix(ID_PREFIX).filter(|_| id.len() <= MAX_ID_BYTES);
        let client =
            encoded.and_then(|encoded| serde_json::from_slice::<Self>(&URL_SAFE_NO_PAD.decode(encoded).ok()?).ok());
        let client = client.filter(|client| client.check().is_ok());
        client.ok_or_else(|| OAuthError::invalid_client("client_id is unknown: register at /oauth/register"))
    }

    fn id(&self) -> OAuthResult<String> {
        let id = format!("{ID_PREFIX}{}", URL_SAFE_NO_PAD.encode(json!(self).to_string()));
        if id.len() > MAX_ID_BYTES {
            let problem = format!("client_name and redirect_uris must fit in a client_id of {MAX_ID_BYTES} bytes");
            return Err(invalid_metadata(problem));
        }
        Ok(id)
    }

    fn check(&self) -> OAuthResult<()> {
        if !(1..=MAX_NAME_CHARS).contains(&self.name.trim().chars().count()) || self.name.contains(is_deceptive) {
            return Err(invalid_metadata(format!("client_name must be one line of 1 to {MAX_NAME_CHARS} characters")));
        }
        let problem = if !(1..=MAX_REDIRECT_URIS).contains(&self.redirect_uris.len()) {
            format!("redirect_uris must have 1 to {MAX_REDIRECT_URIS} entries")
        } else if let Some(index) = self.redirect_uris.iter().position(|uri| parse_redirect_uri(uri).is_none()) {
            let apps = APP_SCHEMES.join(", ");
            format!(
                "redirect_uris[{index}] must be https, http on loopback, or one of {apps}, with no user or fragment"
            )
        } else {
            return Ok(());
        };
        Err(OAuthError::new("invalid_redirect_uri", problem))
    }

    /// `asked` must be registered exactly, except that an app on loopback may listen on any port (RFC 8252).
    pub fn check_redirect_uri(&self, asked: &str) -> OAuthResult<Url> {
        let without_port = |text: &str| {
            let mut url = parse_redirect_uri(text).filter(is_loopback)?;
            url.set_port(None).ok().map(|()| url)
        };
        let matches =
            |own: &String| own == asked || without_port(own).is_some_and(|own| Some(own) == without_port(asked));
        let url = parse_redirect_uri(asked).filter(|_| self.redirect_uris.iter().any(matches));
        url.ok_or_else(|| OAuthError::invalid_request("redirect_uri is not one that this client registered"))
    }

    pub fn check_secret(&self, secret: Option<&str>) -> OAuthResult<()> {
        if self.secret_digest.is_some() && self.secret_digest != secret.map(s256) {
            return Err(OAuthError::invalid_client("client_secret is missing or wrong"));
        }
        Ok(())
    }
}

pub(super) async fn register(body: Body) -> OAuthResult<Response> {
    let asked: Registration = serde_json::from_slice(&read_body(body, MAX_REQUEST_BYTES).await?)
        .map_err(|cause| invalid_metadata(format!("the body is not a registration in JSON: {cause}")))?;
    let method = given(&asked.token_endpoint_auth_method).unwrap_or("none");
    if !AUTH_METHODS.contains(&method) {
        return Err(invalid_metadata(format!("token_endpoint_auth_method must be one of {}", AUTH_METHODS.join(", "))));
    }
    let secret = (method != "none").then(|| format!("sl_cs_{}", hex::encode(rand::random::<[u8; 24]>())));
    let client = Client {
        name: given(&asked.client_name).unwrap_or("Unnamed app").trim().to_owned(),
        redirect_uris: asked.redirect_uris.unwrap_or_default(),
        secret_digest: secret.as_deref().map(s256),
        nonce: rand::random(),
    };
    client.check()?;
    let mut reply = json!({
        "client_id": client.id()?,
        "client_id_issued_at": SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "scope": SCOPE,
    });
    if let Some(secret) = secret {
        reply["client_secret"] = json!(secret);
        reply["client_secret_expires_at"] = json!(0);
    }
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(reply)).into_response())
}
