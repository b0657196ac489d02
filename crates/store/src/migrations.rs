//! The schema's history. A released migration never changes, nor does its translation: add another.

use std::fmt::Display;

use sandlot_core::{Error, Result};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

/// The version of each is its place here, from 1.
const MIGRATIONS: &[(&str, &str)] = &[
    ("core", include_str!("../migrations/0001_core.sql")),
    ("executions", include_str!("../migrations/0002_executions.sql")),
    ("previews", include_str!("../migrations/0003_previews.sql")),
    ("images", include_str!("../migrations/0004_images.sql")),
    ("network", include_str!("../migrations/0005_network.sql")),
    ("local", include_str!("../migrations/0006_local.sql")),
    ("audit", include_str!("../migrations/0007_audit.sql")),
    ("cluster", include_str!("../migrations/0008_cluster.sql")),
    ("stored work", include_str!("../migrations/0009_stored_work.sql")),
    ("retries and logs", include_str!("../migrations/0010_retries_and_logs.sql")),
    ("concurrent writers", include_str!("../migrations/0011_concurrent_writers.sql")),
    ("image layers", include_str!("../migrations/0012_image_layers.sql")),
    ("volumes", include_str!("../migrations/0013_volumes.sql")),
    ("groups", include_str!("../migrations/0014_groups.sql")),
    ("processes and e2b", include_str!("../migrations/0015_processes_and_e2b.sql")),
    ("cpu wait", include_str!("../migrations/0016_cpu_wait.sql")),
    ("oauth", include_str!("../migrations/0017_oauth.sql")),
    ("e2b templates", include_str!("../migrations/0018_e2b_templates.sql")),
];
/// What one database alone adds to the migration of the same name.
type Additions = &'static [(&'static str, &'static str)];

const POSTGRES_ONLY: Additions = &[
    ("cluster", include_str!("../migrations/0008_cluster.postgres.sql")),
    ("concurrent writers", include_str!("../migrations/0011_concurrent_writers.postgres.sql")),
];
const SQLITE_ONLY: Additions =
    &[("concurrent writers", include_str!("../migrations/0011_concurrent_writers.sqlite.sql"))];

pub(crate) const NEWEST: &str = "SELECT COALESCE(MAX(version), 0) FROM _sqlx_migrations";

fn migration(version: i64, name: &'static str, sql: String) -> Migration {
    Migration::new(version, name.into(), MigrationType::Simple, AssertSqlSafe(sql).into_sql_str(), false)
}

fn numbered(additions: Additions, translate: fn(String) -> String) -> impl Iterator<Item = Migration> {
    MIGRATIONS.iter().zip(1..).map(move |(&(name, sql), version)| {
        let added = additions.iter().find(|(known, _)| *known == name).map_or("", |(_, added)| added);
        migration(version, name, translate([sql, added].concat()))
    })
}

pub(crate) fn for_sqlite() -> Migrator {
    Migrator::with_migrations(numbered(SQLITE_ONLY, |sql| sql).collect())
}

pub(crate) fn for_postgres() -> Migrator {
    let own = migration(0, "pairing", include_str!("../migrations/postgres.sql").to_owned());
    // Ids and cursors must sort by their bytes, whatever the database's locale.
    let shared =
        numbered(POSTGRES_ONLY, |sql| sql.replace(" TEXT", " TEXT COLLATE \"C\"").replace(" WITHOUT ROWID", ""));
    Migrator::with_migrations(std::iter::once(own).chain(shared).collect())
}

pub(crate) fn check_known(database: impl Display, found: i64) -> Result<()> {
    let known = MIGRATIONS.len() as i64;
    if found > known {
        return Err(Error::conflict(format!(
            "{database} was written by a newer release of Sandlot (schema {found}; this release knows {known}). \
             Nothing in it was changed: run the newer release, or start afresh with another --data-dir"
        )));
    }
    Ok(())
}
