//! The schema's history. A released migration never changes: add another.

use std::path::Path;

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, SqlStr};

use super::{DATABASE, JOURNAL, Store, unusable};
use crate::{Error, Result};

/// The version of each is its place here, from 1.
const MIGRATIONS: &[(&str, &str)] = &[
    ("core", include_str!("../../migrations/0001_core.sql")),
    ("executions", include_str!("../../migrations/0002_executions.sql")),
    ("previews", include_str!("../../migrations/0003_previews.sql")),
    ("images", include_str!("../../migrations/0004_images.sql")),
    ("network", include_str!("../../migrations/0005_network.sql")),
    ("local", include_str!("../../migrations/0006_local.sql")),
    ("audit", include_str!("../../migrations/0007_audit.sql")),
];

pub(super) fn migrator() -> Migrator {
    let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), version)| {
        Migration::new(version, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    });
    Migrator::with_migrations(migrations.collect())
}

/// Refuses a data folder that a newer release has written, and changes nothing in it. Call it
/// before anything else opens the folder.
pub async fn check_data_dir(data_dir: &Path) -> Result<()> {
    if !Store::exists(data_dir) {
        return Ok(());
    }
    let found = schema_version(data_dir).await.map_err(|cause| unusable(&data_dir.join(DATABASE), cause))?;
    let known = MIGRATIONS.len() as i64;
    if found > known {
        return Err(Error::conflict(format!(
            "{} was written by a newer release of Sandlot (schema {found}; this release knows {known}). \
             Nothing in it was changed: run the newer release, or choose another --data-dir",
            data_dir.display()
        )));
    }
    Ok(())
}

async fn schema_version(data_dir: &Path) -> sqlx::Result<i64> {
    // Even a read-only connection makes a journal where there is none, unless told that the file cannot change.
    let closed = !data_dir.join(JOURNAL).exists();
    let options = SqliteConnectOptions::new().filename(data_dir.join(DATABASE)).read_only(true).immutable(closed);
    let mut connection = options.connect().await?;
    let migrated = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations'");
    let version = match migrated.fetch_optional(&mut connection).await? {
        None => 0,
        Some(_) => {
            let newest = sqlx::query_scalar("SELECT COALESCE(MAX(version), 0) FROM _sqlx_migrations");
            newest.fetch_one(&mut connection).await?
        }
    };
    connection.close().await?;
    Ok(version)
}
