//! What an SSH session needs of the agent besides executions.

use serde::{Deserialize, Serialize};

use crate::Call;
use crate::executions::ExecutionId;

/// The first [`crate::VERSION`] that has all of this.
pub const SINCE_VERSION: u32 = 3;

/// As the program of a command, this is the agent's own binary, wherever the guest keeps it.
pub const OWN_PROGRAM: &str = "/proc/self/exe";
/// Makes that program an SFTP server on its standard streams.
pub const SFTP_FLAG: &str = "--sftp";
/// Makes it the far end of `scp -O`. One argument follows: the rest of the client's command line, for a shell to expand.
pub const SCP_FLAG: &str = "--scp";

/// Tells a command that its client has gone: its process group gets `SIGHUP`, its input ends, and it no longer waits
/// for a reader. Unlike a cancellation this spares what has detached itself, such as `tmux`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HangUp {
    pub id: ExecutionId,
}

impl Call for HangUp {
    const ROUTE: &'static str = "/v1/executions/hang-up";
    type Reply = ();
}
