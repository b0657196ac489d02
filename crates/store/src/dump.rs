//! A copy of the database as of one moment, made beside the running server and with no change to the original.

use std::path::Path;
use std::process::Stdio;

use sandlot_core::{Error, Result};
use sqlx::{Connection, PgConnection};
use tokio::process::Command;
use url::Url;

use crate::{Role, Settings, check, sqlite};

/// In the custom format of `pg_dump`.
const POSTGRES_DUMP: &str = "database.dump";
const RUNNING: &str = "SELECT COUNT(*) FROM sandboxes WHERE ended_at IS NULL AND status = 'running'";

/// Whether a name in the data directory is SQLite's own, or the dump that a restored backup brought.
pub fn is_database_file(name: &str) -> bool {
    name.starts_with(sqlite::DATABASE) || name == POSTGRES_DUMP
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot copy the database: {cause}"))
}

/// Writes the copy into the directory `into`, and returns how many sandboxes are running.
pub async fn dump(settings: &Settings, into: &Path) -> Result<u64> {
    check(settings, &Role::Tool).await?;
    let running = match settings.database_url() {
        Some(url) => dump_postgres(url, &into.join(POSTGRES_DUMP)).await?,
        None => dump_sqlite(&settings.data_dir, &into.join(sqlite::DATABASE)).await.map_err(failed)?,
    };
    Ok(running.unsigned_abs())
}

async fn dump_sqlite(data_dir: &Path, to: &Path) -> sqlx::Result<i64> {
    // SQLite fills an empty file and keeps its mode.
    tokio::fs::File::options().write(true).create_new(true).mode(0o600).open(to).await?;
    let name = to.to_str().ok_or_else(|| std::io::Error::other("the backup's path is not UTF-8"))?;
    let mut connection = sqlite::inspect(data_dir).await?;
    sqlx::query("VACUUM INTO $1").bind(name).execute(&mut connection).await?;
    let running = sqlx::query_scalar(RUNNING).fetch_one(&mut connection).await?;
    connection.close().await?;
    Ok(running)
}

async fn dump_postgres(url: &str, to: &Path) -> Result<i64> {
    let mut connection = PgConnection::connect(url).await.map_err(failed)?;
    let schema = sqlx::query_scalar("SELECT quote_ident(current_schema())");
    let schema: String = schema.fetch_one(&mut connection).await.map_err(failed)?;
    let running = sqlx::query_scalar(RUNNING).fetch_one(&mut connection).await.map_err(failed)?;
    connection.close().await.map_err(failed)?;

    let (url, password) = without_password(url)?;
    let mut command = Command::new("pg_dump");
    command.args(["--format=custom", "--no-owner", "--no-privileges", "--no-password", "--dbname", url.as_str()]);
    // Other schemas may be other servers'. Naming `public` would make the restore try to create it.
    command.args((schema != "public").then(|| format!("--schema={schema}")));
    command.envs(password.map(|password| ("PGPASSWORD", password)));
    let done = command.arg("--file").arg(to).stdin(Stdio::null()).kill_on_drop(true).output().await;
    let done = done.map_err(|cause| failed(format!("running pg_dump, from the package postgresql-client: {cause}")))?;
    if done.status.success() { Ok(running) } else { Err(failed(String::from_utf8_lossy(&done.stderr).trim())) }
}

/// Any user of the host can read a command line, so the password travels apart.
fn without_password(url: &str) -> Result<(Url, Option<String>)> {
    let mut url = Url::parse(url).map_err(|cause| Error::invalid(format!("database_url: {cause}")))?;
    let query = url.query().unwrap_or_default().to_owned();
    let (passwords, rest): (Vec<_>, Vec<_>) = query.split('&').partition(|pair| pair.starts_with("password="));
    let encoded = passwords.last().and_then(|pair| pair.strip_prefix("password=")).or(url.password());
    let password = encoded.map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned());
    url.set_query(Some(rest.join("&")).filter(|rest| !rest.is_empty()).as_deref());
    // This fails only for a URL with no host, which has no password there.
    let _ = url.set_password(None);
    Ok((url, password))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_taken_out_of_either_place_in_a_url() {
        for (given, passed) in [
            ("postgres://me:p%40ss@db.test/x?sslmode=disable", "postgres://me@db.test/x?sslmode=disable"),
            ("postgres:///x?host=/run/db&password=p%40ss", "postgres:///x?host=/run/db"),
        ] {
            let (url, password) = without_password(given).unwrap();
            assert_eq!((url.as_str(), password.as_deref()), (passed, Some("p@ss")));
        }
    }
}
