//! What all the sandboxes of a host share on their way out.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use super::address::{self, Access, AddressClass, classify};
use super::authority::{self, Authority};
use super::mirrors;
use super::policy::Refusal;
use super::resolver::Resolver;
use super::rule::{Name, Rule, Target};
use super::upstream::Upstream;
use crate::Result;
use crate::host::blocking;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Private names and addresses that sandboxes may reach, if their own policy agrees.
    pub allow_private: Vec<Rule>,
    /// Whether to find the host's package mirrors and open them too.
    pub mirrors: bool,
    /// Resolves the sandboxes' names in place of the host's resolver.
    pub dns_server: Option<SocketAddr>,
    /// Open at once, per sandbox.
    pub max_connections: u32,
    /// Per sandbox and direction; 0 for no limit.
    pub bandwidth_mbit: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { allow_private: Vec::new(), mirrors: true, dns_server: None, max_connections: 512, bandwidth_mbit: 1000 }
    }
}

pub struct Gateway {
    pub(super) settings: Settings,
    pub(super) authority: Authority,
    pub(super) resolver: Resolver,
    pub(super) upstream: Upstream,
    mirrors: Vec<Rule>,
    /// The mirrors and the operator's own rules.
    opened: Vec<Rule>,
}

impl Gateway {
    pub async fn open(settings: Settings, data_dir: &Path, cache_dir: &Path) -> Result<Arc<Self>> {
        let data_dir = data_dir.to_owned();
        let authority = blocking(move || Authority::open(&data_dir)).await?;
        let resolver = Resolver::new(settings.dns_server);
        let upstream = Upstream::from_environment(authority.client.clone());
        let mirrors = if settings.mirrors { mirrors::find(cache_dir, &resolver, &upstream).await? } else { Vec::new() };
        let opened = [&mirrors[..], &settings.allow_private].concat();
        Ok(Arc::new(Self { settings, authority, resolver, upstream, mirrors, opened }))
    }

    /// A new certificate authority's key and certificate, as PEM.
    pub fn new_authority() -> Result<String> {
        authority::create()
    }

    /// Makes `pem` the authority of the gateway that next opens this directory.
    pub fn install_authority(data_dir: &Path, pem: &str) -> Result<()> {
        authority::install(data_dir, pem)
    }

    /// The host's certificate authorities and the gateway's own, as PEM.
    pub fn trust_bundle(&self) -> String {
        self.authority.bundle.clone()
    }

    /// The host's package mirrors that have private addresses.
    pub fn mirrors(&self) -> &[Rule] {
        &self.mirrors
    }

    pub(super) fn admit(&self, target: Target<'_>) -> Result<Access, Refusal> {
        target.address.map_or(Ok(Access::Open), |address| address::admit(classify(address), &self.opened, target))
    }

    /// Whether [`Self::admit`] could agree on some port. If not, the guest is not told that the name exists.
    pub(super) fn admit_look_up(&self, name: &Name, address: IpAddr) -> Result<AddressClass, Refusal> {
        match classify(address) {
            AddressClass::Forbidden => Err(Refusal::ForbiddenAddress),
            AddressClass::Public => Ok(AddressClass::Public),
            class if self.opened.iter().any(|rule| rule.matches_host(Some(name), Some(address))) => Ok(class),
            AddressClass::Private => Err(Refusal::PrivateAddress),
            AddressClass::Host => Err(Refusal::HostAddress),
        }
    }
}
