//! Host names, and the rules that match connections: `HOST` or `HOST:PORTS`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
const MAX_PORT_RANGES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("it is empty")]
    Empty,
    #[error("it is a URL; give the host alone, such as example.com or example.com:443")]
    Url,
    #[error("a wildcard stands alone or comes first, as in *.example.com")]
    Wildcard,
    #[error("it is not a host name, an IP address or a CIDR")]
    Host,
    #[error("a CIDR is an address and a prefix length, such as 192.0.2.0/24")]
    Cidr,
    #[error("ports are up to {MAX_PORT_RANGES} numbers or ranges from 1 to 65535, such as 443 or 80,8000-8100")]
    Ports,
}

/// A host name in lower-case ASCII, without its final dot. It can never be read as an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn is_below(&self, parent: &Self) -> bool {
        self.0.strip_suffix(&parent.0).is_some_and(|rest| rest.ends_with('.'))
    }
}

impl FromStr for Name {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_')
        };
        // Resolvers and proxies take `2130706433` and `0x7f.1` for addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        if name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && !is_number {
            Ok(Self(name))
        } else {
            Err(RuleError::Host)
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Where a connection goes. It has no address if only the host's proxy can resolve its name.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target<'a> {
    pub name: Option<&'a Name>,
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// Written as `example.com`, `*.example.com:443`, `192.0.2.0/24:80,8000-8100`, `[2001:db8::1]:22` or `*:25`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    hosts: Hosts,
    /// Empty for every port.
    ports: Vec<RangeInclusive<u16>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    All,
    Named(Name),
    /// At any depth, and not the name itself.
    Below(Name),
    Network(IpNet),
}

impl Rule {
    pub fn is_by_name(&self) -> bool {
        matches!(self.hosts, Hosts::Named(_) | Hosts::Below(_))
    }

    /// Whether it is a wildcard over a whole top-level domain, such as `*.com`.
    pub fn spans_a_top_level_domain(&self) -> bool {
        matches!(&self.hosts, Hosts::Below(parent) if !parent.0.contains('.'))
    }

    pub(super) fn has_ports(&self) -> bool {
        !self.ports.is_empty()
    }

    /// Whether it spells out one host and its ports.
    pub(super) fn is_one_service(&self) -> bool {
        self.has_ports()
            && match &self.hosts {
                Hosts::Named(_) => true,
                Hosts::Network(network) => network.prefix_len() == network.max_prefix_len(),
                Hosts::All | Hosts::Below(_) => false,
            }
    }

    pub(super) fn matches(&self, target: Target<'_>) -> bool {
        self.matches_host(target.name, target.address)
            && (self.ports.is_empty() || self.ports.iter().any(|range| range.contains(&target.port)))
    }

    pub(super) fn matches_host(&self, name: Option<&Name>, address: Option<IpAddr>) -> bool {
        match &self.hosts {
            Hosts::All => true,
            Hosts::Named(own) => name == Some(own),
            Hosts::Below(parent) => name.is_some_and(|name| name.is_below(parent)),
            Hosts::Network(network) => {
                address.is_some_and(|address| network.contains(&address) || network.contains(&innermost(address)))
            }
        }
    }
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let text = text.trim();
        if text.is_empty() {
            return Err(RuleError::Empty);
        }
        if text.contains("://") {
            return Err(RuleError::Url);
        }
        let (hosts, ports) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((hosts, "")) => (hosts, None),
            Some((hosts, rest)) => (hosts, Some(rest.strip_prefix(':').ok_or(RuleError::Ports)?)),
            None => match text.split_once(':') {
                Some((hosts, ports)) if !ports.contains(':') => (hosts, Some(ports)),
                _ => (text, None),
            },
        };
        Ok(Self { hosts: parse_hosts(hosts)?, ports: ports.map(parse_ports).transpose()?.unwrap_or_default() })
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to; any other address as it is.
pub(super) fn innermost(address: IpAddr) -> IpAddr {
    let IpAddr::V6(outer) = address else { return address };
    let inner = match Ipv6Addr::segments(&outer) {
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            u32::from(high) << 16 | u32::from(low)
        }
        _ => return address,
    };
    Ipv4Addr::from_bits(inner).into()
}

fn parse_hosts(text: &str) -> Result<Hosts, RuleError> {
    if text == "*" {
        return Ok(Hosts::All);
    }
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(Hosts::Network(address.to_canonical().into()));
    }
    if let Some((before, _)) = text.split_once('/') {
        let error = if before.parse::<Name>().is_ok() { RuleError::Url } else { RuleError::Cidr };
        return text.parse::<IpNet>().map(|network| Hosts::Network(network.trunc())).map_err(|_| error);
    }
    match text.strip_prefix("*.") {
        Some(parent) => parse_name(parent).map(Hosts::Below),
        None => parse_name(text).map(Hosts::Named),
    }
}

