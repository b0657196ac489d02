//! The database: SQLite in the data folder, or PostgreSQL. Each feature keeps its own SQL, which both must accept.
//!
//! Writers take turns, so a transaction sees no change but its own; others read beside it. A commit
//! survives the daemon's death at once, and a power cut after [`Store::flush`].

mod dump;
pub(crate) mod mark;
mod migrations;
mod pairing;
mod postgres;
mod query;
mod row;
mod sqlite;
#[cfg(test)]
pub(crate) mod testing;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sandlot_node::steps;
use serde::Serialize;

pub(crate) use self::dump::{dump, is_database_file};
use self::mark::Mark;
pub(crate) use self::pairing::write_durably;
use self::postgres::Postgres;
pub(crate) use self::postgres::is_outage;
pub(crate) use self::query::{Executor, Query, query, query_as, query_scalar};
pub(crate) use self::row::{FromRow, Row, id_column, json_column, optional_id_column};
use self::sqlite::Sqlite;
use crate::{Error, Result, Settings};

/// For a turn to write, and for PostgreSQL's answer to a statement.
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) database: Database,
    mark: Arc<Mark>,
}

#[derive(Clone)]
pub(crate) enum Database {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Opener {
    Server,
    /// One of a cluster, by name.
    Node(String),
    /// An API replica, which has no data folder.
    Replica,
    /// Another process, while the server may be running.
    Tool,
}

impl Opener {
    /// The server that these settings describe.
    pub(crate) fn of(settings: &Settings) -> Self {
        settings.cluster.as_ref().map_or(Self::Server, |node| Self::Node(node.name.clone()))
    }
}

/// Where a statement runs on its own.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    store: &'a Store,
    writes: bool,
}

/// Dropping it rolls it back.
pub(crate) enum Transaction {
    Sqlite(sqlx::SqliteTransaction<'static>),
    Postgres(postgres::Transaction),
}

impl Transaction {
    pub(crate) async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(transaction) => transaction.commit().await,
            Self::Postgres(transaction) => transaction.commit().await,
        }
    }
}

/// Refuses a database that a newer release has written or that does not belong with the data
/// directory. Call it before anything else opens the directory.
pub async fn check_database(settings: &Settings) -> Result<()> {
    if !Store::exists(&settings.data_dir) {
        return check(settings, &Opener::of(settings)).await;
    }
    Store::open(settings, Opener::of(settings)).await?.close().await;
    Ok(())
}

async fn check(settings: &Settings, opener: &Opener) -> Result<()> {
    let data_dir = &settings.data_dir;
    match settings.database_url() {
        Some(_) if *opener != Opener::Replica && sqlite::exists(data_dir) => Err(Error::conflict(format!(
            "{} keeps its records in SQLite, and they cannot be moved to PostgreSQL: leave out --database-url, \
             or choose another --data-dir",
            data_dir.display()
        ))),
        Some(url) => postgres::check(url, data_dir, opener).await,
        None if *opener == Opener::Replica => Err(Error::invalid("an API replica needs --database-url")),
        None if pairing::exists(data_dir) => Err(Error::conflict(format!(
            "{} keeps its records in PostgreSQL: give --database-url, or choose another --data-dir",
            data_dir.display()
        ))),
        None if !sqlite::exists(data_dir) => mark::check_unused(data_dir),
        None if *opener == Opener::Server => mark::check_journal(data_dir).await.and(sqlite::check(data_dir).await),
        None => sqlite::check(data_dir).await,
    }
}

impl Store {
    pub(crate) async fn open(settings: &Settings, opener: Opener) -> Result<Self> {
        check(settings, &opener).await?;
        let is_server = matches!(opener, Opener::Server | Opener::Node(_));
        let database = match settings.database_url() {
            Some(url) => Database::Postgres(Postgres::open(url, &settings.data_dir, opener).await?),
            None => Database::Sqlite(Sqlite::open(&settings.data_dir).await?),
        };
        let store = Self { database, mark: Arc::new(Mark::new(settings)) };
        if is_server && let Err(error) = store.check_mark().await {
            store.close().await;
            return Err(error);
        }
        Ok(store)
    }

    pub(crate) fn exists(data_dir: &Path) -> bool {
        sqlite::exists(data_dir) || pairing::exists(data_dir)
    }

    /// From now on a node writes only while its name belongs to this folder.
    pub(crate) fn fence(&self, folder_id: &str) {
        if let Database::Postgres(database) = &self.database {
            database.folder_id.get_or_init(|| folder_id.to_owned());
        }
    }

    pub(crate) fn reader(&self) -> Side<'_> {
        Side { store: self, writes: false }
    }

    /// For a single statement. While holding a transaction, use that instead: it has the turn.
    pub(crate) fn writer(&self) -> Side<'_> {
        Side { store: self, writes: true }
    }

    /// For a cluster's write of one row that no transaction relies on, and that must not wait for any.
    pub(crate) fn out_of_turn(&self) -> Side<'_> {
        self.reader()
    }

    pub(crate) async fn begin(&self) -> Result<Transaction> {
        steps::reach("write database")?;
        let mut transaction = match &self.database {
            Database::Sqlite(database) => Transaction::Sqlite(database.begin().await?),
            Database::Postgres(database) => Transaction::Postgres(database.begin().await?),
        };
        self.count_generation(&mut transaction).await?;
        Ok(transaction)
    }

    /// For several reads of one moment. It holds up no writer.
    pub(crate) async fn begin_reading(&self) -> Result<Transaction> {
        Ok(match &self.database {
            Database::Sqlite(database) => Transaction::Sqlite(database.reader.begin().await?),
            Database::Postgres(database) => Transaction::Postgres(database.begin_reading().await?),
        })
    }

    /// Makes every commit so far survive a power cut. A copy of the database that lacks one is refused from now on.
    pub(crate) async fn flush(&self) -> Result<()> {
        steps::reach("sync database")?;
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
    pub(crate) async fn commit_durably(&self, transaction: Transaction) -> Result<()> {
        transaction.commit().await?;
        self.flush().await
    }

    pub(crate) async fn close(&self) {
        match &self.database {
            Database::Sqlite(database) => database.close().await,
            Database::Postgres(database) => database.close().await,
        }
    }
}

/// For the operator, at start.
fn unusable(database: impl Display, cause: impl Display) -> Error {
    Error::unavailable(format!("cannot use the database {database}: {cause}"))
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::internal("encoding a record", cause))
}
