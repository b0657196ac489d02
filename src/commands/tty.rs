//! This process's terminal, and the signals that end a command.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Changed settings of the terminal on stdin. Dropping it puts the old ones back.
pub struct Mode(Termios);

impl Mode {
    /// Every key goes to the program as it is pressed, Ctrl-C included.
    pub fn raw() -> io::Result<Self> {
        Self::change(Termios::make_raw)
    }

    pub fn without_echo() -> io::Result<Self> {
        Self::change(|settings| settings.local_modes.remove(LocalModes::ECHO))
    }

    fn change(edit: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        let original = termios::tcgetattr(io::stdin())?;
        let mut settings = original.clone();
        edit(&mut settings);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &settings)?;
        Ok(Self(original))
    }
}

impl Drop for Mode {
    fn drop(&mut self) {
        // Fails only if the terminal is gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Columns and rows, if there is a terminal and it knows them.
pub fn size() -> Option<(u16, u16)> {
    let size = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stdin())).ok()?;
    (size.ws_col > 0 && size.ws_row > 0).then_some((size.ws_col, size.ws_row))
}

/// Whether this is a shell's background job, which a read of stdin would stop.
pub fn is_background_job() -> bool {
    io::stdin().is_terminal() && termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Catches SIGINT, SIGTERM and SIGHUP from the moment it is made, so that a command can clean up first.
pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Waits for a signal, and gives the exit code that a shell would report for it.
    pub async fn next(&mut self) -> ExitCode {
        let kind = tokio::select! {
            _ = self.interrupt.recv() => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
            _ = self.hangup.recv() => SignalKind::hangup(),
        };
        ExitCode::from(128 + kind.as_raw_value() as u8)
    }
}
