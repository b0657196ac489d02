//! A row of either database.

use sandlot_core::{Error, Result};
use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{ColumnIndex, Decode, Postgres, Row as _, Sqlite, Type};

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

/// PostgreSQL converts nothing: `BIGINT` is `i64`, `INTEGER` is `i32`, and a `SUM` needs a `CAST`.
pub trait Column<'r>: Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres> {}

impl<'r, T: Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres>> Column<'r> for T {}

impl Row {
    pub fn try_get<'r, T, I>(&'r self, column: I) -> Result<T>
    where
        T: Column<'r>,
        I: ColumnIndex<SqliteRow> + ColumnIndex<PgRow>,
    {
        let value = match self {
            Self::Sqlite(row) => row.try_get(column),
            Self::Postgres(row) => row.try_get(column),
        };
        value.map_err(damaged)
    }
}

pub trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self>;
}

macro_rules! tuple {
    ($($name:ident $index:literal),+) => {
        impl<$($name: for<'r> Column<'r>),+> FromRow for ($($name,)+) {
            fn from_row(row: &Row) -> Result<Self> {
                Ok(($(row.try_get::<$name, usize>($index)?,)+))
            }
        }
    };
}
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);

/// The error for a row that holds what this release cannot read.
pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::internal("using its database", cause)
}

pub fn json_column<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    serde_json::from_str(row.try_get(column)?).map_err(damaged)
}

pub fn id_column<T: From<String>>(row: &Row, column: &str) -> Result<T> {
    row.try_get::<String, _>(column).map(T::from)
}

pub fn optional_id_column<T: From<String>>(row: &Row, column: &str) -> Result<Option<T>> {
    Ok(row.try_get::<Option<String>, _>(column)?.map(T::from))
}
