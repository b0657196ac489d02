//! The command line. Each command is a module with its `Args` and a `run`; `settings` finds the server and the key,
//! `output` prints, and `failure` turns an error into advice and an exit code.

mod doctor;
mod env;
mod failure;
mod image;
mod network;
mod output;
mod settings;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use self::failure::report;
use crate::serve;

/// A sandbox cloud for AI agents
#[derive(Parser)]
#[command(name = "sandlot", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the server (as root)
    Serve(Box<serve::Args>),
    /// Check whether this machine can run sandboxes
    Doctor(doctor::Args),
    /// Import, build, list and delete images
    Image(image::Args),
    /// Show or change what a sandbox may reach
    Network(network::Args),
    /// Work with local sandboxes and their MCP servers
    Env(env::Args),
}

pub fn parse() -> Command {
    Cli::parse().command
}

impl Command {
    pub fn needs_many_threads(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Doctor(_))
    }

    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(*args).await?,
            Self::Doctor(args) => doctor::run(args).await?,
            Self::Image(args) => image::run(args).await?,
            Self::Network(args) => network::run(args).await?,
            Self::Env(args) => env::run(args).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
