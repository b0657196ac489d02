//! Takes the files of snapshots and images off this host and brings them in, for a cluster or a backup.

mod packing;
mod staging;
mod tree_copy;

pub use packing::{digest, pack, unpack};
pub use staging::{Outgoing, Staging};
pub use tree_copy::{TreeCopy, unless_gone};
