//! The two roles of a cluster, above all the features: a node ([`Member`]) and an API replica ([`Locator`]).
//!
//! Every node runs a whole [`Control`](crate::Control), whose features reach the others only through
//! `sandlot_peers::Peers`. A replica runs no feature: it looks up where a call belongs, and passes it on.

mod locator;
mod member;

pub use locator::{Location, Locator, Subject};
pub use member::Member;
pub use sandlot_peers::cluster::{ClusterKey, Maker, Membership, NodeRecord, NodeSettings, Report};
pub use sandlot_sandboxes::RoutedCall;
