//! Lets an image that holds an older agent run the node's current one.
//!
//! gVisor can start only what is in the image, and images outlive releases. So the node passes
//! its own agent as standard input, with this flag, and whichever agent the image holds hands over
//! to it. Every image depends on this exchange: it can never change.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

const FLAG: &str = "--agent-on-stdin";
const CURRENT: &str = "/.sandlot/current";

/// Returns if this agent is the one to run; otherwise becomes the other, with the same arguments less the flag.
pub fn to_agent_on_stdin() -> io::Result<()> {
    if !std::env::args().any(|argument| argument == FLAG) {
        return Ok(());
    }
    let mut offered = Vec::new();
    io::stdin().read_to_end(&mut offered)?;
    if offered == fs::read(sandlot_protocol::link::AGENT_PATH)? {
        return Ok(());
    }
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o700).open(CURRENT)?.write_all(&offered)?;
    let arguments = std::env::args().skip(1).filter(|argument| argument != FLAG);
    Err(Command::new(CURRENT).args(arguments).stdin(Stdio::null()).exec())
}
