//! The programs that SSH clients expect on a server, and that most images lack.
//!
//! They are this same binary, run as an ordinary command, so each has its user's rights and no others.

mod scp;
mod sftp;
mod sftp_wire;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;

use sandlot_protocol::ssh::{OWN_PROGRAM, SCP_FLAG, SFTP_FLAG};

/// Runs the program that the arguments name, if they name one.
pub fn run() -> Option<io::Result<()>> {
    let mut arguments = std::env::args_os().skip(1);
    let (flag, rest) = (arguments.next()?, arguments.next());
    // Not through `io::stdout`, which looks for line ends in all that it is given.
    let output = || io::stdout().as_fd().try_clone_to_owned().map(File::from);
    match (flag.to_str()?, rest) {
        (SFTP_FLAG, None) => Some(output().and_then(|output| sftp::serve(io::stdin().lock(), output))),
        (SCP_FLAG, Some(line)) => Some(output().and_then(|output| scp::serve(&line, io::stdin().lock(), output))),
        _ => None,
    }
}

/// The runtimes install the agent for root alone, unless it is the image's own copy, which is read-only.
pub fn let_users_run() {
    if fs::metadata(OWN_PROGRAM).is_ok_and(|own| own.permissions().mode() & 0o001 == 0)
        && let Err(error) = fs::set_permissions(OWN_PROGRAM, Permissions::from_mode(0o755))
    {
        eprintln!("sandlot agent: only root will be able to use SFTP: {error}");
    }
}
