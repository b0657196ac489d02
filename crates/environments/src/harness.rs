//! Where a harness is, and at which address of this host it can reach a sandbox's ports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// Above the ports that Linux gives to outgoing connections.
pub const DEFAULT_PORTS: &str = "61000-61999";
const LOWEST_PORT: u16 = 1024;

/// `FIRST-LAST`, or `none`.
#[derive(Clone)]
pub struct PortRange(pub Option<RangeInclusive<u16>>);

impl FromStr for PortRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ends = text.split_once('-').and_then(|(first, last)| Some((first.parse().ok()?, last.parse().ok()?)));
        match ends {
            Some((first, last)) if LOWEST_PORT <= first && first <= last => Ok(Self(Some(first..=last))),
            _ if text == "none" => Ok(Self(None)),
            _ => Err(format!("expected ports from {LOWEST_PORT} up, such as {DEFAULT_PORTS}, or none")),
        }
    }
}

/// An address or a CIDR.
#[derive(Clone)]
pub struct TrustedProxy(IpNet);

impl FromStr for TrustedProxy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| "expected an address or a CIDR, such as 127.0.0.1 or 10.0.0.0/24")
    }
}

/// What the operator chooses about forwarded ports.
#[derive(Clone)]
pub struct PortSettings {
    /// The address of `--listen`.
    pub listen: IpAddr,
    /// For harnesses that are not on loopback. Guests must be refused these ports on every address.
    pub range: Option<RangeInclusive<u16>>,
    pub trusted_proxies: Vec<TrustedProxy>,
}

/// How a request came to this server.
pub struct RequestSource {
    /// The two ends of its connection.
    pub peer: IpAddr,
    pub local: IpAddr,
    /// The name or address in `Host`.
    pub host: Option<String>,
    /// The entries of `X-Forwarded-For`, if any header says that a proxy sent the request.
    pub forwarded_for: Option<Vec<String>>,
}

/// Sandboxes store it, so it must stay readable.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Harness {
    /// The one address that may connect.
    pub client: IpAddr,
    /// Where the ports listen.
    pub bind: IpAddr,
    /// What the harness dials.
    pub host: String,
}

impl Harness {
    fn at(bind: IpAddr, client: IpAddr) -> Option<Self> {
        let is_same_kind = bind.is_loopback() == client.is_loopback() && bind.is_ipv4() == client.is_ipv4();
        (is_same_kind && !bind.is_unspecified()).then(|| Self { client, bind, host: bind.to_string() })
    }
}

