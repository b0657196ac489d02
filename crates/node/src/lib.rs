//! The sandboxes of one host. Knows nothing of accounts.

pub mod backend;
mod error;
pub mod guest;
pub mod host;
mod interface;
pub mod link;
pub mod network;
pub mod slot;

pub use error::{Context, Error, Result};
pub use interface::*;
