//! The command line. Each command is a module with its `Args` and a `run`; `settings` finds the server and the key,
//! `values` reads arguments, `output` prints, and `failure` turns an error into advice and an exit code.
//! `server` lists the commands that only a build with the server has.

mod account;
mod copy;
#[cfg(server)]
mod doctor;
mod e2b_env;
mod env;
mod exec;
mod expose;
mod failure;
mod file;
mod flags;
mod forward;
mod group;
mod image;
mod interpreter;
mod login;
mod logs;
mod mcp;
mod names;
mod network;
mod output;
mod process;
mod project;
mod retry_key;
mod sandbox;
#[cfg(server)]
mod server;
mod settings;
mod shell;
mod snapshot;
mod ssh;
mod token;
mod tty;
mod update;
mod usage;
mod values;
mod volume;
mod warm;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use self::failure::report;
use self::flags::Flags;

/// For commands that pass on another program's exit code, as `docker run` and `env` have it.
const OWN_FAILURE: u8 = 125;

const AFTER_HELP: &str = "\
Examples:
  sandlot run -- python3 -c 'print(6 * 7)'
  id=$(sandlot create --ttl 1h); sandlot cp ./app $id:; sandlot shell $id

Wherever the id of a sandbox or a snapshot goes, a unique name does too.
The server and the key come from SANDLOT_URL and SANDLOT_API_KEY, or else from `sandlot login`.";

/// A sandbox cloud for AI agents
#[derive(Parser)]
#[command(name = "sandlot", version, after_help = AFTER_HELP, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[cfg(server)]
    #[command(flatten)]
    Server(server::Command),
    /// Check a key and save it, with the server's address
    Login(login::Args),
    /// Forget the saved key
    Logout,
    /// Create a sandbox and print its id
    Create(Box<sandbox::Create>),
    /// Make guests ready for creates that are about to come
    Warm(warm::Args),
    /// List sandboxes
    #[command(visible_alias = "list")]
    Ls(sandbox::List),
    /// Show one sandbox and what it uses
    Get(sandbox::One),
    /// Run a command in a sandbox, passing on its input, output and exit code
    Exec(exec::Exec),
    /// Run a command in a new sandbox, then destroy the sandbox
    Run(Box<exec::Run>),
    /// Print the output of a command started with `exec --detach`
    Logs(logs::Logs),
    /// Stop a command started with `exec --detach`
    Stop(logs::Stop),
    /// List the commands and terminals that run in a sandbox
    Ps(process::Ps),
    /// Send a signal to a command or a terminal
    Kill(process::Kill),
    /// Open a terminal in a sandbox
    Shell(shell::Args),
    /// Log in to a sandbox with OpenSSH
    Ssh(ssh::Args),
    /// Print the lines for ~/.ssh/config that let ssh, scp, rsync and editors reach ID.sandlot
    SshConfig,
    /// Make TCP ports of a sandbox reachable on this machine
    Forward(forward::Args),
    /// Run Python, JavaScript or bash in a context that keeps its variables
    Code(interpreter::Code),
    /// Create, list, restart and delete the contexts of `code`
    Context(interpreter::Contexts),
    /// Copy a file or a directory into a sandbox, out of one, or between two
    Cp(copy::Args),
    /// Describe, make, move and watch files in a sandbox
    File(file::Args),
    /// Give a port of a sandbox a preview URL, or list those that have one
    Expose(expose::Args),
    /// Copy a running sandbox and print the ids of the copies
    Fork(sandbox::Fork),
    /// Save a sandbox's state, or go back to a saved one
    Snapshot(snapshot::Args),
    /// Put a sandbox on disk, which frees its memory and CPU and stops its clock
    Pause(sandbox::One),
    /// Wake a paused sandbox
    Resume(sandbox::One),
    /// Move a sandbox's deadline
    Extend(sandbox::Extend),
    /// Destroy sandboxes
    #[command(visible_alias = "destroy")]
    Rm(sandbox::Remove),
    /// List, fork and destroy groups of sandboxes that reach each other by name
    Group(group::Args),
    /// Import, build, list and delete images
    Image(image::Args),
    /// Create, fill, list and delete volumes: storage that outlives sandboxes
    Volume(volume::Args),
    /// Show or change what a sandbox may reach
    Network(network::Args),
    /// Work with local sandboxes and their MCP servers
    Env(env::Args),
    /// Create, list and revoke keys
    #[command(visible_alias = "key")]
    Token(token::Args),
    /// Create, list and delete projects
    Project(project::Args),
    /// Show credit and spending
    Usage(usage::Args),
    /// Show your account; as an admin, manage all accounts
    Account(account::Args),
    /// Serve MCP on stdin and stdout
    Mcp(mcp::Args),
    /// Print the variables that point E2B's clients at this server
    E2bEnv(e2b_env::Args),
    /// Show the versions of this program and of the server
    Version(update::Version),
    /// Replace this program with the server's own version
    Update,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(sandlot completions bash)")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