impl PortSettings {
    /// `None` if the harness's address is not known, or no address of this host would work for it.
    pub(super) fn harness(&self, source: RequestSource, is_cluster: bool) -> Option<Harness> {
        let client = self.client(&source)?;
        if is_cluster {
            return self.on_this_node(client);
        }
        let RequestSource { peer, local, host, .. } = source;
        if client.is_loopback() {
            let bind = if client.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
            return Harness::at(bind, client).filter(|_| peer.is_loopback());
        }
        self.range.as_ref()?;
        // Behind a cloud's NAT, only the name that the harness used leads here.
        let host = host.filter(|host| host != "localhost" && !host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
        if client == peer {
            Harness::at(local, client).map(|direct| Harness { host: host.unwrap_or(direct.host), ..direct })
        } else if peer.is_loopback() || peer == local {
            // Only the proxy, which is on this host, knows which of its addresses the harness used.
            let bind = if client.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            Some(Harness { client, bind, host: host? })
        } else {
            Harness::at(local, client)
        }
    }

    /// In a cluster the harness calls a replica, but dials the node that has its sandbox.
    pub(super) fn on_this_node(&self, client: IpAddr) -> Option<Harness> {
        Harness::at(self.listen.to_canonical(), client).filter(|_| client.is_loopback() || self.range.is_some())
    }

    /// Each proxy appends its own peer, so an entry is believed only if a trusted proxy wrote it. An untrusted proxy's
    /// own address is no answer either: all its clients share it.
    fn client(&self, source: &RequestSource) -> Option<IpAddr> {
        let is_trusted = |address: IpAddr| self.trusted_proxies.iter().any(|proxy| proxy.0.contains(&address));
        let mut client = source.peer;
        if let Some(entries) = &source.forwarded_for {
            if entries.is_empty() || !is_trusted(client) {
                return None;
            }
            for entry in entries.iter().rev() {
                if is_trusted(client) {
                    client = entry.parse::<IpAddr>().ok()?.to_canonical();
                }
            }
        }
        // Such an address means nothing without its interface.
        Some(client).filter(|client| !matches!(client, IpAddr::V6(client) if client.is_unicast_link_local()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(listen: &str, ports: &str) -> PortSettings {
        let trusted_proxies = ["127.0.0.1", "10.9.0.0/24"].map(|proxy| proxy.parse().unwrap()).into();
        PortSettings { listen: listen.parse().unwrap(), range: ports.parse::<PortRange>().unwrap().0, trusted_proxies }
    }

    /// From `PEER LOCAL HOST [FORWARDED,FOR]` to `CLIENT BIND HOST`, or nothing.
    fn harness(settings: &PortSettings, source: &str, is_cluster: bool) -> String {
        let words: Vec<_> = source.split(' ').collect();
        let source = RequestSource {
            peer: words[0].parse().unwrap(),
            local: words[1].parse().unwrap(),
            host: Some(words[2].into()),
            forwarded_for: words.get(3).map(|list| list.split_terminator(',').map(Into::into).collect()),
        };
        let found = settings.harness(source, is_cluster);
        found.map(|Harness { client, bind, host }| format!("{client} {bind} {host}")).unwrap_or_default()
    }

    #[test]
    fn a_harness_is_given_the_address_that_it_can_reach_and_only_a_trusted_proxy_is_believed() {
        for (source, expected) in [
            ("127.0.0.9 127.0.0.1 a.test", "127.0.0.9 127.0.0.1 127.0.0.1"),
            ("::1 ::1 localhost", "::1 ::1 ::1"),
            ("192.0.2.7 10.0.0.1 a.test", "192.0.2.7 10.0.0.1 a.test"),
            ("192.0.2.7 10.0.0.1 localhost", "192.0.2.7 10.0.0.1 10.0.0.1"),
            ("fe80::7 fe80::1 a.test", ""),
            ("192.0.2.7 10.0.0.1 a.test 192.0.2.8", ""),
            ("127.0.0.9 127.0.0.1 a.test 192.0.2.8", ""),
            ("127.0.0.1 127.0.0.1 a.test 192.0.2.8,192.0.2.7", "192.0.2.7 0.0.0.0 a.test"),
            ("127.0.0.1 127.0.0.1 127.0.0.1 192.0.2.7", ""),
            ("10.9.0.5 10.0.0.1 a.test junk,192.0.2.7,10.9.0.6", "192.0.2.7 10.0.0.1 10.0.0.1"),
            ("10.9.0.5 10.0.0.1 a.test 192.0.2.7,junk", ""),
            ("10.9.0.5 10.0.0.1 a.test 127.0.0.1", ""),
            ("10.9.0.5 10.0.0.1 a.test ", ""),
        ] {
            assert_eq!(harness(&settings("0.0.0.0", DEFAULT_PORTS), source, false), expected, "{source}");
        }
        assert_eq!(harness(&settings("0.0.0.0", "none"), "192.0.2.7 10.0.0.1 a.test", false), "");
    }

    #[test]
    fn in_a_cluster_the_ports_are_at_the_nodes_own_address() {
        for (listen, ports, source, expected) in [
            ("10.0.0.2", DEFAULT_PORTS, "192.0.2.7 10.0.0.2 a.test", "192.0.2.7 10.0.0.2 10.0.0.2"),
            ("10.0.0.2", DEFAULT_PORTS, "10.9.0.5 10.0.0.2 a.test 192.0.2.7", "192.0.2.7 10.0.0.2 10.0.0.2"),
            // That loopback is the replica's.
            ("10.0.0.2", DEFAULT_PORTS, "127.0.0.1 10.0.0.2 a.test", ""),
            ("10.0.0.2", "none", "192.0.2.7 10.0.0.2 a.test", ""),
            ("0.0.0.0", DEFAULT_PORTS, "192.0.2.7 10.0.0.2 a.test", ""),
        ] {
            assert_eq!(harness(&settings(listen, ports), source, true), expected, "{listen} {ports} {source}");
        }
    }

    #[test]
    fn a_malformed_range_or_proxy_is_refused() {
        for range in ["", "61000", "80-2000", "3000-2000", "61000-70000", "a-b"] {
            assert!(range.parse::<PortRange>().is_err(), "{range}");
        }
        for proxy in ["", "proxy.test", "10.0.0.0/33"] {
            assert!(proxy.parse::<TrustedProxy>().is_err(), "{proxy}");
        }
    }
}
