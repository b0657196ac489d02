//! From a command as the node sends it to a running process with its streams.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;
use sandlot_protocol::executions::{Command, Program};
use sandlot_protocol::{Cause, Failure, FailureKind};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::streams::Streams;
use crate::error::{About, Result, failure, off_thread};
use crate::file_io::read_head;
use crate::processes::{Child, Plan, Processes, SpawnError, Step, Tree};
use crate::trust;
use crate::users::User;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SHELLS: [&str; 5] = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh"];
/// Linux refuses a longer argument, and 2 MiB for all of them.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;

pub struct Launched {
    pub child: Child,
    pub tree: Tree,
    /// `None` if the command reads `/dev/null`.
    pub stdin: Option<Sender>,
    pub stdout: Receiver,
    /// `None` on a terminal.
    pub stderr: Option<Receiver>,
}

/// Starts a command in a tree of its own. Its time limit is the caller's to keep.
pub async fn launch(processes: &Arc<Processes>, command: Command, has_input: bool) -> Result<Launched> {
    let processes = processes.clone();
    off_thread(move || launch_here(&processes, &command, has_input)).await
}

fn launch_here(processes: &Processes, command: &Command, has_input: bool) -> Result<Launched> {
    let user = User::of(&command.actor)?;
    let shell = SHELLS.into_iter().find(|shell| Path::new(shell).exists());
    let argv = argv(&command.program, &user, shell)?;
    let env = environment(command, &user, shell)?;
    let cwd = if command.actor.cwd.is_empty() { "/" } else { &command.actor.cwd };
    let streams = match command.terminal {
        Some(size) => Streams::terminal(size, &user).about("opening a terminal")?,
        None => Streams::pipes(has_input, &user).about("opening pipes")?,
    };
    let stdin = streams.stdin.map(Sender::from_owned_fd_unchecked).transpose().about("stdin")?;
    let stdout = Receiver::from_owned_fd_unchecked(streams.stdout).about("stdout")?;
    let stderr = streams.stderr.map(Receiver::from_owned_fd_unchecked).transpose().about("stderr")?;
    let cgroups = processes.cgroups()?;
    let tree = cgroups.new_tree()?;
    let candidates = candidates(&argv[0], &env["PATH"]);
    let plan = Plan {
        argv: &c_strings("command", argv.iter().cloned())?,
        programs: &c_strings("command", candidates.iter().cloned())?,
        env: &c_strings("env", env.iter().map(|(name, value)| format!("{name}={value}")))?,
        cwd: &c_string("cwd", cwd.to_owned())?,
        user: &user,
        no_new_privileges: command.actor.never_root,
        cgroups: &tree.join_files(),
        stdio: streams.theirs.each_ref().map(AsFd::as_fd),
        is_terminal: command.terminal.is_some(),
    };
    let child = processes.children.spawn(&plan).or_else(|error| match error {
        SpawnError { step: Step::Execute, errno: Errno::NOENT } => {
            user.act(|| Err(Failure::invalid(not_found(&argv[0], &candidates, cwd)).because(Cause::ProgramNotFound)))
        }
        error => Err(explain(error, &argv[0], cwd)),
    })?;
    cgroups.announce_start();
    Ok(Launched { child, tree, stdin, stdout, stderr })
}

/// The program and its arguments. The list is never empty.
fn argv(program: &Program, user: &User, shell: Option<&str>) -> Result<Vec<String>> {
    let no_shell = || {
        Failure::invalid("the image has no shell: give the program and its arguments as argv")
            .because(Cause::ProgramNotFound)
    };
    match program {
        Program::Argv(argv) if argv.first().is_none_or(String::is_empty) => {
            Err(Failure::invalid("argv: the first item must name a program"))
        }
        Program::Argv(argv) => Ok(argv.clone()),
        Program::Shell(script) => Ok(shell_argv(shell.ok_or_else(no_shell)?, script)),
        Program::UserShell => Ok(vec![own_shell(user).or(shell).ok_or_else(no_shell)?.into()]),
    }
}

/// A script that is too long for one argument is passed in several, which the shell joins, forgets and runs.
fn shell_argv(shell: &str, mut script: &str) -> Vec<String> {
    if script.len() <= MAX_ARGUMENT_BYTES {
        return vec![shell.into(), "-c".into(), script.into()];
    }
    let mut pieces = Vec::new();
    while !script.is_empty() {
        let (piece, rest) = script.split_at(script.floor_char_boundary(MAX_ARGUMENT_BYTES));
        pieces.push(piece.to_owned());
        script = rest;
    }
    let joined: String = (1..=pieces.len()).map(|number| format!("${{{number}}}")).collect();
    [shell.into(), "-c".into(), format!("eval \"set --; {joined}\""), shell.into()].into_iter().chain(pieces).collect()
}

