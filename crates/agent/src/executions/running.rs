//! Listing and signalling the commands that run.

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use sandlot_protocol::Failure;
use sandlot_protocol::executions::{Command, LISTED_PROGRAM_BYTES, Program, Running, SendSignal};

use super::{Execution, Executions};
use crate::error::{About, Result};

/// What is kept of a command once it has a process.
pub struct Started {
    pub pid: Pid,
    program: Program,
    user: String,
    cwd: String,
    is_terminal: bool,
}

impl Started {
    /// In two steps, because the launch that gives the process id uses the command up.
    pub fn describe(command: &Command) -> impl FnOnce(Pid) -> Self + use<> {
        let (program, is_terminal) = (shortened(&command.program), command.terminal.is_some());
        let (user, cwd) = (command.actor.user.clone(), command.actor.cwd.clone());
        move |pid| Self { pid, program, user, cwd, is_terminal }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }
}

fn shortened(program: &Program) -> Program {
    let mut room = LISTED_PROGRAM_BYTES;
    let mut take = |text: &String| {
        let kept = (room > 0).then(|| text[..text.floor_char_boundary(room)].to_owned());
        room = room.saturating_sub(text.len() + 1);
        kept
    };
    match program {
        Program::Shell(script) => Program::Shell(take(script).unwrap_or_default()),
        Program::Argv(argv) => Program::Argv(argv.iter().map_while(take).collect()),
        Program::UserShell => Program::UserShell,
    }
}

fn while_running(execution: &Execution) -> Option<&Started> {
    execution.started.get().filter(|_| !execution.state.borrow().phase.is_over())
}

pub fn list(executions: &Executions) -> Vec<Running> {
    let describe = |execution: &Execution| {
        let started = while_running(execution)?;
        Some(Running {
            id: execution.id.clone(),
            pid: started.pid(),
            program: started.program.clone(),
            user: started.user.clone(),
            cwd: started.cwd.clone(),
            is_terminal: started.is_terminal,
            written: execution.state.borrow().logs.each_ref().map(|log| log.end()),
        })
    };
    executions.table.lock().all.values().filter_map(|execution| describe(execution)).collect()
}

pub fn signal(executions: &Executions, call: &SendSignal) -> Result<bool> {
    let execution = executions.get(&call.id)?;
    let signal =
        Signal::from_named_raw(call.signal).ok_or_else(|| Failure::invalid("signal: there is no such signal"))?;
    if execution.inputs_taken.lock().contains(&call.ticket) {
        return Ok(true);
    }
    let Some(started) = while_running(&execution) else { return Ok(false) };
    // Each command leads a session, so its process id is also its group's.
    match kill_process_group(started.pid, signal) {
        Err(Errno::SRCH) => return Ok(false),
        sent => sent.about("sending the signal")?,
    }
    execution.remember(call.ticket);
    Ok(true)
}
