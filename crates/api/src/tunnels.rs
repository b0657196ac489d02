//! Tunnels: WebSockets that carry one TCP or SSH connection.

use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

/// The SSH user that stands for the sandbox's own, since an SSH client must always name one.
pub const DEFAULT_SSH_USER: &str = "default";

#[derive(Clone, Copy, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TunnelQuery {
    /// A TCP port that a server in the sandbox listens on, at any address.
    #[param(minimum = 1, maximum = 65535)]
    pub port: u16,
    /// When the port's server has finished sending, send an empty frame, and close only once the client has sent one too.
    #[serde(default)]
    pub half_close: bool,
}
