//! Watches on directories. Like a command, a watch belongs to the agent and so lasts through a snapshot.

use serde::{Deserialize, Serialize};

use crate::{Actor, Call, Ticket};

/// Changes that a watch keeps for its reader. Further ones become one [`ChangeKind::Overflow`].
pub const MAX_CHANGES: usize = 4096;

/// Starts a watch unless the id is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartWatch {
    pub id: Ticket,
    pub actor: Actor,
    pub path: String,
    pub recursive: bool,
}

impl Call for StartWatch {
    const ROUTE: &'static str = "/v1/watches/start";
    type Reply = ();
}

/// Takes the changes that have not been read. Only the latest ticket is recognised if it comes again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadWatch {
    pub id: Ticket,
    pub ticket: Ticket,
    /// How long to wait if there are none. Cut to [`MAX_WAIT_MS`](crate::executions::MAX_WAIT_MS).
    pub wait_ms: u64,
}

impl Call for ReadWatch {
    const ROUTE: &'static str = "/v1/watches/read";
    type Reply = Vec<Change>;
}

/// An unknown id is no error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopWatch {
    pub id: Ticket,
}

impl Call for StopWatch {
    const ROUTE: &'static str = "/v1/watches/stop";
    type Reply = ();
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub kind: ChangeKind,
    /// Relative to the watched directory.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Create,
    Write,
    Remove,
    Rename,
    Attributes,
    #[serde(other)]
    Overflow,
}
