//! Ties a PostgreSQL database to one data directory, or to those of a cluster's nodes.
//!
//! Each holds the same id, so a wrong `--database-url` is refused before a table is made. [`crate::mark`] then
//! tells whether one of the two is an older copy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use sandlot_core::{Error, Result};

use crate::Role;

const FILE: &str = "database-id";

/// The database's id, whether it has been taken, and whether by a cluster.
type Pairing = (String, bool, bool);

pub(crate) fn exists(data_dir: &Path) -> bool {
    data_dir.join(FILE).exists()
}

pub(crate) fn check(data_dir: &Path, database: &str, found: Option<Pairing>, role: &Role) -> Result<()> {
    let refuse = |problem| Err(Error::conflict(format!("the database {database} {problem}. Nothing was changed")));
    let found = match (found, role) {
        (Some((_, _, true)), Role::Server) => {
            return refuse("belongs to a cluster: give --role, or another --database-url");
        }
        (Some((_, true, false)), Role::Node(_) | Role::Replica) => {
            return refuse("belongs to a single server: give the cluster a database of its own");
        }
        (_, Role::Replica) => return Ok(()),
        // A cluster's database has room for any number of directories.
        (found, _) => found.map(|(id, is_taken, is_cluster)| (id, is_taken && !is_cluster)),
    };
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
            "the database {database} belongs to another data directory. Nothing was changed: give each server a database \
             of its own. If that directory is lost for good, write {id} into {} to go on without its sandboxes",
            path.display()
        ))),
    }
}

/// The file comes before the database's side, which a start that finds the file sets again.
pub(crate) fn claim(data_dir: &Path, database: &str, found: Pairing, role: &Role) -> Result<()> {
    let id = found.0.clone();
    check(data_dir, database, Some(found), role)?;
    if *role == Role::Replica || exists(data_dir) {
        return Ok(());
    }
    write_durably(data_dir, FILE, &id).map_err(|cause| failed(data_dir, cause))
}

/// A file of one line, whole or not at all.
pub fn write_durably(dir: &Path, name: &str, line: &str) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    writeln!(file, "{line}")?;
    file.as_file().sync_all()?;
    file.persist(dir.join(name))?;
    File::open(dir)?.sync_all()
}

fn failed(data_dir: &Path, cause: io::Error) -> Error {
    Error::unavailable(format!("cannot use {}: {cause}", data_dir.join(FILE).display()))
}
