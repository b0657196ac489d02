//! The tokens in URLs that are their own credential.
//!
//! A token is a grant and its MAC under a key in the database, so it needs no local and outlives a restart.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;
use sandlot_api::{AccountId, SandboxId};
use serde::{Deserialize, Serialize};

use sandlot_core::{Error, Result};

const MAC_BYTES: usize = 32;

/// The one thing that a token allows. Times are in milliseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Grant {
    /// The MCP server of this name, for as long as the sandbox lives.
    Mcp(SandboxId, String),
    /// Replacing the upload of this name, until then.
    Upload(SandboxId, String, i64),
    /// Reading the download of this name, until then.
    Download(AccountId, String, i64),
}

pub(super) struct Signer(hmac::Key);

impl Signer {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    pub fn sign(&self, grant: &Grant) -> String {
        let text = serde_json::json!(grant).to_string();
        URL_SAFE_NO_PAD.encode([hmac::sign(&self.0, text.as_bytes()).as_ref(), text.as_bytes()].concat())
    }

    pub fn verify(&self, token: &str, now: i64) -> Result<Grant> {
        let bytes = URL_SAFE_NO_PAD.decode(token).map_err(|_| not_valid())?;
        let (mac, text) = bytes.split_at_checked(MAC_BYTES).ok_or_else(not_valid)?;
        hmac::verify(&self.0, text, mac).map_err(|_| not_valid())?;
        match serde_json::from_slice(text).map_err(|_| not_valid())? {
            Grant::Upload(_, _, until) | Grant::Download(_, _, until) if now >= until => {
                Err(Error::forbidden("this URL has expired; ask for a new one"))
            }
            grant => Ok(grant),
        }
    }
}

/// What a token claims, unchecked.
pub fn sandbox_in_token(token: &str) -> Option<SandboxId> {
    match serde_json::from_slice(URL_SAFE_NO_PAD.decode(token).ok()?.get(MAC_BYTES..)?).ok()? {
        Grant::Mcp(id, _) | Grant::Upload(id, ..) => Some(id),
        Grant::Download(..) => None,
    }
}

pub(super) fn not_valid() -> Error {
    Error::forbidden("this URL is not valid: it was altered, or made for another purpose or server")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upload() -> Grant {
        Grant::Upload(SandboxId::new("one"), "workspace".into(), 1000)
    }

    #[test]
    fn a_token_serves_until_its_time_and_then_says_that_it_expired() {
        let signer = Signer::new(b"key");
        let token = signer.sign(&upload());
        assert_eq!(signer.verify(&token, 999).unwrap(), upload());
        assert!(signer.verify(&token, 1000).unwrap_err().message().contains("expired"));
    }

    #[test]
    fn no_changed_or_shortened_token_and_no_other_servers_is_valid() {
        let signer = Signer::new(b"key");
        let token = signer.sign(&upload());
        for at in 0..token.len() {
            let other = if &token[at..=at] == "A" { "B" } else { "A" };
            assert!(signer.verify(&format!("{}{other}{}", &token[..at], &token[at + 1..]), 0).is_err());
            assert!(signer.verify(&token[..at], 0).is_err());
        }
        assert!(Signer::new(b"other").verify(&token, 0).is_err());
    }
}
