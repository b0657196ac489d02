//! What an SSH session needs of a guest besides executions.

use sandlot_protocol::ssh::{HangUp, OWN_PROGRAM, SCP_FLAG, SFTP_FLAG, SINCE_VERSION};

use super::{Error, ExecutionId, Guest, Program, Result};

impl Guest {
    /// The agent's own SFTP server, unless the agent is too old to have one.
    pub async fn sftp_program(&self) -> Result<Option<Program>> {
        self.own_program(&[SFTP_FLAG]).await
    }

    /// The same for the far end of `scp -O`. `arguments` is the client's command line after the word `scp`.
    pub async fn scp_program(&self, arguments: &str) -> Result<Option<Program>> {
        self.own_program(&[SCP_FLAG, arguments]).await
    }

    async fn own_program(&self, arguments: &[&str]) -> Result<Option<Program>> {
        let argv = [OWN_PROGRAM].iter().chain(arguments).map(|word| (*word).to_owned()).collect();
        Ok((self.status().await?.version >= SINCE_VERSION).then_some(Program::Argv(argv)))
    }

    /// Sends a command `SIGHUP`. It is cancelled instead if the agent is too old for that, or has not seen its start yet.
    pub async fn hang_up(&self, id: &ExecutionId) -> Result<()> {
        match self.call(&HangUp { id: id.clone() }).await {
            Err(Error::Refused(_)) => self.cancel(id).await,
            outcome => outcome,
        }
    }
}
