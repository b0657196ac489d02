//! For other crates' tests. They use SQLite, or PostgreSQL if `SANDLOT_TEST_DATABASE_URL` names one.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sandlot_core::ids;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::{Database, Settings, Store};

/// In PostgreSQL, each directory gets a schema of its own.
pub async fn settings(directory: &Path) -> sqlx::Result<Settings> {
    let mut settings = Settings { data_dir: directory.into(), database_url: None };
    if let Ok(url) = std::env::var("SANDLOT_TEST_DATABASE_URL") {
        let schema = format!("test_{:.32}", ids::digest(directory.as_os_str().as_encoded_bytes()));
        let mut connection = PgConnection::connect(&url).await?;
        sqlx::query(AssertSqlSafe(format!("CREATE SCHEMA IF NOT EXISTS {schema}"))).execute(&mut connection).await?;
        connection.close().await?;
        let separator = if url.contains('?') { '&' } else { '?' };
        settings.database_url = Some(format!("{url}{separator}options=-csearch_path%3D{schema}"));
    }
    Ok(settings)
}

/// Counts the steps of SQLite's virtual machine from now on, in thousands: unlike time, the same on any machine.
pub async fn count_sqlite_steps(store: &Store) -> sqlx::Result<Arc<AtomicUsize>> {
    let Database::Sqlite(database) = &store.database else {
        return Err(sqlx::Error::InvalidArgument("only SQLite counts its steps".into()));
    };
    let (steps, mut connections) = (Arc::new(AtomicUsize::new(0)), vec![database.writer.acquire().await?]);
    for _ in 0..database.reader.options().get_max_connections() {
        connections.push(database.reader.acquire().await?);
    }
    for connection in &mut connections {
        let steps = steps.clone();
        connection.lock_handle().await?.set_progress_handler(1000, move || {
            steps.fetch_add(1, Ordering::Relaxed);
            true
        });
    }
    Ok(steps)
}