/// The shell that `/etc/passwd` gives the user, unless that is `nologin` or the like.
fn own_shell(user: &User) -> Option<&str> {
    user.shell.as_deref().filter(|shell| shell.ends_with("sh") && Path::new(shell).exists())
}

fn environment(command: &Command, user: &User, shell: Option<&str>) -> Result<BTreeMap<String, String>> {
    if let Some(name) = command.env.keys().find(|name| name.is_empty() || name.contains('=')) {
        return Err(Failure::invalid(format!("env: {name:?} is not a variable's name")));
    }
    let system = rustix::system::uname();
    let base = [
        ("PATH", Some(DEFAULT_PATH)),
        ("HOME", Some(user.home.as_str())),
        ("USER", user.name.as_deref()),
        ("LOGNAME", user.name.as_deref()),
        // Without it bash looks the user up at every start.
        ("SHELL", shell),
        ("HOSTNAME", system.nodename().to_str().ok()),
        ("TERM", command.terminal.map(|_| "xterm-256color")),
    ];
    let base = base.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(trust::VARIABLES);
    let mut env: BTreeMap<_, _> =
        base.map(|(name, value)| (name.to_owned(), value.to_owned())).chain(command.env.clone()).collect();
    env.entry("PATH".into()).and_modify(|path| *path = with_home(path, &user.home));
    Ok(env)
}

/// Of all programs only bash reads `~` in `PATH`, so it is expanded here for the rest.
fn with_home(path: &str, home: &str) -> String {
    let expand = |dir: &str| match dir.strip_prefix("~/") {
        Some(rest) => format!("{}/{rest}", home.trim_end_matches('/')),
        None => dir.to_owned(),
    };
    path.split(':').map(expand).collect::<Vec<_>>().join(":")
}

fn candidates(program: &str, path: &str) -> Vec<String> {
    if program.contains('/') {
        return vec![program.to_owned()];
    }
    path.split(':')
        .map(|directory| format!("{}/{program}", if directory.is_empty() { "." } else { directory }))
        .collect()
}

fn c_string(field: &str, text: String) -> Result<CString> {
    CString::new(text).map_err(|_| Failure::invalid(format!("{field}: must not contain a NUL character")))
}

fn c_strings(field: &str, texts: impl IntoIterator<Item = String>) -> Result<Vec<CString>> {
    texts.into_iter().map(|text| c_string(field, text)).collect()
}

fn explain(SpawnError { step, errno }: SpawnError, program: &str, cwd: &str) -> Failure {
    let about = |subject: String, kind| Failure { kind, ..failure(subject, &errno.into()) };
    match (step, errno) {
        (_, Errno::AGAIN | Errno::NOMEM) => about("starting a process".into(), FailureKind::Busy),
        (Step::Prepare, _) => about("starting a process".into(), FailureKind::Internal),
        (Step::EnterDirectory, Errno::NOENT) => {
            about(format!("cwd {cwd:?}"), FailureKind::Invalid).because(Cause::CwdNotFound)
        }
        (Step::EnterDirectory, _) => about(format!("cwd {cwd:?}"), FailureKind::Invalid),
        (Step::Execute, Errno::TOOBIG) => Failure::invalid(
            "the command or a variable is too long (128 KiB each, 2 MiB in all): put it in a file or in stdin",
        ),
        (Step::Execute, _) => about(format!("the program {program:?}"), FailureKind::Invalid),
    }
}

/// The kernel gives the same error for a program that is missing and for one whose interpreter is.
fn not_found(program: &str, candidates: &[String], cwd: &str) -> String {
    let Some(head) = candidates.iter().find_map(|path| read_head(&Path::new(cwd).join(path)).ok()) else {
        return format!("the program {program:?} was not found");
    };
    let Some(line) = head.strip_prefix("#!").and_then(|script| script.split('\n').next()) else {
        return format!(
            "the program {program:?} needs a loader that the image lacks: it was built for another C library"
        );
    };
    let interpreter = line.trim_start().split([' ', '\t']).next().unwrap_or_default();
    match interpreter.strip_suffix('\r') {
        Some(meant) => format!(
            "the script {program:?} has Windows (CRLF) line ends, so its interpreter {meant:?} was not found; save it \
             with LF line ends"
        ),
        None => format!("the interpreter {interpreter:?} of the script {program:?} was not found"),
    }
}
