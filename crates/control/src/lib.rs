//! The features that stand on the lifecycle of sandboxes, and [`Control`], which wires them together.
//!
//! Each feature is a struct in a module of its own. It holds only what it uses, owns its tables, and may use a feature
//! that is made before it in `control.rs`. A method that takes a [`Caller`] has checked that caller's rights, so the
//! doors check nothing.

mod backup;
mod build_sandbox;
pub mod cluster;
mod control;
pub mod creation;
pub mod e2b;
pub mod executions;
pub mod files;
pub mod images;
pub mod interpreter;
pub mod network;
pub mod previews;
pub mod processes;
pub mod reports;
mod settings;
mod signals;
pub mod snapshots;
pub mod templates;
pub mod terminals;
#[cfg(test)]
mod tests;
pub mod tunnels;
pub mod volumes;

pub use backup::{Backup, back_up};
pub use control::Control;
pub use sandlot_accounts::{Access, AuditEvent, Caller, Created, oauth, recover_admin_key};
pub use sandlot_core::{Error, Result};
pub use sandlot_image::Progress;
pub use sandlot_sandboxes::OnShutdown;
pub use sandlot_sandboxes::groups::GROUP_IS_ELSEWHERE;
pub use sandlot_store::Settings as DatabaseSettings;
pub use settings::Settings;
