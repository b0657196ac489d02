//! Where a pull, or the download of a build's `ADD`, may connect.
//!
//! A reference comes from an account, and a registry can send the pull elsewhere: to its token
//! service, or by a redirect. So every single request is checked. It goes over HTTPS to a public
//! address that the account's network ceiling allows, unless the operator listed its host and port.
//! Addresses are checked as names are resolved, so the address that passed is the one dialled.
//!
//! A download may also use plain HTTP. It gets no listed host, since it could read any path there.

use std::error::Error as _;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, LOCATION};
use reqwest::{Client, ClientBuilder, Response};
use tokio::sync::Mutex;
use url::{Host, Url};

use crate::reference::{DOCKER_HUB, registry_name};
use crate::{Error, Result, files};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const MAX_SILENCE: Duration = Duration::from_secs(60);
const HTTPS_PORT: u16 = 443;
const MAX_REDIRECTS: usize = 5;
const DOCKER_HUB_HOST: &str = "registry-1.docker.io";

/// A registry that the operator trusts: `[http://|https://]HOST[:PORT]`.
/// Without a scheme it is HTTPS, except on loopback.
#[derive(Clone, Debug)]
pub struct ListedRegistry {
    name: String,
    url: Url,
}

impl FromStr for ListedRegistry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (text, name) = (text.trim(), registry_name(text)?);
        let secure = base_url("https", &name)?;
        let is_loopback = secure.host_str() == Some("localhost") || literal(&secure).is_some_and(|it| it.is_loopback());
        let is_plain = text.starts_with("http://") || (is_loopback && !text.starts_with("https://"));
        Ok(Self { url: if is_plain { base_url("http", &name)? } else { secure }, name })
    }
}

/// `REGISTRY=[http://|https://]HOST[:PORT]`: the second serves in place of the first.
#[derive(Clone, Debug)]
pub struct Mirror {
    of: String,
    at: ListedRegistry,
}

impl FromStr for Mirror {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (of, at) = text.split_once('=').ok_or_else(|| Error::Invalid(format!("{text:?} is not REGISTRY=URL")))?;
        Ok(Self { of: registry_name(of)?, at: at.parse()? })
    }
}

/// The operator's rules for pulls.
#[derive(Clone, Debug, Default)]
pub struct Registries {
    pub listed: Vec<ListedRegistry>,
    pub mirrors: Vec<Mirror>,
    /// Refuses every registry that is neither listed nor mirrored.
    pub listed_only: bool,
}

impl Registries {
    /// Where to ask for a registry's images. Credentials never go to a mirror, so they bypass it.
    pub(super) fn endpoint(&self, registry: &str, has_credentials: bool) -> Result<Url> {
        let mirror = self.mirrors.iter().find(|mirror| mirror.of == registry && !has_credentials);
        match mirror.map(|mirror| &mirror.at).or(self.listed.iter().find(|listed| listed.name == registry)) {
            Some(listed) => Ok(listed.url.clone()),
            None if self.listed_only => {
                Err(Error::NotFound(format!("not found here, and this server does not pull from {registry}")))
            }
            None => base_url("https", registry),
        }
    }

    fn lists(&self, url: &Url) -> bool {
        let mut all = self.listed.iter().chain(self.mirrors.iter().map(|mirror| &mirror.at));
        all.any(|listed| listed.url.origin() == url.origin())
    }
}

fn base_url(scheme: &str, registry: &str) -> Result<Url> {
    let host = if registry == DOCKER_HUB { DOCKER_HUB_HOST } else { registry };
    Url::parse(&format!("{scheme}://{host}")).map_err(|_| Error::Invalid(format!("{registry:?} is not a host")))
}

fn literal(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

/// The account's network rules. It judges a name, an address and a port, and gives the reason for a
/// refusal. With no address, it judges whether the name may be looked up.
pub type Ceiling = Arc<dyn Fn(Option<&str>, Option<IpAddr>, u16) -> Result<(), String> + Send + Sync>;

/// What an account's sandboxes could reach, and so what the server may reach for it.
#[derive(Clone)]
pub struct Outbound {
    pub is_public: fn(IpAddr) -> bool,
    pub ceiling: Ceiling,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Pull,
    Download,
}

pub(super) struct Access {
    registries: Registries,
    outbound: Outbound,
    purpose: Purpose,
    open: Client,
    /// With the port that it is for, since a resolver is not told the port. Nearly every pull uses just one.
    guarded: Mutex<Option<(u16, Client)>>,
}

impl Access {
    pub async fn new(registries: Registries, outbound: Outbound, purpose: Purpose) -> Result<Self> {
        let open = files::blocking(|| build(Client::builder())).await?;
        Ok(Self { registries, outbound, purpose, open, guarded: Mutex::default() })
    }

    /// Follows redirects. `authorization` goes only to the first host.
    pub async fn get(&self, first: &Url, headers: &HeaderMap, authorization: Option<&HeaderValue>) -> Result<Response> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client_for(&url).await?.get(url.clone()).headers(headers.clone());
            if let Some(authorization) = authorization.filter(|_| url.origin() == first.origin()) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().await.map_err(|error| self.purpose.transport(error))?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(Error::Invalid(format!("{} redirects more than {MAX_REDIRECTS} times", self.purpose.peer())))
    }

    async fn client_for(&self, url: &Url) -> Result<Client> {
        let (outbound, purpose) = (self.outbound.clone(), self.purpose);
        if admit(&self.registries, outbound.is_public, purpose, url)? == Admitted::Listed {
            return Ok(self.open.clone());
        }
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(HTTPS_PORT));
        // Before the look-up, which would itself carry the name out.
        (outbound.ceiling)(url.domain(), literal(url), port)
            .map_err(|reason| purpose.above_ceiling(host, port, &reason))?;
        let mut guarded = self.guarded.lock().await;
        if let Some((_, client)) = guarded.as_ref().filter(|(known, _)| *known == port) {
            return Ok(client.clone());
        }
        let resolver = Guard { outbound, purpose, port };
        // A proxy would resolve names itself, past the check.
        let client = files::blocking(move || build(Client::builder().no_proxy().dns_resolver(resolver))).await?;
        *guarded = Some((port, client.clone()));
        Ok(client)
    }
}

