//! The database in PostgreSQL, which unlike a file can go away at any moment and come back.

use std::io;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::postgres::{PgConnectOptions, PgDatabaseError, PgPoolOptions};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Either, Executor, PgConnection, PgPool, PgTransaction, Row as _,
};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::query::{Outcome, Statement, Value};
use super::{MAX_WAIT, Opener, Row, migrations, pairing, unusable};
use crate::{Error, Result};

const CONNECTIONS: u32 = 8;
const MAX_CONNECTION_WAIT: Duration = Duration::from_secs(10);
/// How long a member of a cluster that vanishes in its turn holds up the others.
const MAX_IDLE_TURN: Duration = Duration::from_secs(10);
const PAIRING: &str = "SELECT id, claimed, EXISTS (SELECT 1 FROM cluster) FROM pairing";
const PAIRING_BEFORE_CLUSTERS: &str = "SELECT id, claimed, FALSE FROM pairing";
/// Takes the longest idle time in a transaction. A commit that is acknowledged must be on disk, whatever the default.
const SET_UP_SESSION: &str = "SELECT set_config('idle_in_transaction_session_timeout', $1, FALSE),
    CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', FALSE) END";
const SHARED_SESSIONS: &str = "its pooler shares sessions between clients; use session mode, or connect directly";
const TRUSTED_FOR: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// Connection exception, insufficient resources, operator intervention, a standby, an idle transaction ended.
const OUTAGE_CODES: [&str; 5] = ["08", "53", "57", "25006", "25P03"];

#[derive(Clone)]
pub(crate) struct Postgres {
    pool: PgPool,
    /// Holds when a writer last failed to reach the database.
    turn: Arc<Mutex<Option<Instant>>>,
    opener: Opener,
    /// A node's folder, once it has its name. It gets no turn after another has taken that.
    pub(super) folder_id: Arc<OnceLock<String>>,
}

pub(crate) struct Transaction {
    pub(super) inner: PgTransaction<'static>,
    write: Option<Write>,
}

struct Write {
    database: Postgres,
    mark: i64,
    _turn: OwnedMutexGuard<Option<Instant>>,
}

/// The options, and a name for messages that has no password in it.
fn parse(url: &str) -> Result<(PgConnectOptions, String)> {
    let Some(rest) = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://")) else {
        return Err(Error::invalid("database_url must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE"));
    };
    // Part of such a password would be taken for the host, and shown.
    if rest.split_once(['/', '?', '#']).is_some_and(|(_, after_host)| after_host.contains('@')) {
        return Err(Error::invalid(
            "database_url has an @ after its host: percent-encode any @, /, ? or # in a password",
        ));
    }
    let options = PgConnectOptions::from_str(url).map_err(|cause| Error::invalid(format!("database_url: {cause}")))?;
    let host = options.get_socket().map_or(options.get_host().into(), |folder| folder.to_string_lossy());
    let name = format!("{host}:{}/{}", options.get_port(), options.get_database().unwrap_or(options.get_username()));
    // PgBouncer refuses all but a few start-up parameters, so any setting belongs in `SET_UP_SESSION`.
    Ok((options.application_name("sandlot").extra_float_digits(None).disable_statement_logging(), name))
}

pub(super) async fn check(url: &str, data_dir: &Path, opener: &Opener) -> Result<()> {
    let (options, name) = parse(url)?;
    let inspected = async {
        // Not through a pool, which would try again and then report only that time ran out.
        let mut connection = options.connect().await?;
        if shares_its_session(&mut connection, &options).await? {
            return Err(sqlx::Error::Configuration(SHARED_SESSIONS.into()));
        }
        let facts = "SELECT current_setting('server_encoding'), to_regclass('pairing') IS NOT NULL,
                            to_regclass('cluster') IS NOT NULL";
        let (encoding, migrated, knows_clusters): (String, bool, bool) =
            sqlx::query_as(facts).fetch_one(&mut connection).await?;
        let (mut version, mut pairing) = (0, None);
        if migrated {
            version = sqlx::query_scalar(migrations::NEWEST).fetch_one(&mut connection).await?;
            let query = if knows_clusters { PAIRING } else { PAIRING_BEFORE_CLUSTERS };
            pairing = Some(sqlx::query_as(query).fetch_one(&mut connection).await?);
        }
        connection.close().await?;
        Ok((encoding, version, pairing))
    };
    let (encoding, version, pairing) =
        within(MAX_CONNECTION_WAIT, inspected).await.map_err(|cause| unusable(&name, cause))?;
    if encoding != "UTF8" {
        return Err(unusable(name, format!("its encoding is {encoding}; create it with ENCODING 'UTF8'")));
    }
    migrations::check_known(&name, version)?;
    pairing::check(data_dir, &name, pairing, opener)
}

