//! A statement for either database, in the manner of sqlx. Its own `Any` driver cannot read SQLite's booleans.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sandlot_core::Result;

use crate::error::for_caller;
use crate::row::Column;
use crate::{Database, FromRow, Handle, Mode, Open, Row, Transaction, sqlite};

/// A null keeps its type, which PostgreSQL needs.
pub enum Value {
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
pub(crate) struct Statement {
    pub sql: String,
    pub values: Vec<Value>,
}

#[derive(Default)]
pub struct Outcome {
    pub(crate) rows: Vec<Row>,
    pub(crate) affected: u64,
}

impl Outcome {
    pub fn rows_affected(&self) -> u64 {
        self.affected
    }
}

pub enum Target<'a> {
    Alone(Handle<'a>),
    Within(&'a mut Transaction),
}

pub trait Executor<'a>: Send {
    fn target(self) -> Target<'a>;
}

impl<'a> Executor<'a> for Handle<'a> {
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
    fn run(self, statement: Statement) -> BoxFuture<'a, Result<Outcome>> {
        let run = async move {
            match self {
                Self::Alone(Handle { store, mode }) => match (&store.database, mode) {
                    (Database::Sqlite(database), _) => database.run_alone(statement, mode != Mode::Read).await,
                    (Database::Postgres(database), Mode::Write) => {
                        database.run_in_transaction(statement, store.is_paired()).await
                    }
                    (Database::Postgres(database), _) => database.run_alone(statement).await,
                },
                Self::Within(Transaction(Open::Sqlite(transaction))) => sqlite::run(transaction, statement).await,
                Self::Within(Transaction(Open::Postgres(transaction))) => transaction.run(statement).await,
            }
        };
        run.map(|outcome| outcome.map_err(for_caller)).boxed()
    }
}

#[must_use]
pub struct Query<T> {
    statement: Statement,
    read: fn(Row) -> Result<T>,
}

pub fn query(sql: &'static str) -> Query<Row> {
    Query { statement: Statement { sql: sql.to_owned(), values: Vec::new() }, read: Ok }
}

pub fn query_as<T: FromRow>(sql: &'static str) -> Query<T> {
    query(sql).try_map(|row| T::from_row(&row))
}

pub fn query_scalar<T: for<'r> Column<'r>>(sql: &'static str) -> Query<T> {
    query(sql).try_map(|row| row.try_get(0))
}

impl Query<Row> {
    pub fn try_map<T>(self, read: fn(Row) -> Result<T>) -> Query<T> {
        Query { statement: self.statement, read }
    }
}

impl<T> Query<T> {
    /// Gives the next of `$1`, `$2` and so on its value.
    pub fn bind(mut self, value: impl Into<Value>) -> Self {
        self.statement.values.push(value.into());
        self
    }

    pub fn push(&mut self, sql: &'static str) -> &mut Self {
        self.statement.sql.push_str(sql);
        self
    }

    /// Adds a placeholder with its value.
    pub fn push_bind(&mut self, value: impl Into<Value>) -> &mut Self {
        let Statement { sql, values } = &mut self.statement;
        values.push(value.into());
        sql.push_str(&format!("${}", values.len()));
        self
    }

    pub async fn execute(self, executor: impl Executor<'_>) -> Result<Outcome> {
        executor.target().run(self.statement).await
    }

    pub async fn fetch_all(self, executor: impl Executor<'_>) -> Result<Vec<T>> {
        let read = self.read;
        self.execute(executor).await?.rows.into_iter().map(read).collect()
    }

    /// For a statement that gives one row at most.
    pub async fn fetch_optional(self, executor: impl Executor<'_>) -> Result<Option<T>> {
        Ok(self.fetch_all(executor).await?.pop())
    }

    pub async fn fetch_one(self, executor: impl Executor<'_>) -> Result<T> {
        self.fetch_optional(executor).await?.ok_or_else(|| for_caller(sqlx::Error::RowNotFound))
    }
}
