//! The host's programs that a node runs.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::{Context, Error, Result};

/// Searched after `PATH`, which under `sudo` or a service manager often lacks them.
const SYSTEM_DIRECTORIES: [&str; 4] = ["/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin"];
const DEADLINE: Duration = Duration::from_secs(60);

/// The error names the command that installs the Debian or Ubuntu `package`.
pub fn find(name: &str, package: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .chain(SYSTEM_DIRECTORIES.map(PathBuf::from))
        .map(|directory| directory.join(name))
        .find(|program| program.is_absolute() && program.is_file())
        .ok_or_else(|| Error::Unavailable(format!("{name} is not installed; run: sudo apt-get install {package}")))
}

/// Runs a short-lived tool and returns what it printed. A failure quotes its error output.
pub async fn output(command: &mut Command) -> Result<String> {
    let program = Path::new(command.as_std().get_program()).file_name().unwrap_or_default();
    let doing = format!("running {}", program.display());
    let finished = tokio::time::timeout(DEADLINE, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let finished = finished.context(&doing)?.context(&doing)?;
    if !finished.status.success() {
        return Err(Error::host(doing, format!("{}: {}", finished.status, String::from_utf8_lossy(&finished.stderr))));
    }
    Ok(String::from_utf8_lossy(&finished.stdout).into_owned())
}
