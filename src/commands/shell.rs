//! `sandlot shell`: joins this terminal to one in a sandbox.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use sandlot_api::SandboxId;
use sandlot_api::client::{Keyboard, Screen, ScreenEvent};
use sandlot_api::executions::TerminalQuery;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::output;
use super::settings::connect;
use super::tty::{self, Interrupts, Mode};

const KEYS_BUFFER_BYTES: usize = 16 * 1024;
const CTRL_D: &[u8] = b"\x04";
const CTRL_D_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox
    id: SandboxId,
    /// A shell command line to run in place of the shell, such as `top`
    #[arg(short, long)]
    command: Option<String>,
    /// The directory to start in [default: the image's working directory]
    #[arg(short = 'w', long, value_name = "PATH")]
    cwd: Option<String>,
    /// Whom to run as, such as root [default: the sandbox's user]
    #[arg(short, long)]
    user: Option<String>,
    /// Leave the terminal running when this connection ends, to come back to with --attach
    #[arg(short, long)]
    keep: bool,
    /// Join the terminal with this process id; `sandlot ps` lists them
    #[arg(short, long, value_name = "PID", conflicts_with_all = ["command", "cwd", "user", "keep"])]
    attach: Option<u32>,
}

pub async fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    args.id = super::names::sandbox(&connect()?, &args.id).await?;
    let resizes = signal(SignalKind::window_change())?;
    let (cols, rows) = tty::size().unzip();
    // Few images describe more than the common terminals, and the server's default suits all newer ones.
    let term = std::env::var("TERM").ok().filter(|term| matches!(term.as_str(), "dumb" | "linux" | "vt100" | "xterm"));
    let (term, keep, pid) = (term.filter(|_| args.attach.is_none()), args.keep.then_some(true), args.attach);
    let query = TerminalQuery { cols, rows, term, command: args.command, cwd: args.cwd, user: args.user, keep, pid };
    let (keyboard, screen) = connect()?.terminal(&args.id, &query).await?;

    let mut interrupts = Interrupts::catch()?;
    let _raw = io::stdin().is_terminal().then(Mode::raw).transpose()?;
    // If typing fails the connection is gone, and the screen has the reason.
    let typing = tokio::spawn(type_keys(keyboard, resizes, !args.keep && args.attach.is_none()));
    let outcome = tokio::select! {
        outcome = show(screen, &args.id) => outcome,
        code = interrupts.next() => Ok(code),
    };
    typing.abort();
    outcome
}

async fn show(mut screen: Screen, id: &SandboxId) -> anyhow::Result<ExitCode> {
    let mut stdout = tokio::io::stdout();
    loop {
        match screen.next().await? {
            // This terminal may be raw, where a line does not return to its start by itself.
            ScreenEvent::Start(pid) => {
                output::remark(format_args!("To come back: sandlot shell {id} --attach {pid}\r"))
            }
            ScreenEvent::Output(bytes) => {
                stdout.write_all(&bytes).await?;
                stdout.flush().await?;
            }
            ScreenEvent::Exit(code) => return Ok(ExitCode::from(u8::try_from(code).unwrap_or(u8::MAX))),
        }
    }
}

async fn type_keys(mut keyboard: Keyboard, mut resizes: Signal, ends_with_input: bool) -> anyhow::Result<()> {
    let mut stdin = tokio::io::stdin();
    let mut keys = BytesMut::new();
    let mut is_mid_line = false;
    loop {
        keys.reserve(KEYS_BUFFER_BYTES);
        tokio::select! {
            length = stdin.read_buf(&mut keys) => {
                if !matches!(length, Ok(1..)) {
                    break;
                }
                is_mid_line = !keys.ends_with(b"\n");
                keyboard.press(keys.split().freeze()).await?;
            }
            _ = resizes.recv() => {
                if let Some((cols, rows)) = tty::size() {
                    keyboard.resize(cols, rows).await?;
                }
            }
        }
    }
    if !ends_with_input {
        return Ok(());
    }
    // Piped input has ended. A terminal has no end of input but Ctrl-D at the start of a line, and a shell that is
    // switching modes can lose one, so it is repeated until the shell exits.
    if is_mid_line {
        keyboard.press(Bytes::from_static(b"\n")).await?;
    }
    loop {
        tokio::time::sleep(CTRL_D_INTERVAL).await;
        keyboard.press(Bytes::from_static(CTRL_D)).await?;
    }
}
