//! Messages between the node and the agent in each guest.

pub mod link;
