//! The guest's init and its services.
//!
//! One thread serves the node and supervises commands; calls that may block go to a pool of others.
//! The agent needs nothing from the image. It lives outside the cgroups that hold user processes, so
//! their limits never stop it from answering.
//!
//! It is built to wait with `poll`, not `epoll` (see the root `build.rs`). There, only a `WouldBlock`
//! from one of tokio's own reads or writes renews the interest in a descriptor, so `AsyncFd` would hang.

mod auth;
mod error;
mod executions;
mod file_io;
mod files;
mod gvisor_boot;
mod handover;
mod hosted;
mod interpreter;
mod kernel;
mod layers;
mod ports;
mod processes;
mod programs;
mod server;
mod system;
mod transfers;
mod trust;
mod users;
mod vm_boot;
mod volumes;
mod wire;

use std::convert::Infallible;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use tokio::sync::watch;

use crate::auth::Token;
use crate::executions::Executions;
use crate::processes::Processes;
use crate::system::System;
use crate::transfers::Transfers;

fn main() -> ExitCode {
    let Err(error) = programs::run().unwrap_or_else(|| run().map(drop)) else { return ExitCode::SUCCESS };
    eprintln!("sandlot agent: {error}");
    ExitCode::FAILURE
}

fn run() -> io::Result<Infallible> {
    // It rewrites /etc and kills every process, which must never happen to a host.
    if std::process::id() != 1 {
        return Err(io::Error::other("this program runs only as the first process of a sandbox"));
    }
    if std::env::args_os().next().is_some_and(|program| program == "/init") {
        vm_boot::enter_root()?;
    } else {
        handover::to_agent_on_stdin()?;
        gvisor_boot::enter_root()?;
    }
    programs::let_users_run();
    system::prepare_process();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve())
}

/// Gives each service what it needs, and serves their routes.
async fn serve() -> io::Result<Infallible> {
    let token = Arc::new(Token::default());
    // Changes when the guest learns that it was restored. Connections made before then are dead.
    let restores = watch::Sender::new(());
    let processes = Arc::new(Processes::default());
    let executions = Arc::new(Executions::new(processes.clone()));
    let transfers = Transfers::default();
    let system = System::new(token.clone(), restores.clone(), processes.clone(), executions.clone(), transfers.clone());

    processes.children.start_reaping()?;
    let routes = system::routes(system)
        .merge(executions::routes(executions))
        .merge(files::routes(transfers.clone()))
        .merge(transfers::routes(transfers.clone()))
        .merge(ports::routes(restores.clone()))
        .merge(interpreter::routes(processes.clone()))
        .merge(layers::routes(processes.clone(), transfers))
        .merge(volumes::routes())
        .merge(hosted::routes(processes));
    server::run(routes, token, restores).await
}
