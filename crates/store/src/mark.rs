//! Proves that a data directory and its database describe the same moment.
//!
//! A start removes what a crash left without a record. With an older copy of the database, or another
//! server's, that would be users' work. So the database counts each directory's transactions, and after
//! each flush the count, or *generation*, is copied into the directory's *mark* file.
//!
//! | At a start | Meaning |
//! |---|---|
//! | The database has no row with the mark's id | It is another directory's, or older than this one |
//! | The mark is ahead of the row's `generation` | The database is an older copy |
//! | The mark is behind the row's `confirmed` | The directory is an older copy |
//!
//! Each is refused until the operator accepts the database. That start, like the first one of a directory
//! that has no mark yet, has no proof: it deletes nothing that lacks a record, and makes a new pair.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use sandlot_core::{Error, Result, Tasks, ids};

use crate::error::for_caller;
use crate::{Database, Role, Settings, Store, query, query_as, sqlite, write_durably};

pub const FILE: &str = "database-mark";
/// The operator makes this file to go on with a database that does not match. One start uses it up.
pub const ACCEPT_FILE: &str = "accept-database";
/// Every release makes this file at its first start, after the database.
const SECRETS_KEY_FILE: &str = crate::vault::KEY_FILE;
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct Mark {
    pub data_dir: PathBuf,
    role: Role,
    /// The directory's id. Set at the opening if the two match, and otherwise by [`Store::pair`].
    id: OnceLock<String>,
    /// The generation in the file.
    written: Mutex<i64>,
}

/// Always of one length, so that an update needs no new space on a full disk.
fn line(id: &str, generation: i64) -> String {
    format!("{id} {generation:020}")
}

fn is_accepted(data_dir: &Path) -> bool {
    data_dir.join(ACCEPT_FILE).exists()
}

fn refusal(data_dir: &Path, problem: &str) -> Error {
    Error::conflict(format!(
        "the database of {} {problem}. Nothing was deleted. Put the right one back and start again. Or, to go on \
         with the database as it is, run `touch {}` and start again: what it has no record of is then set aside",
        data_dir.display(),
        data_dir.join(ACCEPT_FILE).display()
    ))
}

/// Refuses to make a new SQLite database in a directory that has had one.
pub(crate) fn check_unused(data_dir: &Path) -> Result<()> {
    let was_used = [FILE, SECRETS_KEY_FILE].iter().any(|name| data_dir.join(name).exists());
    if was_used && !is_accepted(data_dir) { Err(refusal(data_dir, "is missing (sandlot.db)")) } else { Ok(()) }
}

/// Call it before SQLite opens the database for writing, which would make the damage permanent.
pub(crate) async fn check_journal(data_dir: &Path) -> Result<()> {
    if !sqlite::is_older_than_journal(data_dir).await {
        return Ok(());
    }
    Err(Error::conflict(format!(
        "sandlot.db in {} is older than the journal beside it. Nothing was changed. Put the right sandlot.db back, \
         or move sandlot.db-wal and sandlot.db-shm away, and start again",
        data_dir.display()
    )))
}

