//! A command's standard streams: three pipes, or one terminal.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{CWD, Mode, OFlags, fchmod, fchown, fcntl_setfl, mkfifoat, open, unlink};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use sandlot_protocol::executions::TerminalSize;

use crate::users::User;

/// The child's three descriptors, and the agent's ends of them, which never block.
pub struct Streams {
    pub theirs: [OwnedFd; 3],
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    pub stderr: Option<OwnedFd>,
}

impl Streams {
    pub fn pipes(has_input: bool, user: &User) -> rustix::io::Result<Self> {
        let pipe = || {
            let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
            // Otherwise the user could not open /dev/stdout.
            fchown(&reader, Some(user.uid), Some(user.gid))?;
            Ok::<_, Errno>((reader, writer))
        };
        let output_pipe = || if user.uid.is_root() { pipe_for_any_writer() } else { pipe() };
        let (input, stdin) = if has_input {
            pipe().map(|(reader, writer)| (reader, Some(writer)))?
        } else {
            (open("/dev/null", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?, None)
        };
        let ((stdout, output), (stderr, errors)) = (output_pipe()?, output_pipe()?);
        for ours in stdin.iter().chain([&stdout, &stderr]) {
            fcntl_setfl(ours, OFlags::NONBLOCK)?;
        }
        Ok(Self { theirs: [input, output, errors], stdin, stdout, stderr: Some(stderr) })
    }

    pub fn terminal(size: TerminalSize, user: &User) -> std::io::Result<Self> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::unlockpt(&master)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        fchown(&device, Some(user.uid), None)?;
        let mut settings = tcgetattr(&device)?;
        // Without this a backspace would erase one byte of a character.
        settings.input_modes |= InputModes::IUTF8;
        tcsetattr(&device, OptionalActions::Now, &settings)?;
        resize(&master, size)?;
        fcntl_setfl(&master, OFlags::NONBLOCK)?;
        let theirs = [device.try_clone()?, device.try_clone()?, device];
        Ok(Self { theirs, stdin: Some(master.try_clone()?), stdout: master, stderr: None })
    }
}

/// Lets root's command open /dev/stdout after `su` too. It is a named pipe, since gVisor cannot change another's mode.
fn pipe_for_any_writer() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let path = format!("/dev/.sandlot-pipe-{}", rustix::thread::gettid().as_raw_pid());
    mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
    let end = |access| open(&path, access | OFlags::CLOEXEC, Mode::empty());
    let ends = end(OFlags::RDONLY | OFlags::NONBLOCK).and_then(|reader| Ok((reader, end(OFlags::WRONLY)?)));
    unlink(&path)?;
    let (reader, writer) = ends?;
    fchmod(&reader, Mode::from(0o622))?;
    Ok((reader, writer))
}

pub fn resize(master: impl AsFd, size: TerminalSize) -> rustix::io::Result<()> {
    tcsetwinsize(master, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 })
}
