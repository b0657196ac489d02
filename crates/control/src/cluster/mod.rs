//! Many hosts on one database.
//!
//! Every node runs a whole [`Control`](crate::Control) as a [`Member`], and alone writes the records
//! of the sandboxes that it has. Writers take turns across the cluster as they do on one machine, so
//! quotas and credit need nothing more. API replicas only look things up, through a [`Directory`].
//!
//! - A paused sandbox is on the `shelf`, and can be given up for any node to take.
//! - A node whose lease runs out loses its sandboxes. Each write names the writer's node, so its later ones fail.
//! - What nodes copy into memory has a revision, and each call brings the one that its replica saw.

mod budget;
mod copies;
mod directory;
mod member;
mod nodes;
mod revision;
mod settings;
pub(crate) mod shelf;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use budget::spend_request;
pub use directory::{Directory, Location, Maker, Subject};
pub(crate) use member::IDENTITY_FILE;
pub use member::Member;
pub use nodes::{NodeRecord, Report};
pub use settings::{ClusterKey, NodeSettings};

pub use crate::sandboxes::{Errand, Pass};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
