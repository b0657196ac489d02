//! Servers that run in the guest.

use serde::{Deserialize, Serialize};

use crate::Call;

/// `GET` this, a slash and a port, with `Upgrade:` [`TUNNEL_PROTOCOL`]. After the 101 the
/// connection carries the bytes of one that the agent dialled from inside the guest.
pub const TUNNEL_ROUTE: &str = "/v1/tunnels";
pub const TUNNEL_PROTOCOL: &str = "sandlot-tunnel";

/// The TCP ports with a listener, in order, without the agent's own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Listening {}

impl Call for Listening {
    const ROUTE: &'static str = "/v1/ports";
    type Reply = Vec<u16>;
}
