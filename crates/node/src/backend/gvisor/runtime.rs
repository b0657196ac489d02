//! The programs of one gVisor release.
//!
//! A checkpoint restores only with the release that made it. So each slot and each snapshot holds
//! hard links to all of its programs, side by side, and no upgrade of the host can take one away.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::backend::releases::GVISOR_DATE;
use crate::host::{Pins, files, programs};
use crate::{Context, Error, Result};

pub const RUNSC: &str = "runsc";
/// Where a release keeps its helper programs, beside `runsc`.
const HELPERS: &str = "gvisor-bin";
/// The helper that is gVisor's kernel. In a slot this name is [`SENTRY_WRAPPER`]'s.
const SENTRY: &str = "gvisor_sentry";
const WRAPPED_SENTRY: &str = "gvisor_sentry.real";
const SENTRY_WRAPPER: &str = include_str!("sentry_wrapper.sh");

/// Debian's release. Debian 12's own is from 2022 and cannot take snapshots.
const OLDEST: u32 = 20240729;
/// From this release on, an EROFS root gets a write layer only through [`SENTRY_WRAPPER`].
const FIRST_TO_NEED_WRAPPER: u32 = 20241217;

/// The two kinds of release that can run a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// The single file of 2024, which Debian ships.
    Legacy,
    /// The pinned release or a later one, with its helper programs.
    Current,
}

impl Generation {
    /// That of the programs in a slot or a snapshot.
    pub fn of(dir: &Path) -> Self {
        if dir.join(SENTRY).exists() { Self::Current } else { Self::Legacy }
    }
}

/// A release that is installed on the host and is known to suit.
pub struct Runsc {
    pub program: PathBuf,
    /// The first line of `runsc --version`.
    pub version: String,
    pub generation: Generation,
}

impl Runsc {
    pub async fn inspect(program: &Path) -> Result<Self> {
        let unusable = |why: String| Error::Unavailable(format!("{} {why}", program.display()));
        let banner = programs::output(Command::new(program).arg("--version")).await;
        let banner = banner.map_err(|cause| unusable(format!("does not run ({cause})")))?;
        let version = banner.lines().next().unwrap_or_default().to_owned();
        let program = program.canonicalize().context("finding runsc")?;
        let has_helpers = program.with_file_name(HELPERS).join(SENTRY).is_file();
        let generation = generation(release_date(&version), has_helpers).map_err(unusable)?;
        Ok(Self { program, version, generation })
    }

    /// Copies the programs to the data disk. Returns each one's name in a slot, and its copy. It blocks on file I/O.
    pub fn pin(&self, pins: &Pins) -> Result<Vec<(String, PathBuf)>> {
        let mut pinned = vec![(RUNSC.to_owned(), pins.pin(&self.program)?)];
        if self.generation == Generation::Current {
            for helper in fs::read_dir(self.program.with_file_name(HELPERS)).context("listing gVisor's programs")? {
                let helper = helper.context("listing gVisor's programs")?;
                let name = helper.file_name().to_string_lossy().into_owned();
                pinned.push((if name == SENTRY { WRAPPED_SENTRY.to_owned() } else { name }, pins.pin(&helper.path())?));
            }
            let wrapper = pins.pin_bytes(SENTRY_WRAPPER.as_bytes())?;
            fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)).context("pinning gVisor's programs")?;
            pinned.push((SENTRY.to_owned(), wrapper));
        }
        Ok(pinned)
    }
}

/// Links the programs of a slot or a snapshot into another. They are its only executable files.
pub fn link_programs(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)?.flatten() {
        // A running slot's other files come and go.
        if entry.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o100 != 0) {
            files::link_or_copy(&entry.path(), &to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// A build from source may have no date. The error says why the release cannot be used.
fn generation(released: Option<u32>, has_helpers: bool) -> Result<Generation, String> {
    match released {
        Some(date @ ..OLDEST) => Err(format!(
            "is from {date}, and Sandlot needs {OLDEST} or later; on Debian 12, run: sudo apt-get install -t \
             bookworm-backports runsc"
        )),
        Some(..FIRST_TO_NEED_WRAPPER) => Ok(Generation::Legacy),
        Some(date @ ..GVISOR_DATE) => {
            Err(format!("is from {date}, which cannot give a guest a disk; Sandlot needs {GVISOR_DATE} or later"))
        }
        _ if has_helpers => Ok(Generation::Current),
        Some(_) => Err(format!("lacks its helper programs: put the release's {HELPERS} directory beside it")),
        None => Ok(Generation::Legacy),
    }
}

fn release_date(version: &str) -> Option<u32> {
    let numbers = version.split(|character: char| !character.is_ascii_digit());
    numbers.filter(|digits| digits.len() == 8 && digits.starts_with("20")).find_map(|digits| digits.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_date_is_read_from_official_and_debian_builds() {
        assert_eq!(release_date("runsc version release-20260817.0"), Some(20260817));
        assert_eq!(release_date("runsc version 0.0~20221219.0"), Some(20221219));
        assert_eq!(release_date("runsc version VERSION_MISSING"), None);
    }

    #[test]
    fn only_releases_that_can_boot_a_guest_are_accepted() {
        assert_eq!(generation(Some(20240729), false), Ok(Generation::Legacy));
        assert_eq!(generation(Some(GVISOR_DATE), true), Ok(Generation::Current));
        assert_eq!(generation(None, true), Ok(Generation::Current));
        for (date, has_helpers, cause) in [
            (20221219, false, "backports"),
            (20241217, false, "cannot give a guest a disk"),
            (20260727, true, "cannot give a guest a disk"),
            (GVISOR_DATE, false, HELPERS),
        ] {
            assert!(generation(Some(date), has_helpers).unwrap_err().contains(cause), "{date}");
        }
    }
}
