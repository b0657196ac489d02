//! The vocabulary of the server's crates: the error that a caller is told, ids, time, checks on input, and
//! background tasks. Nothing here knows of sandboxes or accounts.

pub mod clock;
mod error;
pub mod failpoints;
pub mod ids;
pub mod input;
mod keyed_lock;
pub mod paging;
mod tasks;
pub mod utf8;

pub use error::{Error, Result};
pub use keyed_lock::{KeyGuard, KeyedLock};
pub use sandlot_api::ErrorCode;
pub use tasks::Tasks;
