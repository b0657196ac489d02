//! Snapshots and images that the database has no record of, and that may be somebody's work.
//!
//! They stay where they are, and the file `set-aside` lists them so that no later start takes them for what a
//! crash left. A database that has their records finds them in place. Only the operator deletes them.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use sandlot_core::{Error, Result};

use crate::{Store, write_durably};

const FILE: &str = "set-aside";

impl Store {
    /// Takes the names of all that has no record in one directory of the data directory, at a start. Returns those
    /// that are known to be left over, and sets the rest aside.
    pub fn leftovers_among(&self, directory: &str, unrecorded: Vec<String>) -> Result<Vec<String>> {
        let (data_dir, prefix) = (&self.mark.data_dir, format!("{directory}/"));
        let failed = |cause| Error::unavailable(format!("cannot use {}: {cause}", data_dir.join(FILE).display()));
        let text = match std::fs::read_to_string(data_dir.join(FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(failed)?,
        };
        let before: BTreeSet<_> = text.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect();
        let (leftovers, aside): (Vec<_>, Vec<_>) =
            unrecorded.into_iter().partition(|name| self.is_paired() && !before.contains(&format!("{prefix}{name}")));

        let mut after: BTreeSet<_> = before.iter().filter(|line| !line.starts_with(&prefix)).cloned().collect();
        after.extend(aside.iter().map(|name| format!("{prefix}{name}")));
        if after != before {
            write_durably(data_dir, FILE, &Vec::from_iter(after).join("\n")).map_err(failed)?;
        }
        if !aside.is_empty() {
            tracing::warn!(
                "the database has no record of {} of the {directory}. They are set aside, and listed in {}: start \
                 with the database that knows them to have them back, or stop the server and delete them",
                aside.len(),
                data_dir.join(FILE).display()
            );
        }
        for name in &leftovers {
            tracing::info!("removing {prefix}{name}, which an unfinished operation left");
        }
        Ok(leftovers)
    }
}
