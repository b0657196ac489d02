//! The database: SQLite in the data directory, or PostgreSQL. Each feature keeps its own SQL, which both must accept.
//!
//! SQLite has one writer at a time, but PostgreSQL's transactions run side by side. So a transaction that reads
//! something and then writes on the strength of it must first take a [`Transaction::lock`].
//!
//! A commit survives the daemon's death at once, and a power cut after [`Store::flush`].

mod dump;
mod error;
pub mod mark;
mod migrations;
mod pairing;
mod postgres;
mod query;
mod row;
pub mod server_row;
mod set_aside;
mod sqlite;
pub mod testing;
mod vault;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandlot_core::{Error, Result, failpoints};
use serde::Serialize;

pub use self::dump::{dump, is_database_file};
use self::error::for_caller;
use self::mark::Mark;
pub use self::pairing::write_durably;
use self::postgres::Postgres;
pub use self::query::{Executor, Query, query, query_as, query_scalar};
pub use self::row::{FromRow, Row, damaged, id_column, json_column, optional_id_column};
use self::sqlite::Sqlite;
pub use self::vault::{Sealed, Vault};

/// The longest wait to begin a transaction, for a lock, or for PostgreSQL's answer to a statement.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Not `Debug`: the URL may hold a password.
#[derive(Clone, Default)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// PostgreSQL, in place of SQLite in the data directory.
    pub database_url: Option<String>,
}

impl Settings {
    pub fn database_url(&self) -> Option<&str> {
        self.database_url.as_deref().map(str::trim).filter(|url| !url.is_empty())
    }
}

#[derive(Clone)]
pub struct Store {
    database: Database,
    mark: Arc<Mark>,
}

#[derive(Clone)]
enum Database {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

/// The kind of process that opens the database.
#[derive(Clone, PartialEq, Eq)]
pub enum Role {
    Server,
    /// One of a cluster, by name.
    Node(String),
    /// An API replica, which has no data directory.
    Replica,
    /// A command such as `sandlot backup`, while the server may be running.
    Tool,
}

impl Role {
    /// What a process with a data directory is called in the table `write_slots`.
    fn writer_name(&self) -> Option<&str> {
        match self {
            Self::Server => Some(""),
            Self::Node(name) => Some(name),
            Self::Replica | Self::Tool => None,
        }
    }
}

/// Runs a statement outside any transaction.
#[derive(Clone, Copy)]
pub struct Handle<'a> {
    store: &'a Store,
    mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Read,
    Write,
    UnconfirmedWrite,
}

/// Dropping it rolls it back.
pub struct Transaction(Open);

enum Open {
    Sqlite(sqlx::SqliteTransaction<'static>),
    Postgres(postgres::Transaction),
}

impl Transaction {
    /// Waits until no other transaction holds the lock of this kind and id, and holds it until this one ends.
    /// Statements after it see all that the last holder wrote. Take it as late as possible.
    pub async fn lock(&mut self, kind: &str, id: &str) -> Result<()> {
        self.take_lock("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", kind, id).await
    }

    /// The same, except that those who take it this way do not wait for each other.
    pub async fn lock_shared(&mut self, kind: &str, id: &str) -> Result<()> {
        self.take_lock("SELECT pg_advisory_xact_lock_shared(hashtextextended($1, 0))", kind, id).await
    }