/// Whether a backup is between reading the database and opening the files that it names. It locks the mark for that.
///
/// Ask after a record is removed, and delete its files only once the answer is no.
fn is_backup_reading(data_dir: &Path) -> bool {
    File::open(data_dir.join(FILE)).is_ok_and(|mark| matches!(mark.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Mark {
    pub(crate) fn new(settings: &Settings, role: &Role) -> Self {
        Self { data_dir: settings.data_dir.clone(), role: role.clone(), id: OnceLock::new(), written: Mutex::new(0) }
    }

    pub(crate) fn id(&self) -> Option<&str> {
        self.id.get().map(String::as_str)
    }

    fn path(&self) -> PathBuf {
        self.data_dir.join(FILE)
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::unavailable(format!("cannot use {}: {cause}", self.path().display()))
    }

    fn read(&self) -> Result<Option<(String, i64)>> {
        let text = match fs::read_to_string(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|cause| self.failed(cause))?,
        };
        let parsed = text.trim().split_once(' ').and_then(|(id, count)| Some((id.to_owned(), count.parse().ok()?)));
        parsed.map(Some).ok_or_else(|| refusal(&self.data_dir, &format!("cannot be checked, since {FILE} is damaged")))
    }

    /// It does not wait for the disk: a mark that a power cut sets back is still valid.
    pub(crate) fn advance(&self, generation: Option<i64>) -> Result<()> {
        let mut written = self.written.lock();
        let (Some(id), Some(generation)) = (self.id.get(), generation.filter(|new| *new > *written)) else {
            return Ok(());
        };
        let file = File::options().write(true).open(self.path());
        file.and_then(|file| file.write_all_at(line(id, generation).as_bytes(), 0))
            .map_err(|cause| self.failed(cause))?;
        *written = generation;
        Ok(())
    }
}

impl Store {
    pub(crate) async fn check_mark(&self) -> Result<()> {
        let refuse = |problem| Err(refusal(&self.mark.data_dir, problem));
        if is_accepted(&self.mark.data_dir) {
            return Ok(());
        }
        let Some((id, marked)) = self.mark.read()? else {
            // PostgreSQL has been checked by its id, which an operator may write into an empty directory.
            let paired = query("SELECT 1 FROM data_directories WHERE confirmed > 0 LIMIT 1");
            let is_taken =
                matches!(self.database, Database::Sqlite(_)) && paired.fetch_optional(self.reader()).await?.is_some();
            return if is_taken { refuse("belongs to another data directory") } else { Ok(()) };
        };
        match self.generations(&id).await? {
            None => refuse("belongs to another data directory, or is a copy from before this one was last paired"),
            Some((generation, _)) if generation < marked => refuse("is older than the directory"),
            Some((_, confirmed)) if marked < confirmed => refuse("is newer than the directory, which is an older copy"),
            Some(_) => {
                *self.mark.written.lock() = marked;
                self.mark.id.get_or_init(|| id);
                Ok(())
            }
        }
    }

    /// Whether whatever is in the directory without a record is known to be left over, and not somebody's work.
    pub fn is_paired(&self) -> bool {
        self.mark.id.get().is_some()
    }

    /// Call it once all that has no record is set aside. The id is new, so no other copy of the database will match.
    pub async fn pair(&self) -> Result<()> {
        if self.is_paired() {
            return Ok(());
        }
        let (id, data_dir) = (ids::random::<String>(""), &self.mark.data_dir);
        let mut transaction = self.begin().await?;
        if self.mark.role == Role::Server {
            query("DELETE FROM data_directories").execute(&mut transaction).await?;
        }
        query("INSERT INTO data_directories VALUES ($1, 1, 0)").bind(&id).execute(&mut transaction).await?;
        self.commit_durably(transaction).await?;
        write_durably(data_dir, FILE, &line(&id, 1)).map_err(|cause| self.mark.failed(cause))?;
        if is_accepted(data_dir) {
            fs::remove_file(data_dir.join(ACCEPT_FILE)).map_err(|cause| self.mark.failed(cause))?;
        }
        self.mark.id.get_or_init(|| id);
        self.confirm_mark().await
    }

    /// The directory's generation in the database, and the one that is confirmed.
    async fn generations(&self, id: &str) -> Result<Option<(i64, i64)>> {
        let row = query_as(
            "SELECT generation + (SELECT CAST(COALESCE(SUM(commits), 0) AS BIGINT) FROM write_slots WHERE writer = $2), confirmed
             FROM data_directories WHERE id = $1",
        );
        row.bind(id).bind(self.mark.role.writer_name()).fetch_optional(self.reader()).await
    }

    pub(crate) async fn generation(&self) -> Result<Option<i64>> {
        let Some(id) = self.mark.id() else { return Ok(None) };
        Ok(self.generations(id).await?.map(|(generation, _)| generation))
    }

    /// While it is, files whose records are gone must not be deleted.
    pub fn is_being_backed_up(&self) -> bool {
        is_backup_reading(&self.mark.data_dir)
    }

    /// Waits until files whose records are gone may be deleted. Returns false if the server stops first: its next
    /// start deletes them.
    pub async fn wait_for_backup(&self, tasks: &Tasks) -> bool {
        while self.is_being_backed_up() {
            if !tasks.sleep(LOOK_EVERY).await {
                return false;
            }
        }
        true
    }

    /// Puts the mark on disk and tells the database, so that an older copy of the directory is refused from now on.
    pub async fn confirm_mark(&self) -> Result<()> {
        let Some(id) = self.mark.id.get() else { return Ok(()) };
        let behind = self.generations(id).await?.filter(|(generation, confirmed)| confirmed < generation);
        let Some((generation, _)) = behind else { return Ok(()) };
        self.sync().await?;
        self.mark.advance(Some(generation))?;
        let synced = async { tokio::fs::File::open(self.mark.path()).await?.sync_data().await };
        synced.await.map_err(|cause| self.mark.failed(cause))?;
        let is_checkpointed = match &self.database {
            Database::Sqlite(database) => database.checkpoint().await.map_err(for_caller)?,
            Database::Postgres(_) => true,
        };
        // A backup that is reading has copied the mark as it was before.
        if is_checkpointed && !is_backup_reading(&self.mark.data_dir) {
            let confirm = query("UPDATE data_directories SET confirmed = $2 WHERE id = $1 AND confirmed < $2");
            confirm.bind(id).bind(generation).execute(self.unconfirmed_writer()).await?;
        }
        Ok(())
    }
}
