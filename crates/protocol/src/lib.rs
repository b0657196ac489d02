//! Messages between the node and the agent in each guest.
//!
//! The node speaks HTTP/1.1 on kept connections, with a bearer token. Each [`Call`] is one `POST`
//! whose request and reply are [frames](frame); a reply that is not 200 holds a [`Failure`].
//!
//! # Replays
//!
//! Every connection dies at a snapshot, and the node cannot tell whether its request arrived. So it
//! sends the request again, and each must be safe to repeat: it changes nothing, or it names an
//! offset, or it carries an id by which the agent knows it.
//!
//! # Compatibility
//!
//! Snapshots hold old agents, which a newer node must still drive. A route or field is never
//! renamed, removed or given a new meaning. A new field has a default and must be safe to ignore;
//! anything else is a new route, which an old agent answers with [`FailureKind::Unsupported`].

pub mod executions;
mod failure;
pub mod files;
pub mod frame;
pub mod hosted;
pub mod interpreter;
pub mod layers;
pub mod link;
pub mod ports;
pub mod ssh;
pub mod system;
pub mod transfers;
pub mod volumes;
pub mod watches;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use failure::{Cause, Failure, FailureKind};

/// Rises when a route or field is added.
pub const VERSION: u32 = 3;

/// A request, with the route that serves it and the type of its reply.
pub trait Call: Serialize + DeserializeOwned + Send + Sync + 'static {
    const ROUTE: &'static str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// A random number by which the agent recognises a request that it has seen before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// Whose rights a command or file call has, and where its relative paths start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// `name`, `uid`, `name:group` or `uid:gid`, as in a Dockerfile. Empty is root.
    pub user: String,
    /// An absolute path. Empty is `/`.
    pub cwd: String,
    /// Makes `cwd` for the user if it is missing: for an image's `WORKDIR`, never for a caller's choice.
    pub make_cwd: bool,
    /// Refuses a user whose id is 0, and keeps a command from gaining rights through setuid programs.
    #[serde(default)]
    pub never_root: bool,
    /// A file call reaches what root would, though what it makes is still the user's.
    #[serde(default)]
    pub overrides_permissions: bool,
}
