//! `sandlot ps` and `sandlot kill`.

use sandlot_api::processes::{Process, SendSignal, Signal, SignalSent};
use sandlot_api::{ExecutionId, List, SandboxId};

use super::output::{self, Format};
use super::settings::connect;

#[derive(clap::Args)]
pub struct Ps {
    /// The sandbox
    id: SandboxId,
    #[command(flatten)]
    format: Format,
}

pub async fn ps(args: Ps) -> anyhow::Result<()> {
    let listed: List<Process> = connect()?.get(&["v1", "sandboxes", args.id.as_str(), "processes"]).await?;
    args.format.print(&listed.data, |processes| {
        let rows = processes.iter().map(|process| {
            let kind = if process.terminal { "terminal" } else { "command" };
            let (execution, command) = (process.execution_id.as_ref(), process.command.as_ref());
            [
                process.pid.to_string(),
                kind.into(),
                process.user.clone(),
                output::optional(execution),
                output::optional(command),
            ]
        });
        output::table(["PID", "KIND", "USER", "EXECUTION", "COMMAND"], rows)
    })
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sandlot kill $id 42\n  sandlot kill --signal INT $execution")]
pub struct Kill {
    /// A sandbox, followed by a process id; or an execution
    id: String,
    /// A process id from `sandlot ps`
    pid: Option<u32>,
    /// A name or a number
    #[arg(short, long, default_value = "TERM")]
    signal: String,
}

pub async fn kill(Kill { id, pid, signal }: Kill) -> anyhow::Result<()> {
    let pid = pid.map(|pid| pid.to_string());
    let route = match &pid {
        Some(pid) => vec!["v1", "sandboxes", &id, "processes", pid, "signal"],
        None if id.starts_with(ExecutionId::PREFIX) => vec!["v1", "executions", &id, "signal"],
        None => {
            anyhow::bail!("give a process id after the sandbox; `sandlot ps` lists them, and `sandlot rm` destroys it")
        }
    };
    connect()?.post::<SignalSent>(&route, &SendSignal { signal: Signal::Name(signal) }).await?;
    Ok(())
}
