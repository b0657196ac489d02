//! The names of signals. The guest is Linux whatever the server is, so the numbers are Linux's.

use sandlot_api::processes::Signal;
use sandlot_core::{Error, Result};

const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
                     TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

fn all() -> impl Iterator<Item = (&'static str, i32)> {
    NAMES.split(' ').zip(1..)
}

pub(crate) fn name(number: i32) -> String {
    let name = all().find_map(|(name, known)| (known == number).then_some(name));
    name.map_or_else(|| format!("SIG{number}"), |name| format!("SIG{name}"))
}

pub(crate) fn number(signal: &Signal) -> Result<i32> {
    let text = match signal {
        Signal::Name(name) => name.trim().to_ascii_uppercase(),
        Signal::Number(number) => number.to_string(),
    };
    let text = text.strip_prefix("SIG").unwrap_or(&text);
    let found = all().find_map(|(name, number)| (name == text || text.parse() == Ok(number)).then_some(number));
    found.ok_or_else(|| Error::invalid("signal must be a name such as SIGTERM, or a number from 1 to 31"))
}