/// Reads the command line, or exits with a message.
pub fn parse() -> (Command, Flags) {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    if called_as() == "cps-mcp" {
        words.splice(1..1, ["mcp", "--profile", "cps"].map(OsString::from));
    }
    let mut definition = Cli::command();
    let matches = definition.try_get_matches_from_mut(words).unwrap_or_else(|error| error.exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    (cli.command, Flags::of(&definition, &matches))
}

fn called_as() -> String {
    let path = std::env::args_os().next().unwrap_or_default();
    Path::new(&path).file_name().map_or_else(|| "sandlot".to_owned(), |name| name.to_string_lossy().into_owned())
}

impl Command {
    pub fn needs_many_threads(&self) -> bool {
        match self {
            #[cfg(server)]
            Self::Server(_) => true,
            _ => false,
        }
    }

    pub fn failure_code(&self) -> ExitCode {
        match self {
            Self::Exec(_) | Self::Run(_) | Self::Shell(_) | Self::Code(_) => ExitCode::from(OWN_FAILURE),
            _ => ExitCode::FAILURE,
        }
    }

    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Exec(args) => return exec::exec(args).await,
            Self::Run(args) => return exec::run(*args).await,
            Self::Shell(args) => return shell::run(args).await,
            Self::Code(args) => return interpreter::code(args).await,
            Self::Context(args) => interpreter::contexts(args).await?,
            Self::Rm(args) => return sandbox::remove(args).await,
            #[cfg(server)]
            Self::Server(command) => command.run().await?,
            Self::Login(args) => login::run(args).await?,
            Self::Logout => login::logout()?,
            Self::Create(args) => sandbox::create(*args).await?,
            Self::Warm(args) => warm::run(args).await?,
            Self::Ls(args) => sandbox::list(args).await?,
            Self::Get(args) => sandbox::get(args).await?,
            Self::Logs(args) => logs::logs(args).await?,
            Self::Stop(args) => logs::stop(args).await?,
            Self::Ssh(args) => ssh::run(args).await?,
            Self::SshConfig => ssh::print_config()?,
            Self::Forward(args) => forward::run(args).await?,
            Self::Group(args) => group::run(args).await?,
            Self::Ps(args) => process::ps(args).await?,
            Self::Kill(args) => process::kill(args).await?,
            Self::File(args) => file::run(args).await?,
            Self::Cp(args) => copy::run(args).await?,
            Self::Expose(args) => expose::run(args).await?,
            Self::Fork(args) => sandbox::fork(args).await?,
            Self::Snapshot(args) => snapshot::run(args).await?,
            Self::Pause(args) => sandbox::pause(args).await?,
            Self::Resume(args) => sandbox::resume(args).await?,
            Self::Extend(args) => sandbox::extend(args).await?,
            Self::Image(args) => image::run(args).await?,
            Self::Volume(args) => volume::run(args).await?,
            Self::Network(args) => network::run(args).await?,
            Self::Env(args) => env::run(args).await?,
            Self::Token(args) => token::run(args).await?,
            Self::Project(args) => project::run(args).await?,
            Self::Usage(args) => usage::run(args).await?,
            Self::Account(args) => account::run(args).await?,
            Self::Mcp(args) => mcp::run(args).await?,
            Self::E2bEnv(args) => e2b_env::run(args).await?,
            Self::Version(args) => update::version(args).await?,
            Self::Update => update::run().await?,
            Self::Completions { shell } => {
                // Through a buffer, because the generator panics on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), called_as(), &mut script);
                output::line(String::from_utf8_lossy(&script))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_documented(command: &clap::Command) {
        assert!(command.get_about().is_some(), "{} has no help", command.get_name());
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{} {} has no help", command.get_name(), argument.get_id());
        }
        command.get_subcommands().for_each(assert_documented);
    }

    #[test]
    fn every_command_and_flag_is_consistent_and_has_help() {
        Cli::command().debug_assert();
        assert_documented(&Cli::command());
    }
}