/// It blocks, to read the host's trust store.
fn build(builder: ClientBuilder) -> Result<Client> {
    builder
        .user_agent(concat!("sandlot/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_DEADLINE)
        .read_timeout(MAX_SILENCE)
        .build()
        .map_err(|cause| Error::Unavailable(format!("cannot make an HTTPS client: {cause}")))
}

#[derive(Debug, PartialEq)]
enum Admitted {
    Listed,
    IfPublic,
}

fn admit(registries: &Registries, is_public: fn(IpAddr) -> bool, purpose: Purpose, url: &Url) -> Result<Admitted> {
    let origin = url.origin().ascii_serialization();
    match literal(url) {
        _ if registries.lists(url) => Ok(Admitted::Listed),
        Some(address) if !is_public(address) => Err(purpose.refusal(&origin, "is not a public address")),
        _ if url.scheme() == "https" || (url.scheme() == "http" && purpose == Purpose::Download) => {
            Ok(Admitted::IfPublic)
        }
        _ => Err(purpose.refusal(&origin, "is not HTTPS")),
    }
}

impl Purpose {
    fn peer(self) -> &'static str {
        match self {
            Self::Pull => "the registry",
            Self::Download => "the host",
        }
    }

    fn refusal(self, host: &str, reason: &str) -> Error {
        Error::Denied(match self {
            Self::Pull => format!("{host} {reason}; the operator can permit it with --allow-registry"),
            Self::Download => format!("{host} {reason}; if sandboxes can reach it, download with RUN"),
        })
    }

    fn above_ceiling(self, host: &str, port: u16, reason: &str) -> Error {
        let work = if self == Self::Pull { "pull" } else { "download" };
        Error::Denied(format!("the {work} needs {host}:{port}, and {reason}; see `sandlot network ceiling`"))
    }

    fn unresolved(self, name: &str) -> Error {
        match self {
            Self::Pull => Error::NotFound(format!("not found here, and {name} does not resolve")),
            Self::Download => Error::Invalid(format!("{name} does not resolve")),
        }
    }

    /// Leaves out the URL, which after a redirect is often a credential.
    pub fn transport(self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let innermost = std::iter::successors(error.source(), |&cause| cause.source()).last();
        match innermost.and_then(|cause| cause.downcast_ref()) {
            Some(Error::Denied(text)) => Error::Denied(text.clone()),
            Some(Error::NotFound(text)) => Error::NotFound(text.clone()),
            Some(Error::Invalid(text)) => Error::Invalid(text.clone()),
            _ => Error::Unavailable(format!("cannot reach {} ({})", self.peer(), innermost.unwrap_or(&error))),
        }
    }
}

/// Resolves a name to those of its addresses that may be dialled on `port`.
#[derive(Clone)]
struct Guard {
    outbound: Outbound,
    purpose: Purpose,
    port: u16,
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let Self { outbound: Outbound { is_public, ceiling }, purpose, port } = self.clone();
        Box::pin(async move {
            let name = name.as_str();
            let found = tokio::net::lookup_host((name, 0)).await.map_err(|_| purpose.unresolved(name))?;
            let public: Vec<SocketAddr> = found.filter(|address| is_public(address.ip())).collect();
            let (mut allowed, mut refusal) = (Vec::new(), purpose.refusal(name, "is not a public address"));
            for address in public {
                match ceiling(Some(name), Some(address.ip()), port) {
                    Ok(()) => allowed.push(address),
                    Err(reason) => refusal = purpose.above_ceiling(name, port, &reason),
                }
            }
            if allowed.is_empty() { Err(refusal.into()) } else { Ok(Box::new(allowed.into_iter()) as Addrs) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn registries() -> Registries {
        Registries {
            listed: vec!["127.0.0.1:5000".parse().unwrap(), "registry.internal".parse().unwrap()],
            mirrors: vec!["docker.io=http://mirror.internal:81/".parse().unwrap()],
            listed_only: false,
        }
    }

    #[test]
    fn a_listing_covers_one_scheme_host_and_port() {
        let admitted = |url: &str| admit(&registries(), |_| false, Purpose::Pull, &url.parse().unwrap()).ok();
        assert_eq!(admitted("http://127.0.0.1:5000/v2/"), Some(Admitted::Listed));
        assert_eq!(admitted("https://registry.internal/token"), Some(Admitted::Listed));
        assert_eq!(admitted("https://registry.internal:444/"), Some(Admitted::IfPublic));
        for refused in ["http://registry.internal/", "https://127.0.0.1:5001/", "https://0x7f.1/", "file:///etc"] {
            assert_eq!(admitted(refused), None, "{refused}");
        }
    }

    #[test]
    fn a_mirror_serves_only_pulls_without_credentials() {
        assert_eq!(registries().endpoint(DOCKER_HUB, false).unwrap().as_str(), "http://mirror.internal:81/");
        assert_eq!(registries().endpoint(DOCKER_HUB, true).unwrap().host_str(), Some(DOCKER_HUB_HOST));
    }
}
