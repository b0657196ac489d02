//! A row of either database.

use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{ColumnIndex, Decode, Postgres, Row as _, Sqlite, Type};

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

/// PostgreSQL converts nothing: `BIGINT` is `i64`, `INTEGER` is `i32`, and a `SUM` needs a `CAST`.
pub(crate) trait Column<'r>: Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres> {}

impl<'r, T: Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres>> Column<'r> for T {}

impl Row {
    pub(crate) fn try_get<'r, T, I>(&'r self, column: I) -> sqlx::Result<T>
    where
        T: Column<'r>,
        I: ColumnIndex<SqliteRow> + ColumnIndex<PgRow>,
    {
        match self {
            Self::Sqlite(row) => row.try_get(column),
            Self::Postgres(row) => row.try_get(column),
        }
    }
}

pub(crate) trait FromRow: Sized {
    fn from_row(row: &Row) -> sqlx::Result<Self>;
}

macro_rules! tuple {
    ($($name:ident $index:literal),+) => {
        impl<$($name: for<'r> Column<'r>),+> FromRow for ($($name,)+) {
            fn from_row(row: &Row) -> sqlx::Result<Self> {
                Ok(($(row.try_get::<$name, usize>($index)?,)+))
            }
        }
    };
}
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);

pub(crate) fn json_column<T: DeserializeOwned>(row: &Row, column: &str) -> sqlx::Result<T> {
    serde_json::from_str(row.try_get(column)?).map_err(|cause| sqlx::Error::Decode(cause.into()))
}

pub(crate) fn id_column<T: From<String>>(row: &Row, column: &str) -> sqlx::Result<T> {
    row.try_get::<String, _>(column).map(T::from)
}

pub(crate) fn optional_id_column<T: From<String>>(row: &Row, column: &str) -> sqlx::Result<Option<T>> {
    Ok(row.try_get::<Option<String>, _>(column)?.map(T::from))
}
