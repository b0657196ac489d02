//! Sandlot's public request and reply types, and its Rust client.
//!
//! Requests refuse unknown fields, so that a misspelt one is an error and not a silent default.
//! Replies accept them, so that an older client can talk to a newer server.

pub mod accounts;
pub mod audit;
pub mod client;
mod error;
pub mod executions;
pub mod files;
mod ids;
pub mod images;
pub mod local;
pub mod network;
mod page;
pub mod previews;
pub mod sandboxes;
pub mod snapshots;
pub mod transcript;
pub mod usage;

pub use error::{ErrorBody, ErrorDetail, ErrorKind};
pub use ids::{AccountId, ExecutionId, KeyId, ProjectId, SandboxId, SnapshotId};
pub use jiff::Timestamp;
pub use page::{Deleted, List, Page, PageQuery};
