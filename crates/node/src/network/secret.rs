//! Credentials that the guest knows only by a placeholder.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::rule::{Name, Rule, Target};

const HTTPS_PORT: u16 = 443;
/// The gateway relies on these to tell where a request goes, where it ends and how its reply is encoded.
const RESERVED_HEADERS: [&str; 8] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "expect", "accept-encoding"];
/// A header's value that is shorter is no credential, and would turn up in replies by chance.
const MIN_HIDDEN_HEADER_BYTES: usize = 16;

#[derive(Clone)]
pub struct Secret {
    pub placeholder: String,
    pub value: String,
    /// Names or wildcards. One without ports means port 443.
    pub hosts: Vec<Rule>,
    /// Set to the value in every request, whatever the guest sent.
    pub header: Option<HeaderName>,
}

impl Secret {
    pub fn settable_header(name: &str) -> Option<HeaderName> {
        name.parse().ok().filter(|name: &HeaderName| !RESERVED_HEADERS.contains(&name.as_str()))
    }

    pub(super) fn is_hidden_in_replies(&self) -> bool {
        self.header.is_none() || self.value.len() >= MIN_HIDDEN_HEADER_BYTES
    }

    pub(super) fn is_for(&self, name: &Name, port: u16) -> bool {
        let target = Target { name: Some(name), address: None, port };
        self.hosts.iter().any(|rule| rule.matches(target) && (rule.has_ports() || port == HTTPS_PORT))
    }

    /// Puts the value wherever a header holds the placeholder, also inside Basic credentials.
    pub(super) fn fill_in(&self, headers: &mut HeaderMap) {
        for (name, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
            let Ok(text) = std::str::from_utf8(value.as_bytes()) else { continue };
            let filled = self.replace(text).or_else(|| (name == AUTHORIZATION).then(|| self.replace_in_basic(text))?);
            if let Some(mut filled) = filled.and_then(|text| HeaderValue::try_from(text).ok()) {
                filled.set_sensitive(true);
                *value = filled;
            }
        }
        if let (Some(name), Ok(mut value)) = (&self.header, HeaderValue::try_from(&self.value)) {
            value.set_sensitive(true);
            headers.insert(name, value);
        }
    }

    /// Once per header, so that a guest cannot make a short request swell.
    fn replace(&self, text: &str) -> Option<String> {
        text.contains(&self.placeholder).then(|| text.replacen(&self.placeholder, &self.value, 1))
    }

    fn replace_in_basic(&self, header: &str) -> Option<String> {
        let (scheme, encoded) = split_basic(header)?;
        let credentials = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
        Some(format!("{scheme} {}", STANDARD.encode(self.replace(&credentials)?)))
    }
}

/// The scheme as it was spelt and the encoded credentials, if this `Authorization` is Basic.
pub(super) fn split_basic(header: &str) -> Option<(&str, &str)> {
    let (scheme, encoded) = header.split_once(' ')?;
    scheme.eq_ignore_ascii_case("basic").then(|| (scheme, encoded.trim()))
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Secret").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret() -> Secret {
        let hosts = ["a.test", "*.b.test:8443"].map(|rule| rule.parse().unwrap()).to_vec();
        Secret { placeholder: "stand-in".into(), value: "hunter2".into(), hosts, header: None }
    }

    fn filled(name: &'static str, value: &str) -> String {
        let mut headers = HeaderMap::new();
        headers.insert(name, value.parse().unwrap());
        secret().fill_in(&mut headers);
        headers[name].to_str().unwrap().to_owned()
    }

    #[test]
    fn the_value_goes_into_any_header_but_host() {
        assert_eq!(filled("authorization", "Bearer stand-in"), "Bearer hunter2");
        assert_eq!(filled("cookie", "a=1; key=stand-in"), "a=1; key=hunter2");
        assert_eq!(filled("host", "stand-in.b.test"), "stand-in.b.test");
    }

    #[test]
    fn basic_credentials_are_opened_and_encoded_again() {
        let basic = |credentials: &str| format!("Basic {}", STANDARD.encode(credentials));
        assert_eq!(filled("authorization", &basic("git:stand-in")), basic("git:hunter2"));
        assert_eq!(filled("authorization", &basic("git:other")), basic("git:other"));
        assert_eq!(filled("authorization", "Basic !!!"), "Basic !!!");
    }

    #[test]
    fn a_host_without_ports_means_443() {
        let is_for = |name: &str, port| secret().is_for(&name.parse().unwrap(), port);
        assert!(is_for("a.test", 443) && is_for("x.b.test", 8443));
        assert!(!is_for("a.test", 993) && !is_for("x.b.test", 443) && !is_for("x.a.test", 443));
    }

    #[test]
    fn debug_output_leaves_the_value_out() {
        assert!(!format!("{:?}", secret()).contains("hunter2"));
    }
}
