//! The guest's init and its services.
//!
//! One thread serves the node and supervises commands; calls that may block go to a pool of others.
//! The agent needs nothing from the image. It lives outside the cgroups that hold user processes, so
//! their limits never stop it from answering.
//!
//! It is built to wait with `poll`, not `epoll` (see the root `build.rs`). There, only a `WouldBlock`
//! from one of tokio's own reads or writes renews the interest in a descriptor, so `AsyncFd` would hang.

mod executions;
mod files;
mod handover;
mod hosted;
mod layers;
mod ports;
mod processes;
mod refusal;
mod server;
mod system;
mod transfers;
mod users;
mod vm_boot;
mod wire;

use std::io;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

fn main() -> ExitCode {
    let Err(error) = run();
    eprintln!("sandlot agent: {error}");
    ExitCode::FAILURE
}

fn run() -> io::Result<std::convert::Infallible> {
    // It rewrites /etc and kills every process, which must never happen to a host.
    if std::process::id() != 1 {
        return Err(io::Error::other("this program runs only as the first process of a sandbox"));
    }
    if std::env::args_os().next().is_some_and(|program| program == "/init") {
        vm_boot::enter_root()?;
    } else {
        handover::to_agent_on_stdin()?;
    }
    system::prepare_process();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(server::run())
}

/// A panic in one call must not disable the agent, so poisoning is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
