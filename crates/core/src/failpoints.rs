//! The steps of a sandbox's life that can fail, named so that a test can fail each in turn.
//!
//! In a debug build, `SANDLOT_FAULT_FILE` names a file that holds `N fail` or `N kill`. The Nth step
//! from then on fails, or kills the daemon, and leaves `hit NAME` in the file. A NAME after the order
//! counts only that step. With `always NAME`, that step fails every time. A release build has none of this.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::process::{Signal, getpid, kill_process};

use crate::Error;

static FILE: LazyLock<Option<Mutex<PathBuf>>> =
    LazyLock::new(|| std::env::var_os("SANDLOT_FAULT_FILE").map(|path| Mutex::new(path.into())));

#[derive(Debug, thiserror::Error)]
#[error("a test made this step fail")]
pub struct InjectedFault {
    pub step: &'static str,
}

impl From<InjectedFault> for Error {
    fn from(fault: InjectedFault) -> Self {
        Self::internal("operating the sandbox", format_args!("{}: {fault}", fault.step))
    }
}

pub fn reach(step: &'static str) -> Result<(), InjectedFault> {
    if !cfg!(debug_assertions) {
        return Ok(());
    }
    let Some(file) = FILE.as_ref().map(Mutex::lock) else {
        return Ok(());
    };
    let order = fs::read_to_string(&*file).unwrap_or_default();
    let failure = || Err(InjectedFault { step });
    if order.strip_prefix("always ") == Some(step) {
        return failure();
    }
    let Some((Ok(left), fault)) = order.split_once(' ').map(|(left, fault)| (left.parse::<u32>(), fault)) else {
        return Ok(());
    };
    if fault.split_once(' ').is_some_and(|(_, only)| only != step) {
        return Ok(());
    }
    if left > 1 {
        let _ = fs::write(&*file, format!("{} {fault}", left - 1));
        return Ok(());
    }
    let _ = fs::write(&*file, format!("hit {step}"));
    if fault.starts_with("kill") {
        let _ = kill_process(getpid(), Signal::KILL);
    }
    failure()
}
