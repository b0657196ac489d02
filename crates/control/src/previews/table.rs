//! The table `previews`.

use sandlot_api::SandboxId;
use sandlot_core::Result;
use sandlot_store::{self as store, Executor, FromRow, Row, Store, id_column};

use super::OpenPort;

impl FromRow for OpenPort {
    fn from_row(row: &Row) -> Result<Self> {
        let number = u16::try_from(row.try_get::<i32, _>("port")?).map_err(store::damaged)?;
        let (name, sandbox) = (id_column(row, "name")?, id_column(row, "sandbox_id")?);
        Ok(Self::from_parts(name, sandbox, number, row.try_get("link_secret")?, row.try_get("created_at")?))
    }
}

pub(super) async fn save(store: &Store, port: &OpenPort) -> Result<()> {
    store::query(
        "INSERT INTO previews (name, sandbox_id, port, link_secret, created_at) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (name) DO UPDATE SET link_secret = $4",
    )
    .bind(&*port.name)
    .bind(port.sandbox.as_str())
    .bind(i32::from(port.number))
    .bind(&port.link_secret)
    .bind(port.created_at)
    .execute(store.writer())
    .await?;
    Ok(())
}

pub(super) async fn all(store: &Store) -> Result<Vec<OpenPort>> {
    store::query_as("SELECT * FROM previews").fetch_all(store.reader()).await
}

pub(super) async fn of_sandbox(store: &Store, sandbox: &SandboxId) -> Result<Vec<OpenPort>> {
    store::query_as("SELECT * FROM previews WHERE sandbox_id = $1")
        .bind(sandbox.as_str())
        .fetch_all(store.reader())
        .await
}

pub(super) async fn delete(store: &Store, port: &OpenPort) -> Result<()> {
    store::query("DELETE FROM previews WHERE name = $1").bind(&*port.name).execute(store.writer()).await.map(drop)
}

pub(crate) async fn delete_of(executor: impl Executor<'_>, sandbox: &SandboxId) -> Result<()> {
    store::query("DELETE FROM previews WHERE sandbox_id = $1").bind(sandbox.as_str()).execute(executor).await.map(drop)
}
