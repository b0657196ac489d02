//! Whose mailbox a client means. Canvas knows its users by the same addresses.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sandlot_api::local::{MailAccess, MailAddresses};
use sandlot_core::{Error, Result};
use serde::Serialize;
use serde_json::Value;

const DEFAULT_ADDRESS: &str = "user@example.com";
const PASSWORD: &str = "password";
const MAX_TEXT_BYTES: usize = 254;

/// An email address, in the one spelling that names its mailbox's directory.
#[derive(Clone)]
pub struct Address(pub(crate) String);

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let address = text.trim().to_ascii_lowercase();
        let (name, domain) = address.split_once('@').unwrap_or_default();
        let is_plain = |part: &str, signs: &[u8]| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || signs.contains(&byte))
        };
        if address.len() <= MAX_TEXT_BYTES && is_plain(name, b"._+-") && is_plain(domain, b".-") {
            return Ok(Self(address));
        }
        Err(Error::invalid("an email address here is name@domain, of letters, digits and the signs . _ + -"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Serialize)]
pub(super) struct MailAccount {
    pub email: String,
    /// The sandbox's mail system takes any.
    password: &'static str,
    pub name: String,
}

impl MailAccount {
    pub fn default_for(address: Option<&Address>) -> Self {
        let email = address.map_or(DEFAULT_ADDRESS, Address::as_str);
        Self { email: email.into(), password: PASSWORD, name: email.split('@').next().unwrap_or_default().into() }
    }

    /// From base64, in either alphabet, of `{email, password, name}`.
    pub fn from_header(header: &[u8]) -> Result<Self> {
        let invalid = |problem| Error::invalid(format!("x-email-config: {problem}"));
        let text = String::from_utf8_lossy(header).trim().trim_end_matches('=').replace('+', "-").replace('/', "_");
        let config = URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok());
        let config =
            config.ok_or_else(|| invalid("it must be base64 of a JSON object with email, password and name"))?;
        let address = config["email"].as_str().and_then(|text| Address::parse(text).ok());
        let mut account = Self::default_for(Some(&address.ok_or_else(|| invalid("email must be an address"))?));
        match config["name"].as_str() {
            Some(name) if name.len() > MAX_TEXT_BYTES || name.contains(char::is_control) => {
                return Err(invalid("name must be one short line"));
            }
            Some(name) if !name.is_empty() => account.name = name.into(),
            _ => {}
        }
        Ok(account)
    }

    pub fn access(self, outside: MailAddresses, in_sandbox: MailAddresses) -> MailAccess {
        MailAccess {
            email: self.email,
            password: self.password.into(),
            name: self.name,
            imap_server: outside.imap_server,
            imap_port: outside.imap_port,
            smtp_server: outside.smtp_server,
            smtp_port: outside.smtp_port,
            use_ssl: false,
            use_starttls: false,
            in_sandbox,
        }
    }
}
