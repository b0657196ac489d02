//! Debian's signed archive, reached through `mmdebstrap`.

mod default_image;
mod keys;

use std::collections::VecDeque;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use self::keys::keyring;
use crate::error::Context;
use crate::{Error, Progress, Result};

const SUITE: &str = "trixie";

const MAX_SILENCE: Duration = Duration::from_secs(15 * 60);
const REPORT_EVERY: Duration = Duration::from_secs(3);
const LINES_KEPT_FOR_ERRORS: usize = 20;

/// Unpacks the packages that an apt name or pattern matches, without their dependencies or scripts.
pub async fn unpack_package(pattern: &str, into: &Path, progress: &Progress) -> Result<()> {
    let keys = keys_directory()?;
    download(&keyring(keys.path(), progress).await?, pattern, into, progress).await
}

async fn download(keyring: &Path, pattern: &str, into: &Path, progress: &Progress) -> Result<()> {
    // `mmdebstrap` sets up an apt that knows the suite, its mirror and its keys; the hook borrows it.
    const HOOK: &str = r#"--extract-hook=cd "$1/tmp" && APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get \
        -o APT::Sandbox::User=root download "$SANDLOT_PATTERN" >&2 &&
        for package in ./*.deb; do dpkg-deb --extract "$package" "$SANDLOT_INTO" || exit; done"#;
    let into =
        fs::create_dir_all(into).and_then(|()| into.canonicalize()).context("making a directory for packages")?;
    let mut command = mmdebstrap(keyring);
    command
        .args(["--variant=extract", "--include=debian-archive-keyring", HOOK, SUITE, "/dev/null"])
        .env("SANDLOT_PATTERN", pattern)
        .env("SANDLOT_INTO", into);
    run(command, progress).await
}

/// Open to all, because apt checks signatures as an unprivileged user.
fn keys_directory() -> Result<TempDir> {
    tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o755))
        .tempdir()
        .context("making a directory for keys")
}

fn mmdebstrap(keyring: &Path) -> Command {
    let mut command = Command::new("mmdebstrap");
    // Left to itself it would name the host's keyring in the image's sources.
    command.args(["--verbose", "--skip=check/signed-by"]);
    // The file and its directory take the place of the two kinds of keyring that the host's apt trusts.
    command.args(keyring.ancestors().take(2).map(|path| format!("--keyring={}", path.display())));
    // It would clamp the times of Python's sources, and so void their bytecode.
    command.env_remove("SOURCE_DATE_EPOCH");
    if std::env::var_os("TMPDIR").is_none() {
        // /tmp may be in memory.
        command.env("TMPDIR", "/var/tmp");
    }
    command
}

/// Asks the child to stop when dropped. Killed outright, `mmdebstrap` would leave its directory behind.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

/// How `mmdebstrap` ended.
struct Ending {
    status: ExitStatus,
    last_lines: Vec<String>,
}

impl Ending {
    fn error(&self) -> Error {
        Error::Unavailable(format!("mmdebstrap failed ({}):\n{}", self.status, self.last_lines.join("\n")))
    }
}

async fn run(command: Command, progress: &Progress) -> Result<()> {
    let ending = run_to_end(command, progress).await?;
    if ending.status.success() { Ok(()) } else { Err(ending.error()) }
}

async fn run_to_end(mut command: Command, progress: &Progress) -> Result<Ending> {
    let mut child = match command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            return Err(Error::Unavailable("mmdebstrap is missing; run `sudo apt-get install mmdebstrap`".into()));
        }
        other => Running(other.context("starting mmdebstrap")?),
    };
    let mut lines = BufReader::new(child.0.stderr.take().expect("piped above")).split(b'\n');
    let (mut tail, mut reported) = (VecDeque::new(), Instant::now());
    let silent = |_| Error::Unavailable(format!("mmdebstrap said nothing for {} s", MAX_SILENCE.as_secs()));
    while let Some(line) =
        tokio::time::timeout(MAX_SILENCE, lines.next_segment()).await.map_err(silent)?.context("reading mmdebstrap")?
    {
        let line = String::from_utf8_lossy(&line).trim().to_owned();
        let is_news = ["Get:", "Unpacking ", "Setting up "].iter().any(|start| line.starts_with(start));
        if is_news && reported.elapsed() >= REPORT_EVERY {
            progress.say(&line);
            reported = Instant::now();
        }
        if tail.len() == LINES_KEPT_FOR_ERRORS {
            tail.pop_front();
        }
        tail.push_back(line);
    }
    Ok(Ending { status: child.0.wait().await.context("waiting for mmdebstrap")?, last_lines: tail.into() })
}
