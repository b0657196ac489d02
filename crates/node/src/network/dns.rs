//! The DNS server that a guest reaches, whichever server it asks.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::address::AddressClass;
use super::egress::{ANSWER_LIFETIME, Egress};
use super::group::Member;
use super::log::Activity;
use super::resolver::{MAX_DATAGRAM_BYTES, Unresolved, read_framed, write_framed};
use super::rule::Name;
use super::stop::Stop;

/// Beyond this many, questions wait in the socket's buffer.
const MAX_OPEN_QUESTIONS: usize = 64;
const TCP_IDLE_DEADLINE: Duration = Duration::from_secs(10);
/// Records that hold no address, and so can be passed on as they are.
const PASSED_ON: [RecordType; 7] = {
    use RecordType::{CAA, CNAME, MX, NS, SOA, SRV, TXT};
    [CAA, CNAME, MX, NS, SOA, SRV, TXT]
};

pub async fn serve_udp(egress: Arc<Egress>, socket: UdpSocket) {
    let socket = Arc::new(socket);
    let mut open = JoinSet::new();
    let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        while open.try_join_next().is_some() {}
        if open.len() >= MAX_OPEN_QUESTIONS {
            open.join_next().await;
        }
        let Ok((length, guest)) = socket.recv_from(&mut datagram).await else { continue };
        let Some(request) = parse(&datagram[..length]) else { continue };
        let (egress, socket) = (egress.clone(), socket.clone());
        open.spawn(async move {
            let reply = reply_to(&egress, &request).await;
            let fitting = reply.to_vec().ok().filter(|bytes| bytes.len() <= request.max_payload().into());
            let bytes = fitting.or_else(|| reply.truncate().to_vec().ok())?;
            socket.send_to(&bytes, guest).await.ok()
        });
    }
}

pub async fn serve_tcp(egress: &Egress, mut guest: TcpStream) -> io::Result<()> {
    while let Some(request) = parse(&timeout(TCP_IDLE_DEADLINE, read_framed(&mut guest)).await??) {
        let reply = reply_to(egress, &request).await.to_vec().map_err(io::Error::other)?;
        write_framed(&mut guest, &reply).await?;
    }
    Ok(())
}

fn parse(bytes: &[u8]) -> Option<Message> {
    Message::from_vec(bytes).ok().filter(|message| message.metadata.message_type == MessageType::Query)
}

async fn reply_to(egress: &Egress, request: &Message) -> Message {
    let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
    reply.metadata = Metadata::response_from_request(&request.metadata);
    reply.metadata.recursion_available = true;
    let answers = match (request.metadata.op_code, &request.queries[..]) {
        (OpCode::Query, [query]) => {
            reply.add_query(query.clone());
            answer(egress, query.clone()).await
        }
        _ => Err(ResponseCode::NotImp),
    };
    match answers {
        Ok(answers) => reply.answers = answers,
        Err(code) => reply.metadata.response_code = code,
    }
    reply
}

async fn answer(egress: &Egress, query: Query) -> Result<Vec<Record>, ResponseCode> {
    let name: Name = query.name.to_ascii().parse().map_err(|_| ResponseCode::NXDomain)?;
    let kind = query.query_type;
    // Guests have no IPv6, and no use for hints of other ways to connect.
    if kind != RecordType::A && !PASSED_ON.contains(&kind) {
        return Ok(Vec::new());
    }
    if let Some(group) = &egress.policy().group
        && let Some(member) = group.find(name.as_str()).await
    {
        if kind != RecordType::A {
            return Ok(Vec::new());
        }
        let address = match member {
            // So that a server can bind to its own name, and still be reached by the others.
            Member::Itself => Ipv4Addr::LOCALHOST,
            Member::Other => egress.names().assign(&name, &[]),
        };
        return Ok(vec![Record::from_rdata(query.name, ANSWER_LIFETIME.as_secs() as u32, RData::A(address.into()))]);
    }
    let answers = async {
        egress.policy().judge_look_up(&name)?;
        if kind == RecordType::A {
            let address = RData::A(address_for(egress, &name).await?.into());
            return Ok(vec![Record::from_rdata(query.name, ANSWER_LIFETIME.as_secs() as u32, address)]);
        }
        let records = egress.gateway.resolver.records(&name, kind).await?;
        Ok(records.into_iter().filter(|record| PASSED_ON.contains(&record.record_type())).collect())
    };
    answers.await.map_err(|stop: Stop| {
        stop.log_to(&egress.log.begin(Activity::Lookup, Some(&name), None, None));
        // Clients try again after any other code, so a refusal would not be immediate.
        if matches!(stop, Stop::Unresolved(Unresolved::NoAnswer)) {
            ResponseCode::ServFail
        } else {
            ResponseCode::NXDomain
        }
    })
}

async fn address_for(egress: &Egress, name: &Name) -> Result<Ipv4Addr, Stop> {
    let addresses = egress.resolve(name).await?;
    let classes: Vec<_> = addresses.iter().map(|address| egress.gateway.admit_look_up(name, *address)).collect();
    if let Some(Err(refusal)) = classes.first().filter(|_| classes.iter().all(Result::is_err)) {
        return Err(refusal.clone().into());
    }
    let public = addresses.into_iter().zip(classes).filter_map(|pair| match pair {
        (IpAddr::V4(address), Ok(AddressClass::Public)) => Some(address),
        _ => None,
    });
    Ok(egress.names().assign(name, &public.collect::<Vec<_>>()))
}
