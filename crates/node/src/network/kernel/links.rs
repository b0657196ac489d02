//! The link between a guest and its gateway. Each function acts on the current namespace.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;

use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::RouteNetlinkMessage::{GetRoute, NewAddress, NewLink, NewNeighbour, NewRoute, SetLink};
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage};
use rtnetlink::{AddressMessageBuilder, LinkUnspec, LinkVeth, RouteMessageBuilder};
use sandlot_protocol::link::{GATEWAY_ADDRESS, GATEWAY_MAC, GUEST_ADDRESS, GUEST_MAC, MTU, PREFIX_LENGTH};

use super::Namespace;
use super::netlink::Netlink;

pub const TAP_NAME: &str = "tap0";
const GATEWAY_VETH_NAME: &str = "veth0";
const GUEST_VETH_NAME: &str = "eth0";

const LOOPBACK_INDEX: u32 = 1;
/// Chosen here to save asking, and above those of the tunnel devices that some hosts put in every namespace.
const GATEWAY_INDEX: u32 = 100;
const GUEST_INDEX: u32 = 101;

const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

/// Sets up a new namespace, before it has a link.
pub fn prepare() -> io::Result<()> {
    // The loopback device keeps its IPv6 address. Without the limit, every refusal is reported to
    // the guest. Neither setting guards anything, so a host may lack them or keep them read-only.
    for (setting, value) in [("ipv6/conf/default/disable_ipv6", "1"), ("ipv4/icmp_ratelimit", "0")] {
        if let Err(error) = fs::write(format!("/proc/sys/net/{setting}"), value) {
            tracing::debug!(setting, %error, "a network setting keeps its default");
        }
    }
    Netlink::routing()?.change(SetLink(LinkUnspec::new_with_index(LOOPBACK_INDEX).up().build()), 0)
}

pub fn add_veth(guest: &Namespace) -> io::Result<()> {
    let peer = LinkUnspec::new_with_name(GUEST_VETH_NAME).index(GUEST_INDEX).setns_by_fd(guest.as_raw_fd()).build();
    let pair = LinkVeth::new(GATEWAY_VETH_NAME, GUEST_VETH_NAME).index(GATEWAY_INDEX);
    Netlink::routing()?.change(NewLink(pair.set_info_data(InfoData::Veth(InfoVeth::Peer(peer))).build()), NEW)
}

/// Makes a tap device that stays when it is closed, for a VMM that runs as `uid`.
pub fn add_tap(uid: u32) -> io::Result<()> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    let tun = device.as_raw_fd();
    let succeeded = |result: libc::c_int| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
    // SAFETY: `ifreq` is plain data, for which zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name.iter_mut().zip(TAP_NAME.bytes()) {
        *place = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as libc::c_short;
    let index = GATEWAY_INDEX;
    // SAFETY: the descriptor is open, and each request gets the number or the live pointer that it is defined with.
    unsafe {
        succeeded(libc::ioctl(tun, libc::TUNSETIFINDEX, &raw const index))?;
        succeeded(libc::ioctl(tun, libc::TUNSETIFF, &raw mut request))?;
        succeeded(libc::ioctl(tun, libc::TUNSETOWNER, libc::c_ulong::from(uid)))?;
        succeeded(libc::ioctl(tun, libc::TUNSETPERSIST, 1 as libc::c_ulong))
    }
}

struct End {
    index: u32,
    address: Ipv4Addr,
    mac: [u8; 6],
}

const GATEWAY: End = End { index: GATEWAY_INDEX, address: GATEWAY_ADDRESS, mac: GATEWAY_MAC };
const GUEST: End = End { index: GUEST_INDEX, address: GUEST_ADDRESS, mac: GUEST_MAC };

pub fn configure_gateway() -> io::Result<()> {
    configure(&Netlink::routing()?, &GATEWAY, &GUEST)
}

pub fn configure_guest() -> io::Result<()> {
    let netlink = Netlink::routing()?;
    configure(&netlink, &GUEST, &GATEWAY)?;
    let route = RouteMessageBuilder::<Ipv4Addr>::new().gateway(GATEWAY.address).output_interface(GUEST.index);
    netlink.change(NewRoute(route.build()), NEW)
}

fn configure(netlink: &Netlink, end: &End, peer: &End) -> io::Result<()> {
    let link = LinkUnspec::new_with_index(end.index).address(end.mac.to_vec()).mtu(MTU).up();
    netlink.change(SetLink(link.build()), 0)?;
    let address = AddressMessageBuilder::<Ipv4Addr>::new().index(end.index).address(end.address, PREFIX_LENGTH);
    netlink.change(NewAddress(address.build()), NEW)?;

    // An ARP request that a starting guest missed would hold up the first connection for a second.
    let mut neighbour = NeighbourMessage::default();
    neighbour.header.family = AddressFamily::Inet;
    neighbour.header.ifindex = end.index;
    neighbour.header.state = NeighbourState::Permanent;
    neighbour.attributes.push(NeighbourAttribute::Destination(NeighbourAddress::Inet(peer.address)));
    neighbour.attributes.push(NeighbourAttribute::LinkLayerAddress(peer.mac.to_vec()));
    netlink.change(NewNeighbour(neighbour), NEW)
}

/// Whether the kernel would deliver to itself what is sent to `address`. Sends no packet.
pub fn is_local(address: IpAddr) -> io::Result<bool> {
    const ROUTE_TYPE_OFFSET: usize = 7;
    let mut question = RouteMessage::default();
    let (family, bits, destination) = match address {
        IpAddr::V4(address) => (AddressFamily::Inet, 32, RouteAddress::Inet(address)),
        IpAddr::V6(address) => (AddressFamily::Inet6, 128, RouteAddress::Inet6(address)),
    };
    question.header.address_family = family;
    question.header.destination_prefix_length = bits;
    question.attributes.push(RouteAttribute::Destination(destination));
    match Netlink::routing()?.ask(&GetRoute(question), 0) {
        Ok(route) => Ok(route.get(ROUTE_TYPE_OFFSET) == Some(&libc::RTN_LOCAL)),
        // No route, or an unreachable, blackhole or prohibit route, or no IPv6 at all.
        Err(error) => match error.raw_os_error() {
            Some(libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EINVAL | libc::EACCES | libc::EOPNOTSUPP) => Ok(false),
            _ => Err(error),
        },
    }
}
