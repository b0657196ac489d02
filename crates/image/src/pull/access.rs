//! Where a pull may connect.
//!
//! A reference comes from an account, and a registry can send the pull elsewhere: to its token
//! service, or by a redirect. So every single request is checked. It goes over HTTPS to a public
//! address, unless the operator listed its host and port. Names are checked as they are resolved,
//! so the address that passed is the one dialled.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, ClientBuilder};
use url::{Host, Url};

use crate::reference::{DOCKER_HUB, registry_name};
use crate::{Error, Result};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const MAX_SILENCE: Duration = Duration::from_secs(60);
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

pub(super) struct Access {
    registries: Registries,
    is_public: fn(IpAddr) -> bool,
    open: Client,
    guarded: Client,
}

impl Access {
    pub fn new(registries: Registries, is_public: fn(IpAddr) -> bool) -> Result<Self> {
        let build = |builder: ClientBuilder| {
            builder
                .user_agent(concat!("sandlot/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_DEADLINE)
                .read_timeout(MAX_SILENCE)
                .build()
                .map_err(|cause| Error::Unavailable(format!("cannot make an HTTPS client: {cause}")))
        };
        // A proxy would resolve names itself, past the check.
        let guarded = build(Client::builder().no_proxy().dns_resolver(PublicOnly(is_public)))?;
        Ok(Self { registries, is_public, open: build(Client::builder())?, guarded })
    }

    pub fn client_for(&self, url: &Url) -> Result<&Client> {
        Ok(if admit(&self.registries, self.is_public, url)? == Admitted::Listed { &self.open } else { &self.guarded })
    }
}

#[derive(Debug, PartialEq)]
enum Admitted {
    Listed,
    IfPublic,
}

fn admit(registries: &Registries, is_public: fn(IpAddr) -> bool, url: &Url) -> Result<Admitted> {
    let origin = url.origin().ascii_serialization();
    match literal(url) {
        _ if registries.lists(url) => Ok(Admitted::Listed),
        Some(address) if !is_public(address) => Err(unlisted(&origin, "is not a public address")),
        _ if url.scheme() != "https" => Err(unlisted(&origin, "is not HTTPS")),
        _ => Ok(Admitted::IfPublic),
    }
}

fn unlisted(host: &str, fault: &str) -> Error {
    Error::Denied(format!("{host} {fault}; the operator can permit it with --allow-registry"))
}

struct PublicOnly(fn(IpAddr) -> bool);

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        let is_public = self.0;
        Box::pin(async move {
            let name = name.as_str();
            let found = tokio::net::lookup_host((name, 0)).await;
            let found = found.map_err(|_| Error::NotFound(format!("not found here, and {name} does not resolve")))?;
            let public: Vec<SocketAddr> = found.filter(|address| is_public(address.ip())).collect();
            if public.is_empty() {
                return Err(unlisted(name, "is not a public address").into());
            }
            Ok(Box::new(public.into_iter()) as Addrs)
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
        let admitted = |url: &str| admit(&registries(), |_| false, &url.parse().unwrap()).ok();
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
