//! The database in PostgreSQL, which unlike a file can go away at any moment and come back.

mod pool;
mod transaction;

use std::io;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::TryStreamExt;
use sandlot_core::{Error, Result};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Either, Executor, PgConnection, Row as _};
use tokio::time::Instant;

use self::pool::{MAX_CONNECTION_WAIT, Pool};
pub(crate) use self::transaction::Transaction;
use self::transaction::WriteSlots;
use crate::error::{for_caller, unusable};
use crate::query::{Outcome, Statement, Value};
use crate::{MAX_WAIT, Role, Row, migrations, pairing};

const PAIRING: &str = "SELECT id, claimed, EXISTS (SELECT 1 FROM cluster) FROM pairing";
const SHARED_SESSIONS: &str = "its pooler shares sessions between clients; use session mode, or connect directly";

#[derive(Clone)]
pub(crate) struct Postgres {
    pub pool: Arc<Pool>,
    slots: Arc<WriteSlots>,
    role: Role,
    /// The id of a node's data directory. Once another has taken the node's name, this one can write no more.
    pub node_identity: Arc<OnceLock<String>>,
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
    let host = options.get_socket().map_or(options.get_host().into(), |directory| directory.to_string_lossy());
    let name = format!("{host}:{}/{}", options.get_port(), options.get_database().unwrap_or(options.get_username()));
    // PgBouncer refuses all but a few start-up parameters, so any setting belongs in `pool::SET_UP_SESSION`.
    Ok((options.application_name("sandlot").extra_float_digits(None).disable_statement_logging(), name))
}

pub(crate) async fn check(url: &str, data_dir: &Path, role: &Role) -> Result<()> {
    let (options, name) = parse(url)?;
    let inspected = async {
        // Not through a pool, which would try again and then report only that time ran out.
        let mut connection = options.connect().await?;
        if shares_its_session(&mut connection, &options).await? {
            return Err(sqlx::Error::Configuration(SHARED_SESSIONS.into()));
        }
        let facts = "SELECT current_setting('server_encoding'), to_regclass('cluster') IS NOT NULL";
        let (encoding, migrated): (String, bool) = sqlx::query_as(facts).fetch_one(&mut connection).await?;
        let (mut version, mut pairing) = (0, None);
        if migrated {
            version = sqlx::query_scalar(migrations::NEWEST).fetch_one(&mut connection).await?;
            pairing = Some(sqlx::query_as(PAIRING).fetch_one(&mut connection).await?);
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
    pairing::check(data_dir, &name, pairing, role)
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
    pub(crate) async fn open(url: &str, data_dir: &Path, role: Role) -> Result<Self> {
        let (options, name) = parse(url)?;
        let is_in_cluster = matches!(role, Role::Node(_) | Role::Replica);
        let pool = Pool::new(options, is_in_cluster);
        let mut connection = pool.acquire(Instant::now()).await.map_err(|cause| unusable(&name, cause))?;
        migrations::for_postgres().run(connection.inner()).await.map_err(|cause| unusable(&name, cause))?;

        let mut transaction = connection.inner().begin().await.map_err(for_caller)?;
        sqlx::query("SELECT 1 FROM pairing FOR UPDATE").execute(&mut *transaction).await.map_err(for_caller)?;
        let found = sqlx::query_as(PAIRING).fetch_one(&mut *transaction).await.map_err(for_caller)?;
        pairing::claim(data_dir, &name, found, &role)?;
        let claim = "WITH claimed AS (UPDATE pairing SET claimed = TRUE)
                     INSERT INTO cluster (revision) SELECT 1 WHERE $1 AND NOT EXISTS (SELECT 1 FROM cluster)";
        sqlx::query(claim).bind(is_in_cluster).execute(&mut *transaction).await.map_err(for_caller)?;
        transaction.commit().await.map_err(for_caller)?;
        if let Some(writer) = role.writer_name() {
            transaction::wait_for_earlier_commits(connection.inner(), writer).await.map_err(for_caller)?;
        }
        connection.release();
        Ok(Self { pool, slots: Arc::default(), role, node_identity: Arc::default() })
    }

    /// In one round trip, with no transaction around it.
    pub(crate) async fn run_alone(&self, statement: Statement) -> sqlx::Result<Outcome> {
        let mut connection = self.pool.acquire(Instant::now()).await?;
        let outcome = run(connection.inner(), statement).await?;
        connection.release();
        Ok(outcome)
    }

    pub(crate) async fn run_in_transaction(&self, statement: Statement, is_counted: bool) -> sqlx::Result<Outcome> {
        let mut transaction = self.begin(is_counted).await?;
        let outcome = transaction.run(statement).await?;
        transaction.commit().await?;
        Ok(outcome)
    }
}

async fn run(connection: &mut PgConnection, statement: Statement) -> sqlx::Result<Outcome> {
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
