//! The private link between a guest and its gateway.
//!
//! Every guest has the same addresses, so a restored copy needs no renumbering. Snapshots hold
//! these values: they can never change.

use std::net::Ipv4Addr;

/// The guest's default route and DNS server, and the only peer that the agent answers.
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 168, 127, 1);
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 168, 127, 2);
pub const PREFIX_LENGTH: u8 = 30;
pub const GATEWAY_MAC: [u8; 6] = [0x02, 0x53, 0x4c, 0, 0, 1];
pub const GUEST_MAC: [u8; 6] = [0x02, 0x53, 0x4c, 0, 0, 2];
pub const MTU: u32 = 16_000;

/// Privileged, so that no unprivileged process could take the agent's place.
pub const AGENT_PORT: u16 = 77;

/// Where every root file system holds an agent.
pub const AGENT_PATH: &str = "/.sandlot/init";
/// Under gVisor, where an image of several layers has them mounted at a boot, as `0` for the lowest, `1` and so on.
pub const LAYERS_PATH: &str = "/.sandlot/layers";
/// The empty file system for such a guest's own files.
pub const WRITE_LAYER_PATH: &str = "/.sandlot/write-layer";
