//! Blocking netlink requests. The kernel answers before `send` returns, so nothing here waits.

use std::io;
use std::os::fd::OwnedFd;

use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_REQUEST, NLMSG_ERROR, NetlinkSerializable};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const HEADER_BYTES: usize = 16;
const MAX_REPLY_BYTES: usize = 8192;

/// Talks to the namespace that it was made in.
pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn routing() -> io::Result<Self> {
        Self::open(None)
    }

    pub fn netfilter() -> io::Result<Self> {
        Self::open(Some(netlink::NETFILTER))
    }

    fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        Ok(Self(rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    pub fn send(&self, frames: &[u8]) -> io::Result<()> {
        rustix::net::send(&self.0, frames, SendFlags::empty())?;
        Ok(())
    }

    /// The next reply without its header, or the error that it reports.
    pub fn receive(&self) -> io::Result<Vec<u8>> {
        let mut reply = [0; MAX_REPLY_BYTES];
        let (length, _) = rustix::net::recv(&self.0, &mut reply, RecvFlags::DONTWAIT)?;
        let (header, body) = reply[..length].split_at_checked(HEADER_BYTES).ok_or(io::ErrorKind::InvalidData)?;
        let code = body.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code));
        if u16::from_ne_bytes([header[4], header[5]]) == NLMSG_ERROR && code != 0 {
            return Err(io::Error::from_raw_os_error(-code));
        }
        Ok(body.to_vec())
    }

    pub fn ask(&self, message: &RouteNetlinkMessage, flags: u16) -> io::Result<Vec<u8>> {
        let mut body = vec![0; message.buffer_len()];
        message.serialize(&mut body);
        self.send(&frame(NetlinkSerializable::message_type(message), flags, &body))?;
        self.receive()
    }

    pub fn change(&self, message: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        self.ask(&message, flags | NLM_F_ACK).map(drop)
    }
}

/// A request with its header.
pub fn frame(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let length = (HEADER_BYTES + body.len()) as u32;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &(flags | NLM_F_REQUEST).to_ne_bytes(), &[0; 8], body].concat()
}