    async fn take_lock(&mut self, sql: &'static str, kind: &str, id: &str) -> Result<()> {
        let (Open::Postgres(transaction), name) = (&mut self.0, format!("{kind} {id}")) else { return Ok(()) };
        // Taking it again would keep others waiting for one more round trip.
        if transaction.locks.insert((sql, name.clone())) {
            query(sql).bind(name).execute(self).await?;
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        let committed = match self.0 {
            Open::Sqlite(transaction) => transaction.commit().await,
            Open::Postgres(transaction) => transaction.commit().await,
        };
        committed.map_err(for_caller)
    }
}

/// Refuses a database that a newer release has written or that does not belong with the data
/// directory. Call it before anything else opens the directory.
pub async fn check_database(settings: &Settings, role: Role) -> Result<()> {
    if !Store::exists(&settings.data_dir) {
        return check(settings, &role).await;
    }
    Store::open(settings, role).await?.close().await;
    Ok(())
}

async fn check(settings: &Settings, role: &Role) -> Result<()> {
    let data_dir = &settings.data_dir;
    match settings.database_url() {
        Some(_) if *role != Role::Replica && sqlite::exists(data_dir) => Err(Error::conflict(format!(
            "{} keeps its records in SQLite, and they cannot be moved to PostgreSQL: leave out --database-url, \
             or choose another --data-dir",
            data_dir.display()
        ))),
        Some(url) => postgres::check(url, data_dir, role).await,
        None if *role == Role::Replica => Err(Error::invalid("an API replica needs --database-url")),
        None if pairing::exists(data_dir) => Err(Error::conflict(format!(
            "{} keeps its records in PostgreSQL: give --database-url, or choose another --data-dir",
            data_dir.display()
        ))),
        None if !sqlite::exists(data_dir) => mark::check_unused(data_dir),
        None if *role == Role::Server => mark::check_journal(data_dir).await.and(sqlite::check(data_dir).await),
        None => sqlite::check(data_dir).await,
    }
}

impl Store {
    pub async fn open(settings: &Settings, role: Role) -> Result<Self> {
        check(settings, &role).await?;
        let (is_server, mark) = (role.writer_name().is_some(), Arc::new(Mark::new(settings, &role)));
        let database = match settings.database_url() {
            Some(url) => Database::Postgres(Postgres::open(url, &settings.data_dir, role).await?),
            None => Database::Sqlite(Sqlite::open(&settings.data_dir).await?),
        };
        let store = Self { database, mark };
        if is_server && let Err(error) = store.check_mark().await {
            store.close().await;
            return Err(error);
        }
        Ok(store)
    }

    pub fn exists(data_dir: &Path) -> bool {
        sqlite::exists(data_dir) || pairing::exists(data_dir)
    }

    /// From now on a node writes only while its name belongs to this directory.
    pub fn fence(&self, identity: &str) {
        if let Database::Postgres(database) = &self.database {
            database.node_identity.get_or_init(|| identity.to_owned());
        }
    }

    pub fn reader(&self) -> Handle<'_> {
        Handle { store: self, mode: Mode::Read }
    }

    /// For a single statement. While holding a transaction use that instead, or SQLite would wait for it.
    pub fn writer(&self) -> Handle<'_> {
        Handle { store: self, mode: Mode::Write }
    }

    /// A write in one round trip, for one that is harmless to repeat. It may have taken effect although it
    /// reports an error, and it is allowed even to a node that has been replaced.
    pub fn unconfirmed_writer(&self) -> Handle<'_> {
        Handle { store: self, mode: Mode::UnconfirmedWrite }
    }

    pub async fn begin(&self) -> Result<Transaction> {
        failpoints::reach("write database")?;
        let begun = match &self.database {
            Database::Sqlite(database) => database.begin(self.mark.id()).await.map(Open::Sqlite),
            Database::Postgres(database) => database.begin(self.is_paired()).await.map(Open::Postgres),
        };
        begun.map(Transaction).map_err(for_caller)
    }

    /// For several reads of one moment. It holds up no writer.
    pub async fn begin_reading(&self) -> Result<Transaction> {
        let begun = match &self.database {
            Database::Sqlite(database) => database.reader.begin().await.map(Open::Sqlite),
            Database::Postgres(database) => database.begin_reading().await.map(Open::Postgres),
        };
        begun.map(Transaction).map_err(for_caller)
    }

    /// Makes every commit so far survive a power cut. A copy of the database that lacks one is refused from now on.
    pub async fn flush(&self) -> Result<()> {
        failpoints::reach("sync database")?;
        // Read before the sync, so that the mark never gets ahead of what is on disk.
        let generation = self.generation().await;
        self.sync().await?;
        // The commits are safe, so the caller has succeeded. The next flush brings the mark up to date.
        if let Err(error) = generation.and_then(|generation| self.mark.advance(generation)) {
            tracing::warn!(%error, "could not note the database's progress in the data directory");
        }
        Ok(())
    }

    /// PostgreSQL has synced at each commit.
    async fn sync(&self) -> Result<()> {
        let Database::Sqlite(database) = &self.database else { return Ok(()) };
        database.flush().await.map_err(|cause| Error::internal("syncing its database", cause))
    }

    /// Commits and flushes.
    pub async fn commit_durably(&self, transaction: Transaction) -> Result<()> {
        transaction.commit().await?;
        self.flush().await
    }

    pub async fn close(&self) {
        match &self.database {
            Database::Sqlite(database) => database.close().await,
            Database::Postgres(database) => database.pool.close().await,
        }
    }
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::internal("encoding a record", cause))
}
