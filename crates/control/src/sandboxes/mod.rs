//! The life of a sandbox.
//!
//! ```text
//! provisioning ──> running <──> paused
//!       └─────────────┴────────────┴──> deleting ──> deleted | failed
//! ```
//!
//! [`record`] is that state machine, with no I/O. Until a sandbox has ended it is also a [`Live`]
//! in the [`Registry`], which is all that a call needs to find it.
//!
//! - Intent is stored before the node is asked, and each operation runs in a task of its own, so a
//!   caller that hangs up leaves nothing half done. After a crash, [`reconcile`] finishes the rest.
//! - Starts, pauses, snapshots and restores of one sandbox take turns, under [`Live::transition`].
//! - Ending takes no turn. Once it is decided, every other change is refused; a transition that
//!   finds its change refused removes the guest or snapshot that it has just made.

mod access;
mod arrival;
mod change;
mod doorway;
mod end;
mod forfeit;
mod fork;
mod launch;
mod list;
mod live;
mod meter;
mod moving;
mod pause;
pub(crate) mod plan;
pub(crate) mod queue;
mod reconcile;
mod record;
pub(crate) mod rows;
mod shutdown;
mod spec;
pub(crate) mod storage;
mod sweep;
#[cfg(test)]
mod tests;
mod visitors;

pub use access::{Access, Awake};
pub use arrival::{Errand, Pass};
pub(crate) use forfeit::forfeit;
pub(crate) use fork::FORK_PREFIX;
pub(crate) use live::Registry;
pub use live::{Activity, Live};
pub(crate) use meter::DayShare;
pub(crate) use reconcile::TEMPLATE_PREFIX;
pub use record::Record;
pub use shutdown::OnShutdown;
pub use spec::{Owner, SandboxImage, Spec};
