//! The changes that a guest made to its image.
//!
//! The agent notes the state of the root file system at numbered marks. Keeping the mark that a
//! layer started from, as well as the one it leads to, is what makes a replay give the same layer.

use serde::{Deserialize, Serialize};

use crate::Call;
use crate::transfers::Source;

/// The longest that noting a file system may take.
pub const MAX_SCAN_MS: u64 = 600_000;

/// Makes mark 0, unless there is a mark already.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {}

impl Call for Mark {
    const ROUTE: &'static str = "/v1/layers/mark";
    type Reply = ();
}

/// Kills every user process, makes mark `since + 1`, and yields the difference as an OCI layer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Changes {
    pub since: u32,
}

impl Source for Changes {
    const ROUTE: &'static str = "/v1/layers/changes";
}
