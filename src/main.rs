//! The `sandlot` binary: the server (`serve`) and its command-line client (`commands`).
//! `build.rs` decides whether a build has the server.

mod commands;
#[cfg(server)]
mod serve;

use std::process::ExitCode;

fn main() -> ExitCode {
    #[cfg(server)]
    if let [_, role, user] = &std::env::args_os().collect::<Vec<_>>()[..]
        && let Some(outcome) = sandlot_node::run_helper(&role.to_string_lossy(), &user.to_string_lossy())
    {
        return outcome.map_or_else(|error| commands::report(&error.into(), ExitCode::FAILURE), |()| ExitCode::SUCCESS);
    }
    sandlot_api::client::install_tls_provider();
    let (command, flags) = commands::parse();
    let failure = command.failure_code();
    let mut builder = if command.needs_many_threads() {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let outcome = builder.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // A read of stdin cannot be cancelled, and would hold the process until the next key press.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| commands::report(&flags.reword(error), failure))
}
