//! A cluster's two halves of a door.
//!
//! An API replica holds nothing. It reads what a request is about (`target`), looks up or chooses
//! its node (`routing`), and passes it over the `link` as it is. The node's ordinary doors answer it.

mod body;
mod discovery;
mod forward;
mod link;
mod placement;
mod reception;
mod replica;
mod routing;
mod target;

pub use discovery::{Discovery, NodeAddress};
pub(crate) use link::acceptor;
pub(crate) use reception::receive;
pub use replica::Replica;
