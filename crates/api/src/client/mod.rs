//! The Rust client of the REST API.
//!
//! [`Client`] holds a server's address and a key. Paths are given as segments, which are percent-encoded, so an id or a
//! name never changes the route. Nothing is retried here: only the caller knows whether a request may be repeated.

mod calls;
mod error;
mod events;
mod release;
mod terminal;
mod tunnel;

use std::fmt;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderValue};
pub use reqwest::{Body, Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

pub use self::error::ClientError;
pub use self::events::{Event, Events};
pub use self::release::Release;
pub use self::terminal::{Keyboard, Screen, ScreenEvent};
pub use self::tunnel::{Tunnel, TunnelReceiver, TunnelSender};

/// Where `sandlot serve` listens unless told otherwise.
pub const DEFAULT_URL: &str = "http://127.0.0.1:7878";

/// Only connecting has a deadline: commands, builds and transfers take as long as the server lets them.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection to one server. Cheap to clone.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    authorization: Option<HeaderValue>,
}

impl Client {
    /// Accepts the address and the key as people paste them: with spaces around, or ending in `/` or `/v1`.
    pub fn new(url: &str, key: Option<&str>) -> Result<Self, ClientError> {
        let base = parse_server_url(url)?;
        let authorization = key.map(str::trim).filter(|key| !key.is_empty()).map(bearer).transpose()?;
        install_tls_provider();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("sandlot/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            // A terminal is an HTTP/1.1 upgrade.
            .http1_only();
        if base.scheme() == "http" {
            // Loading the trust store is most of a short command's time, and fails where there is none.
            builder = builder.tls_certs_only([]);
        }
        if is_loopback(&base) {
            builder = builder.no_proxy();
        }
        let http = builder.build().map_err(ClientError::Setup)?;
        Ok(Self { http, base, authorization })
    }

    /// The server's address, with no trailing slash.
    pub fn url(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    /// Starts a request that carries the key. Finish it with [`Self::send`] or [`Self::json`].
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            // A URL cannot hold these as names; left out, they would select the parent route.
            let names = path.iter().map(|name| if matches!(*name, "" | "." | "..") { "-" } else { name });
            segments.pop_if_empty().extend(names);
        }
        let request = self.http.request(method, url);
        match &self.authorization {
            Some(value) => request.header(AUTHORIZATION, value.clone()),
            None => request,
        }
    }

    /// Sends a request and turns a refusal into [`ClientError::Refused`].
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        let response = self.send_unchecked(request).await?;
        if response.status().is_success() || response.status().is_informational() {
            return Ok(response);
        }
        Err(ClientError::from_response(response).await)
    }

    /// Sends a request and returns the reply whatever its status.
    pub async fn send_unchecked(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        request.send().await.map_err(|source| {
            if source.is_connect() {
                ClientError::Unreachable { url: self.url().to_owned(), source: source.without_url() }
            } else {
                ClientError::interrupted(source)
            }
        })
    }

    /// Sends a request and decodes its JSON reply. An empty reply reads as `null`.
    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ClientError> {
        let body = self.send(request).await?.bytes().await.map_err(ClientError::interrupted)?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(ClientError::Malformed)
    }

    /// Sends a request whose reply is a stream of server-sent events.
    pub async fn events(&self, request: RequestBuilder) -> Result<Events, ClientError> {
        Ok(Events::new(self.send(request).await?))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ClientError> {
        self.json(self.request(Method::GET, path)).await
    }

    pub async fn get_with<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T, ClientError> {
        self.json(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, ClientError> {
        self.json(self.request(Method::POST, path).json(body)).await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T, ClientError> {
        self.json(self.request(Method::PUT, path).json(body)).await
    }

    pub async fn delete<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ClientError> {
        self.json(self.request(Method::DELETE, path)).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("url", &self.url()).finish_non_exhaustive()
    }
}

/// Makes ring the process's TLS provider, unless the program has chosen one already.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with nothing more than a C compiler")]
pub fn install_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Reads a server's address, dropping a trailing `/` or `/v1`.
pub fn parse_server_url(text: &str) -> Result<Url, ClientError> {
    let invalid = |reason: &str| ClientError::InvalidUrl { reason: reason.to_owned() };
    let text = text.trim();
    if !text.contains("://") {
        return Err(invalid("it must start with http:// or https://"));
    }
    let mut url = Url::parse(text).map_err(|error| invalid(&error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(invalid("it must start with http:// or https://"));
    }
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err(invalid("it cannot hold a user, a query or a fragment"));
    }
    let path = url.path().trim_end_matches('/');
    let path = path.strip_suffix("/v1").unwrap_or(path).to_owned();
    url.set_path(&path);
    Ok(url)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

fn bearer(key: &str) -> Result<HeaderValue, ClientError> {
    if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ClientError::InvalidKey);
    }
    let mut value = HeaderValue::from_str(&format!("Bearer {key}")).map_err(|_| ClientError::InvalidKey)?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url_of(base: &str, path: &[&str]) -> String {
        Client::new(base, None).unwrap().request(Method::GET, path).build().unwrap().url().to_string()
    }

    #[test]
    fn an_address_means_the_same_however_it_was_pasted() {
        for base in ["http://host:1", "http://host:1/", " http://host:1/v1\n", "http://HOST:1/v1/"] {
            assert_eq!(url_of(base, &["v1", "usage"]), "http://host:1/v1/usage");
        }
        assert_eq!(url_of("http://host/sandlot/v1", &["v1", "usage"]), "http://host/sandlot/v1/usage");
    }

    #[test]
    fn an_id_cannot_change_the_route() {
        assert_eq!(url_of("http://host", &["v1", "a/../b?c#d"]), "http://host/v1/a%2F..%2Fb%3Fc%23d");
        assert_eq!(url_of("http://host", &["v1", "..", "exec"]), "http://host/v1/-/exec");
    }

    #[test]
    fn a_bad_address_or_key_is_refused_without_being_repeated() {
        for url in ["host:7878", "ftp://host", "http://me:secret@host", "http://host?secret"] {
            assert!(!Client::new(url, None).unwrap_err().to_string().contains("secret"));
        }
        assert!(matches!(Client::new("http://host", Some("a\nb")), Err(ClientError::InvalidKey)));
    }
}
