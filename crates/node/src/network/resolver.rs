//! Resolving names on the host's side. No packet of a guest is ever passed on.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{self, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::kernel::DNS_PORT;
use super::rule::Name;

/// The host's resolver blocks a thread for each name, and files need those threads too.
const MAX_THREADS: usize = 128;
const MAX_ADDRESSES: usize = 16;
const ATTEMPTS: usize = 3;
const ATTEMPT_DEADLINE: Duration = Duration::from_millis(1500);
pub const MAX_DATAGRAM_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Unresolved {
    #[error("the name does not exist")]
    NoSuchName,
    #[error("the host's DNS server gave no answer")]
    NoAnswer,
}

pub struct Resolver {
    server: Option<SocketAddr>,
    threads: Arc<Semaphore>,
}

impl Resolver {
    pub fn new(server: Option<SocketAddr>) -> Self {
        Self { server, threads: Arc::new(Semaphore::new(MAX_THREADS)) }
    }

    /// At least one address, IPv4 first. `share` is held until the work is over, even if the caller gives up.
    pub async fn addresses(&self, name: &Name, share: impl Send + 'static) -> Result<Vec<IpAddr>, Unresolved> {
        let mut addresses: Vec<IpAddr> = if self.server.is_some() {
            let (v4, v6) = tokio::join!(self.records(name, RecordType::A), self.records(name, RecordType::AAAA));
            v4?.iter().chain(v6.iter().flatten()).filter_map(|record| record.data.ip_addr()).collect()
        } else {
            let held = (share, self.threads.clone().acquire_owned().await);
            let name = name.clone();
            let lookup = tokio::task::spawn_blocking(move || {
                let _held = held;
                ask_the_host(&name)
            });
            lookup.await.map_err(|_| Unresolved::NoAnswer)??
        };
        addresses.iter_mut().for_each(|address| *address = address.to_canonical());
        addresses.sort_by_key(IpAddr::is_ipv6);
        addresses.truncate(MAX_ADDRESSES);
        if addresses.is_empty() { Err(Unresolved::NoSuchName) } else { Ok(addresses) }
    }

    pub async fn records(&self, name: &Name, kind: RecordType) -> Result<Vec<Record>, Unresolved> {
        let server = match self.server {
            Some(server) => server,
            None => hosts_server().await.ok_or(Unresolved::NoAnswer)?,
        };
        let name = rr::Name::from_ascii(format!("{name}.")).map_err(|_| Unresolved::NoSuchName)?;
        let mut question = Message::query();
        question.metadata.recursion_desired = true;
        question.add_query(Query::query(name, kind));
        for _ in 0..ATTEMPTS {
            if let Ok(Ok(reply)) = timeout(ATTEMPT_DEADLINE, exchange(server, &question)).await {
                return match reply.metadata.response_code {
                    ResponseCode::NoError => Ok(reply.answers),
                    ResponseCode::NXDomain => Err(Unresolved::NoSuchName),
                    _ => Err(Unresolved::NoAnswer),
                };
            }
        }
        Err(Unresolved::NoAnswer)
    }
}

fn ask_the_host(name: &Name) -> Result<Vec<IpAddr>, Unresolved> {
    match (name.as_str(), 0).to_socket_addrs() {
        Ok(addresses) => Ok(addresses.map(|address| address.ip()).collect()),
        // The standard library keeps only the text of `EAI_AGAIN`.
        Err(error) if error.to_string().contains("Temporary failure") => Err(Unresolved::NoAnswer),
        Err(_) => Err(Unresolved::NoSuchName),
    }
}

async fn hosts_server() -> Option<SocketAddr> {
    let settings = tokio::fs::read_to_string("/etc/resolv.conf").await.ok()?;
    let address = |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
    Some(SocketAddr::new(settings.lines().find_map(address)?, DNS_PORT))
}

async fn exchange(server: SocketAddr, question: &Message) -> io::Result<Message> {
    let request = question.to_vec().map_err(io::Error::other)?;
    let answers_it = |reply: &Message| reply.metadata.id == question.metadata.id && reply.queries == question.queries;
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&request).await?;
    let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        let length = socket.recv(&mut datagram).await?;
        match Message::from_vec(&datagram[..length]).ok().filter(answers_it) {
            Some(reply) if reply.metadata.truncation => break,
            Some(reply) => return Ok(reply),
            None => {}
        }
    }
    let mut stream = TcpStream::connect(server).await?;
    write_framed(&mut stream, &request).await?;
    let reply = Message::from_vec(&read_framed(&mut stream).await?);
    reply.ok().filter(answers_it).ok_or(io::ErrorKind::InvalidData.into())
}

/// One DNS message from a stream, where its length comes first.
pub async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
