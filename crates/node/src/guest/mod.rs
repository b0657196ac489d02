//! The node's client for the agent.

/// Commands, files and ports of one running guest.
#[derive(Clone)]
pub struct Guest;
