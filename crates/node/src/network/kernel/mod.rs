//! The kernel's part of a sandbox's network: namespaces, one link and the redirect.
//!
//! All of it is made with system calls in this process, inside the new namespaces. Nothing here
//! changes the host's own links, routes or firewall.

mod links;
mod namespace;
mod netlink;
mod redirect;

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};

use sandlot_protocol::link::GATEWAY_ADDRESS;
use socket2::{Domain, Socket, Type};

pub use self::links::{TAP_NAME, is_local};
pub use self::namespace::Namespace;
use crate::{Context, Result};

pub const DNS_PORT: u16 = 53;
/// Where all the guest's TCP lands. Running sandboxes hold it in their redirect, so it cannot change.
const TCP_PORT: u16 = 15_001;
const BACKLOG: i32 = 1024;

/// How a runtime attaches to its network.
#[derive(Clone, Copy, Debug)]
pub enum Wire {
    /// A tap device in the gateway's namespace, which a VMM opens.
    Tap,
    /// `eth0` in a namespace of its own, which gVisor takes over.
    Veth,
}

pub fn gateway_namespace(dir: &Path) -> PathBuf {
    dir.join("gateway.netns")
}

pub fn runtime_namespace(dir: &Path, wire: Wire) -> PathBuf {
    match wire {
        Wire::Tap => gateway_namespace(dir),
        Wire::Veth => dir.join("guest.netns"),
    }
}

pub fn build(dir: &Path, wire: Wire, uid: u32) -> Result<()> {
    let create = |path: &Path| {
        let namespace = Namespace::create(path)?;
        namespace.within(links::prepare)?;
        io::Result::Ok(namespace)
    };
    let gateway = create(&gateway_namespace(dir)).context("making the gateway's network namespace")?;
    match wire {
        Wire::Tap => gateway.within(|| links::add_tap(uid)).context("making a tap device")?,
        Wire::Veth => {
            let guest = create(&runtime_namespace(dir, wire)).context("making the guest's network namespace")?;
            gateway.within(|| links::add_veth(&guest)).context("making a veth pair")?;
            guest.within(links::configure_guest).context("configuring the guest's link")?;
        }
    }
    gateway.within(links::configure_gateway).context("configuring the gateway's link")?;
    gateway.within(|| redirect::install(wire)).context("redirecting the guest's traffic, which needs nftables with NAT")
}

pub fn remove(dir: &Path) -> io::Result<()> {
    Namespace::remove(&runtime_namespace(dir, Wire::Veth))?;
    Namespace::remove(&gateway_namespace(dir))
}

/// Binds the sockets that the redirect points at, in the current namespace.
pub fn listen() -> io::Result<(TcpListener, UdpSocket)> {
    let tcp = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
    tcp.set_reuse_address(true)?;
    tcp.bind(&SocketAddr::from((GATEWAY_ADDRESS, TCP_PORT)).into())?;
    tcp.listen(BACKLOG)?;
    let udp = UdpSocket::bind((GATEWAY_ADDRESS, DNS_PORT))?;
    udp.set_nonblocking(true)?;
    Ok((tcp.into(), udp))
}