fn parse_name(text: &str) -> Result<Name, RuleError> {
    if text.contains('*') {
        Err(RuleError::Wildcard)
    } else if text.is_ascii() {
        text.parse()
    } else {
        url::Host::parse(text).map_err(|_| RuleError::Host)?.to_string().parse()
    }
}

fn parse_ports(text: &str) -> Result<Vec<RangeInclusive<u16>>, RuleError> {
    let port = |text: &str| text.trim().parse::<u16>().ok().filter(|port| *port != 0);
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(port(first)?..=port(last)?).filter(|range| !range.is_empty())
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    ranges.filter(|ranges| ranges.len() <= MAX_PORT_RANGES).ok_or(RuleError::Ports)
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = match &self.hosts {
            Hosts::All => "*".to_owned(),
            Hosts::Named(name) => name.to_string(),
            Hosts::Below(parent) => format!("*.{parent}"),
            Hosts::Network(network) if network.prefix_len() == network.max_prefix_len() => network.addr().to_string(),
            Hosts::Network(network) => network.to_string(),
        };
        if hosts.contains(':') && self.has_ports() {
            write!(formatter, "[{hosts}]")?;
        } else {
            formatter.write_str(&hosts)?;
        }
        for (index, range) in self.ports.iter().enumerate() {
            write!(formatter, "{}{}", if index == 0 { ':' } else { ',' }, range.start())?;
            if range.end() != range.start() {
                write!(formatter, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Rule {
    type Error = RuleError;

    fn try_from(text: String) -> Result<Self, RuleError> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(rule: &str, host: &str, port: u16) -> bool {
        let name = host.parse().ok();
        rule.parse::<Rule>().unwrap().matches(Target { name: name.as_ref(), address: host.parse().ok(), port })
    }

    #[test]
    fn rules_as_people_type_them_have_one_written_form() {
        for (typed, written) in [
            (" Example.COM. ", "example.com"),
            ("*.example.com:443, 8000-8100", "*.example.com:443,8000-8100"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("192.0.2.7/24:22", "192.0.2.0/24:22"),
            ("192.0.2.7/32", "192.0.2.7"),
            ("2001:DB8::/32", "2001:db8::/32"),
            ("[2001:db8::1]:443", "[2001:db8::1]:443"),
            ("*:25", "*:25"),
        ] {
            assert_eq!(typed.parse::<Rule>().unwrap().to_string(), written);
        }
    }

    #[test]
    fn a_malformed_rule_says_what_is_wrong() {
        for (typed, error) in [
            (" ", RuleError::Empty),
            ("https://example.com", RuleError::Url),
            ("example.com/path", RuleError::Url),
            ("*example.com", RuleError::Wildcard),
            ("a.*.example.com", RuleError::Wildcard),
            ("a b.example", RuleError::Host),
            ("a..example", RuleError::Host),
            ("192.0.2.256", RuleError::Host),
            ("0x7f000001", RuleError::Host),
            ("192.0.2.0/33", RuleError::Cidr),
            ("example.com:", RuleError::Ports),
            ("example.com:0", RuleError::Ports),
            ("example.com:90-80", RuleError::Ports),
            ("example.com:65536", RuleError::Ports),
        ] {
            assert_eq!(typed.parse::<Rule>(), Err(error), "{typed}");
        }
    }

    #[test]
    fn a_wildcard_matches_whole_labels_below_its_name() {
        assert!(matches("*.example.com", "a.example.com", 1) && matches("*.example.com", "a.b.example.com", 1));
        for other in ["example.com", "badexample.com", "a.example.com.evil.test"] {
            assert!(!matches("*.example.com", other, 1), "{other}");
        }
        assert!(!matches("example.com", "a.example.com", 1));
    }

    #[test]
    fn a_network_matches_its_addresses_in_either_family_on_its_ports() {
        assert!(matches("192.0.2.0/24:80-81", "192.0.2.9", 81) && matches("192.0.2.0/24", "64:ff9b::192.0.2.9", 1));
        assert!(!matches("192.0.2.0/24:80-81", "192.0.2.9", 82) && !matches("192.0.2.0/24", "192.0.3.9", 80));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_parses_reads_back_the_same(text in r"\[?(\*\.)?[a-fX0-9.:/]{1,9}\]?(:[0-9,-]{1,6})?") {
            if let Ok(rule) = text.parse::<Rule>() {
                prop_assert_eq!(rule.to_string().parse(), Ok(rule));
            }
        }
    }

    #[test]
    fn fuzz_a_rule_is_refused_or_reads_back_the_same() {
        let rules = ["*.example.test:443,8000-8100", "10.1.0.0/16:22", "[2001:db8::1]:443", "a.test", "192.0.2.1"];
        sandlot_fuzz::fuzz(&rules, |bytes| {
            let rule = String::from_utf8_lossy(bytes).parse::<Rule>();
            rule.inspect(|rule| assert_eq!(rule.to_string().parse().as_ref(), Ok(rule))).is_ok()
        });
    }
}
