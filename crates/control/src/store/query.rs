//! A statement for either database, in the manner of sqlx. Its own `Any` driver cannot read SQLite's booleans.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::row::Column;
use super::{Database, FromRow, Row, Side, Transaction, postgres, sqlite};

/// A null keeps its type, which PostgreSQL needs.
pub(crate) enum Value {
    Flag(Option<bool>),
    Number(Option<i64>),
    Text(Option<String>),
}

macro_rules! values {
    ($variant:ident: $($type:ty),+) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$type>> for Value {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map(Into::into))
            }
        }
    )+};
}
values!(Flag: bool);
values!(Number: i64, i32, u32, u16);
values!(Text: String, &String, &str);

impl From<&Option<String>> for Value {
    fn from(value: &Option<String>) -> Self {
        Self::Text(value.clone())
    }
}

/// The SQL is joined from constants alone: all else is a value.
pub(super) struct Statement {
    pub sql: String,
    pub values: Vec<Value>,
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub(super) rows: Vec<Row>,
    pub(super) affected: u64,
}

impl Outcome {
    pub(crate) fn rows_affected(&self) -> u64 {
        self.affected
    }
}

pub(crate) enum Target<'a> {
    Alone(Side<'a>),
    Within(&'a mut Transaction),
}

pub(crate) trait Executor<'a>: Send {
    fn target(self) -> Target<'a>;
}

impl<'a> Executor<'a> for Side<'a> {
    fn target(self) -> Target<'a> {
        Target::Alone(self)
    }
}

impl<'a> Executor<'a> for &'a mut Transaction {
    fn target(self) -> Target<'a> {
        Target::Within(self)
    }
}

impl<'a> Target<'a> {
    fn run(self, statement: Statement) -> BoxFuture<'a, sqlx::Result<Outcome>> {
        match self {
            Self::Alone(Side { store, writes }) => match &store.database {
                Database::Sqlite(database) => database.run_alone(statement, writes).boxed(),
                Database::Postgres(database) => database.run_alone(statement, writes).boxed(),
            },
            Self::Within(Transaction::Sqlite(transaction)) => sqlite::run(transaction, statement).boxed(),
            Self::Within(Transaction::Postgres(transaction)) => {
                postgres::run(&mut transaction.inner, statement).boxed()
            }
        }
    }
}

#[must_use]
pub(crate) struct Query<T> {
    statement: Statement,
    read: fn(Row) -> sqlx::Result<T>,
}

pub(crate) fn query(sql: &'static str) -> Query<Row> {
    Query { statement: Statement { sql: sql.to_owned(), values: Vec::new() }, read: Ok }
}

pub(crate) fn query_as<T: FromRow>(sql: &'static str) -> Query<T> {
    query(sql).try_map(|row| T::from_row(&row))
}

pub(crate) fn query_scalar<T: for<'r> Column<'r>>(sql: &'static str) -> Query<T> {
    query(sql).try_map(|row| row.try_get(0))
}

impl Query<Row> {
    pub(crate) fn try_map<T>(self, read: fn(Row) -> sqlx::Result<T>) -> Query<T> {
        Query { statement: self.statement, read }
    }
}

impl<T> Query<T> {
    /// Gives the next of `$1`, `$2` and so on its value.
    pub(crate) fn bind(mut self, value: impl Into<Value>) -> Self {
        self.statement.values.push(value.into());
        self
    }

    pub(crate) fn push(&mut self, sql: &'static str) -> &mut Self {
        self.statement.sql.push_str(sql);
        self
    }

    /// Adds a placeholder with its value.
    pub(crate) fn push_bind(&mut self, value: impl Into<Value>) -> &mut Self {
        let Statement { sql, values } = &mut self.statement;
        values.push(value.into());
        sql.push_str(&format!("${}", values.len()));
        self
    }

    pub(crate) async fn execute(self, executor: impl Executor<'_>) -> sqlx::Result<Outcome> {
        executor.target().run(self.statement).await
    }

    pub(crate) async fn fetch_all(self, executor: impl Executor<'_>) -> sqlx::Result<Vec<T>> {
        let read = self.read;
        self.execute(executor).await?.rows.into_iter().map(read).collect()
    }

    /// For a statement that gives one row at most.
    pub(crate) async fn fetch_optional(self, executor: impl Executor<'_>) -> sqlx::Result<Option<T>> {
        Ok(self.fetch_all(executor).await?.pop())
    }

    pub(crate) async fn fetch_one(self, executor: impl Executor<'_>) -> sqlx::Result<T> {
        self.fetch_optional(executor).await?.ok_or(sqlx::Error::RowNotFound)
    }
}
