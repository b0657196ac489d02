//! The sandboxes of one host. Knows nothing of accounts.

pub mod backend;
mod child_slots;
mod console;
mod disk;
mod error;
mod gate;
pub mod guest;
pub mod host;
mod host_node;
mod idle_detector;
mod interface;
mod launcher;
pub mod link;
mod machine;
mod memory_guard;
mod message;
pub mod network;
mod pacer;
mod pool;
mod provisioner;
mod retry;
mod settings;
pub mod slot;
mod small_layers;
mod snapshots;
mod supervisor;
mod templates;
pub mod transfer;
pub mod volumes;

pub use error::{Context, Error, Result};
pub use host_node::{HostNode, Parts};
pub use interface::*;
pub use settings::Settings;

/// The node starts this binary again for the servers that must outlive it. `None` if `role` names none of them.
pub fn run_helper(role: &str, user: &str) -> Option<std::io::Result<()>> {
    match role {
        volumes::gofer::ARGUMENT => Some(volumes::gofer::run(user).map(drop)),
        backend::vm_disk::server::ARGUMENT => Some(backend::vm_disk::server::run(user)),
        _ => None,
    }
}
