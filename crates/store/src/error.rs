//! What the database's failures mean to a caller or an operator.

use std::fmt::Display;

use sandlot_core::Error;
use sqlx::postgres::PgDatabaseError;

const SQLITE_FULL: &str = "13";
/// PostgreSQL's codes for a connection exception, insufficient resources, an operator's intervention, a standby,
/// an idle transaction that was ended, and a deadlock.
const OUTAGE_CODES: [&str; 6] = ["08", "53", "57", "25006", "25P03", "40P01"];

pub(crate) fn for_caller(error: sqlx::Error) -> Error {
    if error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == SQLITE_FULL) {
        return Error::disk_full();
    }
    if is_outage(&error) {
        tracing::error!("using its database: {error}");
        return Error::unavailable("the server's database is not available; its log has the cause");
    }
    Error::internal("using its database", error)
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

/// For the operator, at start.
pub(crate) fn unusable(database: impl Display, cause: impl Display) -> Error {
    Error::unavailable(format!("cannot use the database {database}: {cause}"))
}
