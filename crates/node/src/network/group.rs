//! The other sandboxes that a guest may reach by name, whatever its rules say.
//!
//! The node knows neither who they are nor whether they run, so it asks a [`Group`] at each look-up and connection.

use std::fmt::Debug;
use std::io;

use async_trait::async_trait;

use super::rule::Name;
use super::upstream::Duplex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Member {
    /// The sandbox that asks.
    Itself,
    Other,
}

/// One sandbox's view of its group. Names are in the form that [`host_name`] gives.
#[async_trait]
pub trait Group: Debug + Send + Sync {
    async fn find(&self, name: &str) -> Option<Member>;

    /// Connects `client` to a port of the member with this name, until either side ends. The error is for the
    /// sandbox's owner, and says why no connection was made or why it was cut.
    async fn relay(&self, name: &str, port: u16, client: &mut dyn Duplex) -> io::Result<()>;
}

/// The name as the gateway will see it in a look-up, unless no look-up could ask for it.
pub fn host_name(text: &str) -> Option<String> {
    text.parse::<Name>().ok().map(|name| name.to_string())
}
