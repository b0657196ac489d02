//! The sandboxes of one host. Knows nothing of accounts.

pub mod backend;
mod console;
mod disk;
mod error;
mod gate;
pub mod guest;
pub mod host;
mod host_node;
mod interface;
mod launcher;
pub mod link;
mod machine;
pub mod network;
mod owner;
mod pool;
mod precedence;
mod retry;
mod settings;
pub mod slot;
mod snapshots;
pub mod steps;
mod supply;
mod templates;

pub use error::{Context, Error, Result};
pub use host_node::{HostNode, Parts};
pub use interface::*;
pub use settings::Settings;
