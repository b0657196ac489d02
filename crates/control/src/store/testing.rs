//! Tests use SQLite, or PostgreSQL if `SANDLOT_TEST_DATABASE_URL` names one. `scripts/test` runs them on both.

use std::path::Path;

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::{Settings, ids};

/// In PostgreSQL, each folder gets a schema of its own.
pub(crate) async fn settings(folder: &Path) -> Settings {
    let mut settings = Settings { data_dir: folder.into(), ..Settings::default() };
    if let Ok(url) = std::env::var("SANDLOT_TEST_DATABASE_URL") {
        let schema = format!("test_{:.32}", ids::digest(folder.as_os_str().as_encoded_bytes()));
        let mut connection = PgConnection::connect(&url).await.unwrap();
        let create = AssertSqlSafe(format!("CREATE SCHEMA IF NOT EXISTS {schema}"));
        sqlx::query(create).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        let joint = if url.contains('?') { '&' } else { '?' };
        settings.database_url = Some(format!("{url}{joint}options=-csearch_path%3D{schema}"));
    }
    settings
}
