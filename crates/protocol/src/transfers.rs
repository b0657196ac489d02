//! Streams of any length, as chunks addressed by offset.
//!
//! The first chunk opens a transfer and the last ends it, so a small one is a single round trip.
//! Only chunks that the other side has not confirmed can be replayed. The agent drops a transfer that is left idle.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Call, Ticket};

/// The most bytes in one chunk, and the size of each on a stream.
pub const CHUNK_BYTES: usize = 1 << 20;
/// The longest that the agent holds a chunk's call before it reports no progress.
pub const MAX_WAIT_MS: u64 = 20_000;

/// `GET {STREAM_ROUTE}/{ticket}/{offset}` upgrades to a connection that carries an open transfer's full chunks, bare
/// and back to back. The receiver answers each with one byte. Either side may close it at any point, and must for a
/// short chunk or a failure: the transfer then goes on by calls, from the first chunk that was not confirmed.
pub const STREAM_ROUTE: &str = "/v1/transfers/stream";
/// The most chunks that a stream's sender keeps unconfirmed.
pub const STREAM_WINDOW: usize = 4;

/// Something in the guest that bytes can be read from.
pub trait Source: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    const ROUTE: &'static str;
}

/// Something in the guest that bytes can be written to.
pub trait Sink: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {
    const ROUTE: &'static str;
}

/// Asks for the chunk at `offset`, and lets the agent forget those before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pull<S> {
    pub ticket: Ticket,
    pub offset: u64,
    pub source: S,
}

impl<S: Source> Call for Pull<S> {
    const ROUTE: &'static str = S::ROUTE;
    type Reply = Pulled;
}

/// The payload is the chunk. If it is empty and not the last, ask again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pulled {
    pub last: bool,
}

/// The payload is the chunk at `offset`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Push<S> {
    pub ticket: Ticket,
    pub offset: u64,
    pub last: bool,
    pub sink: S,
}

impl<S: Sink> Call for Push<S> {
    const ROUTE: &'static str = S::ROUTE;
    type Reply = Pushed;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pushed {
    /// The chunk is taken and, if it was the last, the work is complete. Otherwise send it again.
    pub done: bool,
}

/// Drops a transfer in either direction. An unknown ticket is no error.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Abort {
    pub ticket: Ticket,
}

impl Call for Abort {
    const ROUTE: &'static str = "/v1/transfers/abort";
    type Reply = ();
}