/// A pooler in transaction mode gives an idle client's session to the next one, whose prepared
/// statements and locks would then be mixed up with the first's. This check prepares no statement.
async fn shares_its_session(connection: &mut PgConnection, options: &PgConnectOptions) -> sqlx::Result<bool> {
    const SESSION: &str = "SELECT pg_backend_pid()";
    let mut other = options.connect().await?;
    let own: i32 = connection.fetch_one(sqlx::raw_sql(SESSION)).await?.try_get(0)?;
    let others: i32 = other.fetch_one(sqlx::raw_sql(SESSION)).await?.try_get(0)?;
    other.close().await?;
    Ok(own == others)
}

impl Postgres {
    pub(super) async fn open(url: &str, data_dir: &Path, opener: Opener) -> Result<Self> {
        let (options, name) = parse(url)?;
        let pool = PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(MAX_CONNECTION_WAIT);
        // A server that has vanished must not hold the turn for good.
        let patience = if matches!(opener, Opener::Node(_) | Opener::Replica) { MAX_IDLE_TURN } else { MAX_WAIT };
        let pool = pool.after_connect(move |connection, _| {
            let set_up = sqlx::query(SET_UP_SESSION).bind(patience.as_millis().to_string());
            Box::pin(async move { set_up.execute(connection).await.map(drop) })
        });
        // The pool's own check has no deadline, so a silent link would take its connections one by one.
        let pool = pool.after_release(|connection, _| {
            Box::pin(async { within(MAX_CONNECTION_WAIT, connection.ping()).await.map(|()| true) })
        });
        // A cluster uses the database for every call, so it does not check again what it has only just checked.
        let trusted_for =
            if matches!(opener, Opener::Node(_) | Opener::Replica) { TRUSTED_FOR } else { Duration::ZERO };
        let pool = pool.test_before_acquire(false).before_acquire(move |connection, facts| {
            Box::pin(async move {
                if facts.idle_for < trusted_for { Ok(true) } else { connection.ping().await.map(|()| true) }
            })
        });
        let database =
            Self { pool: pool.connect_lazy_with(options), turn: Arc::default(), opener, folder_id: Arc::default() };
        migrations::for_postgres().run(&database.pool).await.map_err(|cause| unusable(&name, cause))?;

        // This also waits for any commit that a killed server left on its way.
        let mut transaction = database.begin().await?;
        let found = sqlx::query_as(PAIRING).fetch_one(&mut *transaction.inner).await?;
        pairing::claim(data_dir, &name, found, &database.opener)?;
        if matches!(database.opener, Opener::Node(_) | Opener::Replica) {
            let found = "INSERT INTO cluster (revision) SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM cluster)";
            sqlx::query(found).execute(&mut *transaction.inner).await?;
        }
        sqlx::query("UPDATE pairing SET claimed = TRUE").execute(&mut *transaction.inner).await?;
        transaction.commit().await?;
        Ok(database)
    }

    /// Only servers leave marks, since each may have to find its last one. The row's lock gives others their turn.
    pub(super) async fn begin(&self) -> sqlx::Result<Transaction> {
        let queued = Instant::now();
        within(MAX_WAIT, async {
            let mut turn = self.turn.clone().lock_owned().await;
            // Or each in the queue would find it out in turn.
            if turn.is_some_and(|failed| failed > queued) {
                return Err(sqlx::Error::PoolTimedOut);
            }
            let begun = self.pool.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await;
            *turn = matches!(begun, Err(sqlx::Error::PoolTimedOut)).then(Instant::now);
            let (mut inner, mark) =
                (begun?, matches!(self.opener, Opener::Server | Opener::Node(_)).then(rand::random));
            let take_turn = match &self.opener {
                Opener::Node(name) => sqlx::query(
                    "INSERT INTO writers SELECT $2, $1 FROM pairing
                     WHERE NOT EXISTS (SELECT 1 FROM nodes WHERE name = $2 AND folder_id <> $3) FOR UPDATE
                     ON CONFLICT (name) DO UPDATE SET last_write = $1",
                )
                .bind(mark)
                .bind(name)
                .bind(self.folder_id.get()),
                _ => sqlx::query("UPDATE pairing SET last_write = COALESCE($1, last_write)").bind(mark),
            };
            if take_turn.execute(&mut *inner).await?.rows_affected() == 0 {
                return Err(io::Error::other("another data folder has taken this node's name").into());
            }
            Ok(Transaction { inner, write: mark.map(|mark| Write { database: self.clone(), mark, _turn: turn }) })
        })
        .await
    }

