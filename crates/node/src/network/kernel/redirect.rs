//! The nftables rules of a gateway's namespace, which `nft list ruleset` shows as:
//!
//! ```text
//! table ip sandlot {
//!     chain prerouting {
//!         type nat hook prerouting priority dstnat
//!         meta l4proto tcp redirect to :15001
//!         udp dport 53 redirect to :53
//!         meta l4proto icmp redirect    # for gVisor alone
//!         reject
//!     }
//! }
//! ```
//!
//! A NAT chain sees only the first packet of a flow, so the agent's replies never meet these rules.
//! Attribute numbers are those of `linux/netfilter/nf_tables.h`, named in the comments.

use std::io;

use rtnetlink::packet_core::{NLA_F_NESTED, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE};

use super::netlink::{Netlink, frame};
use super::{DNS_PORT, TCP_PORT, Wire};

const TABLE: &str = "sandlot";
const CHAIN: &str = "prerouting";
const REGISTER: i32 = libc::NFT_REG_1;
const ICMP_PORT_UNREACHABLE: u8 = 3;

type Encoded = Vec<u8>;

pub fn install(wire: Wire) -> io::Result<()> {
    // NFTA_HOOK_HOOKNUM, PRIORITY
    let hook = [number(1, libc::NF_INET_PRE_ROUTING), number(2, libc::NF_IP_PRI_NAT_DST)];
    let mut changes = vec![
        // NFTA_TABLE_NAME
        change(libc::NFT_MSG_NEWTABLE, 0, &[text(1, TABLE)]),
        // NFTA_CHAIN_TABLE, NAME, HOOK, TYPE
        change(libc::NFT_MSG_NEWCHAIN, 0, &[text(1, TABLE), text(3, CHAIN), nested(4, &hook), text(7, "nat")]),
        rule(&[protocol_is(libc::IPPROTO_TCP), redirect_to(TCP_PORT)]),
        rule(&[protocol_is(libc::IPPROTO_UDP), port_is(DNS_PORT), redirect_to(DNS_PORT)]),
    ];
    if matches!(wire, Wire::Veth) {
        // gVisor tells a ping socket of no error, so a rejected ping would hang. The gateway answers it instead.
        changes.push(rule(&[protocol_is(libc::IPPROTO_ICMP), expression("redir", &[])]));
    }
    // NFTA_REJECT_TYPE, ICMP_CODE
    let refusal = [number(1, libc::NFT_REJECT_ICMP_UNREACH), bytes(2, &[ICMP_PORT_UNREACHABLE])];
    changes.push(rule(&[expression("reject", &refusal)]));
    let batch_mark = |kind: i32| frame(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]);
    let batch = [batch_mark(libc::NFNL_MSG_BATCH_BEGIN), changes.concat(), batch_mark(libc::NFNL_MSG_BATCH_END)];

    let netlink = Netlink::netfilter()?;
    netlink.send(&batch.concat())?;
    changes.iter().try_for_each(|_| netlink.receive().map(drop))
}

fn change(kind: i32, flags: u16, attributes: &[Encoded]) -> Encoded {
    let body = [vec![libc::NFPROTO_IPV4 as u8, 0, 0, 0], attributes.concat()].concat();
    frame((libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16, flags | NLM_F_CREATE | NLM_F_ACK, &body)
}

fn rule(expressions: &[Encoded]) -> Encoded {
    // NFTA_RULE_TABLE, CHAIN, EXPRESSIONS
    change(libc::NFT_MSG_NEWRULE, NLM_F_APPEND, &[text(1, TABLE), text(2, CHAIN), nested(4, expressions)])
}

fn protocol_is(protocol: i32) -> Encoded {
    // NFTA_META_DREG, KEY
    let load = expression("meta", &[number(1, REGISTER), number(2, libc::NFT_META_L4PROTO)]);
    [load, equals(&[protocol as u8])].concat()
}

fn port_is(port: u16) -> Encoded {
    // NFTA_PAYLOAD_DREG, BASE, OFFSET, LEN
    let field = [number(1, REGISTER), number(2, libc::NFT_PAYLOAD_TRANSPORT_HEADER), number(3, 2), number(4, 2)];
    [expression("payload", &field), equals(&port.to_be_bytes())].concat()
}

fn equals(expected: &[u8]) -> Encoded {
    // NFTA_CMP_SREG, OP, DATA with NFTA_DATA_VALUE
    expression("cmp", &[number(1, REGISTER), number(2, libc::NFT_CMP_EQ), nested(3, &[bytes(1, expected)])])
}

fn redirect_to(port: u16) -> Encoded {
    // NFTA_IMMEDIATE_DREG, DATA with NFTA_DATA_VALUE; then NFTA_REDIR_REG_PROTO_MIN
    let load = expression("immediate", &[number(1, REGISTER), nested(2, &[bytes(1, &port.to_be_bytes())])]);
    [load, expression("redir", &[number(1, REGISTER)])].concat()
}

fn expression(name: &str, attributes: &[Encoded]) -> Encoded {
    // NFTA_LIST_ELEM with NFTA_EXPR_NAME, DATA
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn nested(kind: u16, attributes: &[Encoded]) -> Encoded {
    bytes(kind | NLA_F_NESTED, &attributes.concat())
}

fn number(kind: u16, value: i32) -> Encoded {
    bytes(kind, &value.to_be_bytes())
}

fn text(kind: u16, value: &str) -> Encoded {
    bytes(kind, &[value.as_bytes(), &[0]].concat())
}

fn bytes(kind: u16, value: &[u8]) -> Encoded {
    let length = 4 + value.len();
    let mut attribute = [&(length as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    attribute.resize(length.next_multiple_of(4), 0);
    attribute
}
