//! Ties a PostgreSQL database to one data folder.
//!
//! A start removes the guests and snapshots that have no record, and ends the records that have no
//! guest. With the wrong database that would be all of both, so each holds the same id.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::{Error, Result};

const FILE: &str = "database-id";

/// The database's id, and whether a folder has taken it.
type Pairing = (String, bool);

pub(super) fn exists(data_dir: &Path) -> bool {
    data_dir.join(FILE).exists()
}

pub(super) fn check(data_dir: &Path, database: &str, found: Option<Pairing>) -> Result<()> {
    let path = data_dir.join(FILE);
    let own = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(read.map_err(|cause| failed(data_dir, cause))?),
    };
    match (own, found) {
        (None, None | Some((_, false))) => Ok(()),
        (Some(own), Some((id, _))) if own.trim() == id => Ok(()),
        (Some(_), _) => Err(Error::conflict(format!(
            "{} keeps its records in another database than {database}. Nothing was changed: check --database-url, \
             or choose another --data-dir",
            data_dir.display()
        ))),
        (None, Some((id, true))) => Err(Error::conflict(format!(
            "the database {database} belongs to another data folder. Nothing was changed: give each server a database \
             of its own. If that folder is lost for good, write {id} into {} to go on without its sandboxes",
            path.display()
        ))),
    }
}

/// The file comes before the database's side, which a start that finds the file sets again.
pub(super) fn claim(data_dir: &Path, database: &str, found: Pairing) -> Result<()> {
    let id = found.0.clone();
    check(data_dir, database, Some(found))?;
    let write = || {
        fs::create_dir_all(data_dir)?;
        let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
        writeln!(file, "{id}")?;
        file.as_file().sync_all()?;
        file.persist(data_dir.join(FILE))?;
        File::open(data_dir)?.sync_all()
    };
    if exists(data_dir) { Ok(()) } else { write().map_err(|cause| failed(data_dir, cause)) }
}

fn failed(data_dir: &Path, cause: io::Error) -> Error {
    Error::unavailable(format!("cannot use {}: {cause}", data_dir.join(FILE).display()))
}
