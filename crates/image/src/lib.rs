//! OCI layers and recipes to a root file system.
//!
//! Every source (the Debian bootstrap, a registry, an archive, a Dockerfile) yields tar layers.
//! They are applied to a tree in memory while their data streams into a file for each, which then gets
//! EROFS metadata and is published in the [`Store`]. No path from a layer ever reaches the host's
//! file system, so no layer can write outside its root.

pub mod build;
mod config;
pub mod debian;
mod digest;
mod disk;
mod draft;
mod erofs;
mod error;
mod evictable;
mod export;
mod files;
mod import;
pub mod kernel;
mod layers;
pub mod merge;
mod oci;
mod progress;
mod pull;
mod reference;
pub mod small_layers;
mod store;
mod stream;
mod tree;

pub use config::Config;
pub use digest::ImageId;
pub use error::{Error, Result};
pub use evictable::ImageLease;
pub use import::{Archive, ArchivedImage};
pub use layers::{HeldLayers, Layer};
pub use progress::Progress;
pub use pull::{Ceiling, Credentials, ListedRegistry, Mirror, Outbound, Pull, Registries};
pub use reference::{Reference, registry_name};
pub use store::{Image, METADATA_FILE, Rules, Scope, Settings, Store};
pub use stream::ByteStream;
pub use tree::Limits;
