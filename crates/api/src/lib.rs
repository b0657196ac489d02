//! Sandlot's public request and reply types, and its Rust client.
//!
//! Requests refuse unknown fields, so that a misspelt one is an error and not a silent default.
//! Replies accept them, so that an older client can talk to a newer server.
//! A reply's `Option` that is sent as null is marked `required`, so that generated types say it is always there.

pub mod accounts;
pub mod audit;
pub mod client;
pub mod e2b;
mod error;
pub mod events;
pub mod executions;
pub mod files;
pub mod groups;
mod ids;
pub mod images;
pub mod interpreter;
pub mod local;
pub mod network;
mod page;
pub mod pool;
pub mod previews;
pub mod processes;
pub mod sandboxes;
pub mod snapshots;
pub mod transcript;
pub mod tunnels;
pub mod usage;
pub mod volumes;

pub use error::{ErrorBody, ErrorCode, ErrorDetail, ErrorKind};
pub use ids::{AccountId, ExecutionId, KeyId, ProjectId, SandboxId, SnapshotId};
pub use jiff::Timestamp;
pub use page::{Deleted, List, Page, PageQuery};
