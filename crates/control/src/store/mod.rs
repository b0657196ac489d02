//! The SQLite database. Each feature keeps its own SQL.
//!
//! One connection writes, so writers queue here and never meet a busy database; others read beside
//! it. A commit survives the daemon's death at once. It survives a power cut after [`Store::flush`],
//! which runs outside the writer, so an operation of several commits waits for the disk once and
//! holds nobody up while it does.

mod migrations;

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandlot_node::steps;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteRow, SqliteSynchronous};
use sqlx::{ConnectOptions, Row, Sqlite, SqlitePool};

pub use migrations::check_data_dir;

use crate::{Error, Result};

const DATABASE: &str = "sandlot.db";
const JOURNAL: &str = "sandlot.db-wal";
const READERS: u32 = 4;
const MAX_WAIT: Duration = Duration::from_secs(60);

pub(crate) type Transaction = sqlx::Transaction<'static, Sqlite>;

#[derive(Clone)]
pub(crate) struct Store {
    reader: SqlitePool,
    writer: SqlitePool,
    journal: PathBuf,
}

impl Store {
    pub(crate) async fn open(data_dir: &Path) -> Result<Self> {
        check_data_dir(data_dir).await?;
        let path = data_dir.join(DATABASE);
        // It holds sandboxes' variables. SQLite gives its side files the same mode.
        if !path.exists() {
            fs::create_dir_all(data_dir)
                .and_then(|()| File::options().append(true).create(true).mode(0o600).open(&path))
                .map_err(|cause| unusable(&path, cause))?;
        }
        let options = SqliteConnectOptions::new().filename(&path).busy_timeout(MAX_WAIT).disable_statement_logging();
        let pool = |connections| {
            SqlitePoolOptions::new()
                .max_connections(connections)
                .acquire_timeout(MAX_WAIT)
                .test_before_acquire(false)
                .idle_timeout(None)
                .max_lifetime(None)
        };
        let writing = options.clone().journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Normal);
        let writer = pool(1).connect_with(writing).await.map_err(|cause| unusable(&path, cause))?;
        migrations::migrator().run(&writer).await.map_err(|cause| unusable(&path, cause))?;
        let reader = pool(READERS).connect_with(options.read_only(true)).await?;
        Ok(Self { reader, writer, journal: data_dir.join(JOURNAL) })
    }

    pub(crate) fn exists(data_dir: &Path) -> bool {
        data_dir.join(DATABASE).exists()
    }

    pub(crate) fn reader(&self) -> &SqlitePool {
        &self.reader
    }

    /// For a single statement. While holding a transaction, use that instead: there is one connection.
    pub(crate) fn writer(&self) -> &SqlitePool {
        &self.writer
    }

    /// Takes the write lock at once, since key recovery may write from another process.
    pub(crate) async fn begin(&self) -> Result<Transaction> {
        steps::reach("write database")?;
        Ok(self.writer.begin_with("BEGIN IMMEDIATE").await?)
    }

    /// Makes every commit so far survive a power cut. Each is still in the journal, or SQLite has
    /// synced it into the database itself. The journal carries none of SQLite's file locks, so
    /// opening and closing it here disturbs nothing.
    pub(crate) async fn flush(&self) -> Result<()> {
        steps::reach("sync database")?;
        let journal = self.journal.clone();
        let synced = tokio::task::spawn_blocking(move || File::open(journal)?.sync_data()).await;
        synced.unwrap_or_else(|cause| Err(cause.into())).map_err(|cause| Error::internal("syncing its database", cause))
    }

    /// Commits and flushes.
    pub(crate) async fn commit_durably(&self, transaction: Transaction) -> Result<()> {
        transaction.commit().await?;
        self.flush().await
    }

    /// The last connection to close folds the journal into the database, and only the writer can.
    pub(crate) async fn close(&self) {
        self.reader.close().await;
        self.writer.close().await;
    }
}

/// For the operator, at start.
fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot use the database {}: {cause}", path.display()))
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::internal("encoding a record", cause))
}

pub(crate) fn json_column<T: DeserializeOwned>(row: &SqliteRow, column: &str) -> sqlx::Result<T> {
    serde_json::from_str(row.try_get(column)?).map_err(|cause| sqlx::Error::Decode(cause.into()))
}

pub(crate) fn id_column<T: From<String>>(row: &SqliteRow, column: &str) -> sqlx::Result<T> {
    row.try_get::<String, _>(column).map(T::from)
}

pub(crate) fn optional_id_column<T: From<String>>(row: &SqliteRow, column: &str) -> sqlx::Result<Option<T>> {
    Ok(row.try_get::<Option<String>, _>(column)?.map(T::from))
}
