//! Which addresses are the public internet, and what the operator may open of the rest.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;

use super::kernel;
use super::policy::Refusal;
use super::rule::{Rule, Target, innermost};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressClass {
    Public,
    /// Not routed on the internet. The operator can open it.
    Private,
    /// One of this machine's own. The operator can open it, port by port.
    Host,
    /// Loopback, link-local, multicast and cloud metadata. Nothing opens it.
    Forbidden,
}

static FORBIDDEN: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(&[
        "0.0.0.0/8",
        "127.0.0.0/8",
        "169.254.0.0/16",
        "224.0.0.0/4",
        "255.255.255.255/32",
        "::/96",
        "fe80::/10",
        "ff00::/8",
        // Metadata services outside link-local: Alibaba, Azure, Oracle, then AWS and Google.
        "100.100.100.200/32",
        "168.63.129.16/32",
        "192.0.0.192/32",
        "fd00:ec2::/32",
        "fd20:ce::254/128",
    ])
});

static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(&[
        "10.0.0.0/8",
        "100.64.0.0/10",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "240.0.0.0/4",
        // All but global unicast, then its special ranges.
        "::/3",
        "4000::/2",
        "8000::/1",
        "2001::/23",
        "2001:db8::/32",
        "3fff::/20",
    ])
});

fn networks(ranges: &[&str]) -> Vec<IpNet> {
    ranges.iter().map(|range| range.parse().expect("the tables above hold CIDRs")).collect()
}

/// Sends no packet. An address that cannot be checked counts as forbidden.
pub fn classify(address: IpAddr) -> AddressClass {
    let class = class_by_range(address);
    if class == AddressClass::Forbidden {
        return class;
    }
    match kernel::is_local(address).and_then(|local| Ok(local || kernel::is_local(innermost(address))?)) {
        Ok(true) => AddressClass::Host,
        Ok(false) => class,
        Err(error) => {
            tracing::warn!(%address, %error, "cannot tell whether an address is this host's");
            AddressClass::Forbidden
        }
    }
}

fn class_by_range(address: IpAddr) -> AddressClass {
    let address = innermost(address);
    let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
    if is_in(&FORBIDDEN) {
        AddressClass::Forbidden
    } else if is_in(&PRIVATE) {
        AddressClass::Private
    } else {
        AddressClass::Public
    }
}

/// On what terms an address may be dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Open,
    /// Only the name was opened, and other sites may share its address: the guest must ask for that name.
    ForItsName,
}

/// Applies the operator's rules, which no sandbox's policy can widen.
pub(super) fn admit(class: AddressClass, opened: &[Rule], target: Target<'_>) -> Result<Access, Refusal> {
    let matching = opened.iter().filter(|rule| rule.matches(target));
    let (rules, refusal): (Vec<_>, _) = match class {
        AddressClass::Public => return Ok(Access::Open),
        AddressClass::Forbidden => return Err(Refusal::ForbiddenAddress),
        AddressClass::Private => (matching.collect(), Refusal::PrivateAddress),
        AddressClass::Host => (matching.filter(|rule| rule.is_one_service()).collect(), Refusal::HostAddress),
    };
    if rules.is_empty() {
        Err(refusal)
    } else if rules.iter().all(|rule| rule.is_by_name()) {
        Ok(Access::ForItsName)
    } else {
        Ok(Access::Open)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::rule::Name;

    fn assert_class(expected: AddressClass, addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(class_by_range(address.parse().unwrap()), expected, "{address}");
        }
    }

    fn admitted(class: AddressClass, opened: &str, port: u16) -> Result<Access, Refusal> {
        let name: Name = "mirror.test".parse().unwrap();
        let target = Target { name: Some(&name), address: "10.1.2.3".parse().ok(), port };
        admit(class, &[opened.parse().unwrap()], target)
    }

    #[test]
    fn ranges_end_where_the_registries_say() {
        assert_class(
            AddressClass::Public,
            "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0 2600::1",
        );
        assert_class(
            AddressClass::Private,
            "10.0.0.0 100.64.0.1 172.31.255.255 192.168.127.2 198.19.0.1 203.0.113.9 250.0.0.1 fd12::1 fec0::1 2001::1",
        );
        assert_class(
            AddressClass::Forbidden,
            "0.0.0.0 127.8.8.8 169.254.169.254 168.63.129.16 100.100.100.200 224.0.0.1 :: ::1 fe80::1 fd00:ec2::254",
        );
    }

    #[test]
    fn an_ipv4_address_inside_an_ipv6_one_keeps_its_class() {
        assert_class(AddressClass::Forbidden, "::ffff:127.0.0.1 64:ff9b::169.254.169.254 2002:7f00:1::");
        assert_class(AddressClass::Private, "::ffff:10.0.0.1 64:ff9b::192.168.0.1 2002:a00:1::1");
        assert_class(AddressClass::Public, "::ffff:11.0.0.1 64:ff9b::11.0.0.1");
    }

    #[test]
    fn no_rule_opens_a_forbidden_address() {
        for rule in ["*", "10.1.2.3:80", "mirror.test:80"] {
            assert_eq!(admitted(AddressClass::Forbidden, rule, 80), Err(Refusal::ForbiddenAddress));
        }
    }

    #[test]
    fn a_private_address_opens_on_the_terms_of_its_rule() {
        assert_eq!(admitted(AddressClass::Private, "10.0.0.0/8", 22), Ok(Access::Open));
        assert_eq!(admitted(AddressClass::Private, "mirror.test:443", 443), Ok(Access::ForItsName));
        assert_eq!(admitted(AddressClass::Private, "mirror.test:443", 22), Err(Refusal::PrivateAddress));
    }

    #[test]
    fn opening_a_range_does_not_open_the_host_in_it() {
        for rule in ["*", "10.0.0.0/8", "10.0.0.0/8:80", "10.1.2.3", "*.test:80"] {
            assert_eq!(admitted(AddressClass::Host, rule, 80), Err(Refusal::HostAddress), "{rule}");
        }
        assert_eq!(admitted(AddressClass::Host, "10.1.2.3:80", 80), Ok(Access::Open));
    }
}
