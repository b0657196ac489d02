//! The commands that run on the server's own host. A build with only the client has none of them.

mod backup;
pub mod recover;
mod runtime;

use clap::Subcommand;

use super::doctor;
use crate::serve;

#[derive(Subcommand)]
pub enum Command {
    /// Run the server (as root)
    Serve(Box<serve::Args>),
    /// Check whether this machine can run sandboxes
    Doctor(Box<doctor::Args>),
    /// Copy the server's data and database into a new directory, while it runs (as root)
    Backup(backup::Args),
    /// Install the programs that run guests
    Runtime(runtime::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(*args).await,
            Self::Doctor(args) => doctor::run(*args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Runtime(args) => runtime::run(args).await,
        }
    }
}
