//! The name that a connection asks for in its first bytes.
//!
//! The guest writes those bytes, so the name can only ever count against it.

use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;

use super::meter::Metered;
use super::rule::Name;

const MAX_BYTES: usize = 64 * 1024;
const MAX_HEADERS: usize = 128;
const DEADLINE: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE: &[u8] = &[0x16, 0x03];
/// Worth waiting for from their first letter. Any other word may be all that another protocol has to say.
const METHODS: [&str; 9] = ["GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "CONNECT ", "TRACE "];

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    Tls { name: Option<Name>, may_be_http1: bool },
    Http { name: Option<Name> },
    Other,
}

impl Opening {
    /// Leaves the bytes to be read again.
    pub async fn read(guest: &mut Metered) -> Self {
        let mut bytes = Vec::with_capacity(4096);
        let reading = async {
            while bytes.len() < MAX_BYTES && guest.read_buf(&mut bytes).await.ok()? > 0 {
                if let Some(opening) = Self::parse(&bytes) {
                    return Some(opening);
                }
            }
            None
        };
        let opening = tokio::time::timeout(DEADLINE, reading).await.ok().flatten();
        guest.put_back(bytes);
        opening.unwrap_or(Self::Other)
    }

    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Tls { name, .. } | Self::Http { name } => name.as_ref(),
            Self::Other => None,
        }
    }

    /// `None` until there are enough bytes to tell.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let may_start_with = |prefix: &[u8]| bytes.starts_with(prefix) || prefix.starts_with(bytes);
        if may_start_with(TLS_HANDSHAKE) {
            parse_tls(bytes)
        } else {
            parse_http(bytes, METHODS.iter().any(|method| may_start_with(method.as_bytes())))
        }
    }
}

fn parse_tls(mut bytes: &[u8]) -> Option<Opening> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
            Some(Some(accepted)) => {
                let hello = accepted.client_hello();
                let may_be_http1 = hello.alpn().is_none_or(|mut protocols| protocols.any(|name| name == b"http/1.1"));
                return Some(Opening::Tls {
                    name: hello.server_name().and_then(|name| name.parse().ok()),
                    may_be_http1,
                });
            }
            Some(None) => {}
            None => return Some(Opening::Other),
        }
    }
    None
}

fn parse_http(bytes: &[u8], is_usual_method: bool) -> Option<Opening> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Partial) => {
            let rest = request.method.and_then(|method| bytes.get(method.len()..));
            let has_path = rest.is_some_and(|rest| rest.starts_with(b" /"));
            (!(is_usual_method || has_path || request.version.is_some())).then_some(Opening::Other)
        }
        Ok(httparse::Status::Complete(_)) => {
            let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
            Some(Opening::Http { name: host.and_then(|header| name_in_host(header.value)) })
        }
        Err(_) => Some(Opening::Other),
    }
}

/// The name in a `Host` header or an authority, without its port.
pub fn name_in_host(host: &[u8]) -> Option<Name> {
    let host = std::str::from_utf8(host).ok()?;
    let (name, port) = host.split_once(':').unwrap_or((host, ""));
    name.parse().ok().filter(|_| port.bytes().all(|byte| byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;
    use crate::network::authority::provider;

    fn client_hello(protocol: &str) -> Vec<u8> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        config.max_fragment_size = Some(64);
        let mut client = ClientConnection::new(Arc::new(config), "A.test".try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        while client.wants_write() {
            client.write_tls(&mut bytes).unwrap();
        }
        bytes
    }

    #[test]
    fn a_name_is_found_however_the_bytes_are_split() {
        let name = || "a.test".parse().ok();
        for (bytes, expected) in [
            (client_hello("http/1.1"), Opening::Tls { name: name(), may_be_http1: true }),
            (client_hello("h2"), Opening::Tls { name: name(), may_be_http1: false }),
            (b"GET / HTTP/1.1\r\nhOsT: A.test:80\r\n\r\n".to_vec(), Opening::Http { name: name() }),
        ] {
            assert!((1..bytes.len()).all(|length| Opening::parse(&bytes[..length]).is_none()));
            assert_eq!(Opening::parse(&bytes), Some(expected));
        }
    }

    #[test]
    fn any_method_is_http_once_its_path_begins() {
        for method in ["PROPFIND", "M-SEARCH", "purge"] {
            let bytes = format!("{method} /a HTTP/1.1\r\nHost: a.test\r\n\r\n").into_bytes();
            assert!((method.len() + 2..bytes.len()).all(|length| Opening::parse(&bytes[..length]).is_none()));
            assert_eq!(Opening::parse(&bytes), Some(Opening::Http { name: "a.test".parse().ok() }));
        }
    }

    #[test]
    fn other_protocols_are_not_held_up() {
        for bytes in ["SSH-2.0-", "PING", "USER me", "CWD /\r\n", "\r\n", "GET key\r\n", "\0\0\0\x08", "\x16\x04"] {
            assert_eq!(Opening::parse(bytes.as_bytes()), Some(Opening::Other), "{bytes:?}");
        }
    }

    #[test]
    fn a_host_with_user_information_has_no_name() {
        assert_eq!(name_in_host(b"a.test:443@b.test"), None);
    }

    #[test]
    fn fuzz_a_name_that_is_found_is_a_valid_one() {
        let request = b"GET /a HTTP/1.1\r\nAccept: */*\r\nHost: a.test:80\r\n\r\n".to_vec();
        sandlot_fuzz::fuzz(&[client_hello("h2"), request], |bytes| {
            let name = Opening::parse(bytes).and_then(|opening| opening.name().cloned());
            name.inspect(|name| assert_eq!(name.as_str().parse().as_ref(), Ok(name))).is_some()
        });
    }
}