    pub(super) async fn begin_reading(&self) -> sqlx::Result<Transaction> {
        let inner = within(MAX_WAIT, self.pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")).await?;
        Ok(Transaction { inner, write: None })
    }

    pub(super) async fn run_alone(&self, statement: Statement, writes: bool) -> sqlx::Result<Outcome> {
        if !writes {
            return run(&mut *self.pool.acquire().await?, statement).await;
        }
        let mut transaction = self.begin().await?;
        let outcome = run(&mut transaction.inner, statement).await?;
        transaction.commit().await?;
        Ok(outcome)
    }

    pub(super) async fn close(&self) {
        let _ = tokio::time::timeout(MAX_CONNECTION_WAIT, self.pool.close()).await;
    }
}

impl Transaction {
    /// A commit whose answer is lost may have gone through. The copies in memory follow this
    /// result, and a wrong one could refund a sandbox twice, so it waits until the database can tell.
    pub(super) async fn commit(self) -> sqlx::Result<()> {
        let result = within(MAX_WAIT, self.inner.commit()).await;
        let (Err(error), Some(write)) = (&result, self.write) else { return result };
        tracing::warn!(%error, "a commit failed; asking the database whether it went through");
        loop {
            // The lock waits for the transaction, if that is still going.
            let last = match &write.database.opener {
                Opener::Node(name) => {
                    sqlx::query_scalar("SELECT last_write FROM writers WHERE name = $1 FOR UPDATE").bind(name)
                }
                _ => sqlx::query_scalar("SELECT last_write FROM pairing FOR UPDATE"),
            };
            match within(MAX_WAIT, last.fetch_optional(&write.database.pool)).await {
                Ok(last) if last == Some(write.mark) => return Ok(()),
                Ok(_) | Err(sqlx::Error::PoolClosed) => return result,
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
    }
}

pub(super) async fn run(connection: &mut PgConnection, statement: Statement) -> sqlx::Result<Outcome> {
    let sql = AssertSqlSafe(without_index_hints(statement.sql));
    let query = statement.values.into_iter().fold(sqlx::query(sql), |query, value| match value {
        Value::Flag(flag) => query.bind(flag),
        Value::Number(number) => query.bind(number),
        // PostgreSQL's text cannot hold NUL, which a console's tail or a caller's wrong id may.
        Value::Text(text) => query.bind(text.map(|text| text.replace('\0', "\u{fffd}"))),
    });
    within(MAX_WAIT, async {
        let (mut results, mut outcome) = (connection.fetch_many(query), Outcome::default());
        while let Some(result) = results.try_next().await? {
            match result {
                Either::Left(done) => outcome.affected += done.rows_affected(),
                Either::Right(row) => outcome.rows.push(Row::Postgres(row)),
            }
        }
        Ok(outcome)
    })
    .await
}

/// SQLite needs to be told its index. PostgreSQL keeps statistics, and has no such clause.
fn without_index_hints(mut sql: String) -> String {
    const HINT: &str = " INDEXED BY ";
    while let Some(start) = sql.find(HINT) {
        let name = start + HINT.len();
        let end = sql[name..].find(char::is_whitespace).map_or(sql.len(), |length| name + length);
        sql.replace_range(start..end, "");
    }
    sql
}

async fn within<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let late = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(|_| late())?
}

/// Whether the same call may succeed later.
pub(crate) fn is_outage(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut => true,
        sqlx::Error::Database(error) => error
            .try_downcast_ref::<PgDatabaseError>()
            .is_some_and(|error| OUTAGE_CODES.iter().any(|code| error.code().starts_with(code))),
        _ => false,
    }
}
