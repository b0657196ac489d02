//! The database in the data directory.
//!
//! One connection writes, so writers queue here and never meet a busy database. The flush runs
//! outside it, so an operation of several commits waits for the disk once and holds nobody up.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use sandlot_core::Result;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Either, Executor, SqliteConnection, SqlitePool};

use crate::error::{for_caller, unusable};
use crate::query::{Outcome, Statement, Value};
use crate::{MAX_WAIT, Row, migrations};

pub(crate) const DATABASE: &str = "sandlot.db";
const JOURNAL: &str = "sandlot.db-wal";
const READERS: u32 = 4;

#[derive(Clone)]
pub(crate) struct Sqlite {
    pub reader: SqlitePool,
    pub writer: SqlitePool,
    journal: PathBuf,
}

pub(crate) fn exists(data_dir: &Path) -> bool {
    data_dir.join(DATABASE).exists()
}

pub(crate) async fn check(data_dir: &Path) -> Result<()> {
    if !exists(data_dir) {
        return Ok(());
    }
    let found = schema_version(data_dir).await.map_err(|cause| unusable(data_dir.join(DATABASE).display(), cause))?;
    migrations::check_known(data_dir.display(), found)
}

/// A connection that changes nothing, so the schema may be an earlier release's.
pub(crate) async fn inspect(data_dir: &Path) -> sqlx::Result<SqliteConnection> {
    // Even a read-only connection makes a journal where there is none, unless told that the file cannot change.
    let closed = !data_dir.join(JOURNAL).exists();
    let options = SqliteConnectOptions::new().filename(data_dir.join(DATABASE)).read_only(true).immutable(closed);
    options.busy_timeout(MAX_WAIT).connect().await
}

/// Whether `sandlot.db` was replaced by an older copy while a crash's journal stayed. SQLite would mix the two.
///
/// A generation is confirmed only after a checkpoint, so the file by itself must have reached it.
pub(crate) async fn is_older_than_journal(data_dir: &Path) -> bool {
    let alone = SqliteConnectOptions::new().filename(data_dir.join(DATABASE)).read_only(true).immutable(true);
    let compare = async {
        let confirmed = highest(inspect(data_dir).await?, "SELECT MAX(confirmed) FROM data_directories").await?;
        let reached = highest(alone.connect().await?, "SELECT MAX(generation) FROM data_directories").await?;
        Ok::<_, sqlx::Error>(reached < confirmed)
    };
    // A crash during a checkpoint leaves a file that cannot be read without its journal.
    data_dir.join(JOURNAL).exists() && compare.await.unwrap_or(false)
}

/// Zero if the database has never been paired.
async fn highest(mut connection: SqliteConnection, sql: &'static str) -> sqlx::Result<i64> {
    let table = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = 'data_directories'");
    let highest: Option<i64> = match table.fetch_optional(&mut connection).await? {
        Some(_) => sqlx::query_scalar(sql).fetch_one(&mut connection).await?,
        None => None,
    };
    connection.close().await?;
    Ok(highest.unwrap_or(0))
}

async fn schema_version(data_dir: &Path) -> sqlx::Result<i64> {
    let mut connection = inspect(data_dir).await?;
    let migrated = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations'");
    let version = match migrated.fetch_optional(&mut connection).await? {
        None => 0,
        Some(_) => sqlx::query_scalar(migrations::NEWEST).fetch_one(&mut connection).await?,
    };
    connection.close().await?;
    Ok(version)
}

impl Sqlite {
    pub(crate) async fn open(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(DATABASE);
        // It holds sandboxes' variables. SQLite gives its side files the same mode.
        if !path.exists() {
            fs::create_dir_all(data_dir)
                .and_then(|()| File::options().append(true).create(true).mode(0o600).open(&path))
                .map_err(|cause| unusable(path.display(), cause))?;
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
        let writer = pool(1).connect_with(writing).await.map_err(|cause| unusable(path.display(), cause))?;
        migrations::for_sqlite().run(&writer).await.map_err(|cause| unusable(path.display(), cause))?;
        let reader = pool(READERS).connect_with(options.read_only(true)).await.map_err(for_caller)?;
        Ok(Self { reader, writer, journal: data_dir.join(JOURNAL) })
    }

    /// Takes the write lock at once, since key recovery may write from another process. It adds to the generation of
    /// the data directory with this id.
    pub(crate) async fn begin(&self, directory_id: Option<&str>) -> sqlx::Result<sqlx::SqliteTransaction<'static>> {
        let mut transaction = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        let count = sqlx::query("UPDATE data_directories SET generation = generation + 1 WHERE id = $1");
        count.bind(directory_id).execute(&mut *transaction).await?;
        Ok(transaction)
    }

    pub(crate) async fn run_alone(&self, statement: Statement, writes: bool) -> sqlx::Result<Outcome> {
        let mut connection = if writes { &self.writer } else { &self.reader }.acquire().await?;
        run(&mut connection, statement).await
    }

    /// Each commit is still in the journal, or SQLite has synced it into the database itself. The
    /// journal carries none of SQLite's file locks, so opening and closing it here disturbs nothing.
    pub(crate) async fn flush(&self) -> io::Result<()> {
        let journal = self.journal.clone();
        tokio::task::spawn_blocking(move || File::open(journal)?.sync_data()).await?
    }

    /// Copies the journal into the database's own file. False if a reader kept it from finishing.
    pub(crate) async fn checkpoint(&self) -> sqlx::Result<bool> {
        let checkpoint = sqlx::query_as("PRAGMA wal_checkpoint(PASSIVE)");
        let (is_blocked, pages, copied): (bool, i64, i64) = checkpoint.fetch_one(&self.writer).await?;
        Ok(!is_blocked && copied == pages)
    }

    /// The last connection to close folds the journal into the database, and only the writer can.
    pub(crate) async fn close(&self) {
        self.reader.close().await;
        self.writer.close().await;
    }
}

pub(crate) async fn run(connection: &mut SqliteConnection, statement: Statement) -> sqlx::Result<Outcome> {
    let query =
        statement.values.into_iter().fold(sqlx::query(AssertSqlSafe(statement.sql)), |query, value| match value {
            Value::Flag(flag) => query.bind(flag),
            Value::Number(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
        });
    let (mut results, mut outcome) = (connection.fetch_many(query), Outcome::default());
    while let Some(result) = results.try_next().await? {
        match result {
            Either::Left(done) => outcome.affected += done.rows_affected(),
            Either::Right(row) => outcome.rows.push(Row::Sqlite(row)),
        }
    }
    Ok(outcome)
}
