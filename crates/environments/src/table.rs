//! The tables `local_sandboxes` and `local_servers`: which servers each local sandbox has.

use sandlot_api::SandboxId;
use sandlot_core::{Error, Result};
use sandlot_store::{self as store, Store};
use uuid::Uuid;

use super::catalogue::Server;
use crate::Address;

/// What a local sandbox was acquired with. Forks inherit it.
#[derive(Clone)]
pub struct Setup {
    pub benchmark: Option<String>,
    pub email: Option<Address>,
    pub servers: Vec<Server>,
}

pub(super) struct LocalRecord {
    pub id: SandboxId,
    pub setup: Setup,
    /// In the order of the servers.
    pub server_ids: Vec<String>,
}

impl LocalRecord {
    pub fn new(setup: Setup) -> Self {
        let server_ids = setup.servers.iter().map(|_| Uuid::new_v4().to_string()).collect();
        Self { id: Uuid::new_v4().to_string().into(), setup, server_ids }
    }
}

pub(super) async fn url_key(store: &Store) -> Result<String> {
    let insert = store::query("INSERT INTO local_url_key (id, secret) VALUES (1, $1) ON CONFLICT DO NOTHING");
    insert.bind(hex::encode(rand::random::<[u8; 32]>())).execute(store.writer()).await?;
    store::query_scalar("SELECT secret FROM local_url_key").fetch_one(store.writer()).await
}

pub(super) async fn insert(store: &Store, records: &[LocalRecord]) -> Result<()> {
    let mut transaction = store.begin().await?;
    for LocalRecord { id, setup, server_ids } in records {
        store::query("INSERT INTO local_sandboxes (id, benchmark, test_account_email) VALUES ($1, $2, $3)")
            .bind(id.as_str())
            .bind(&setup.benchmark)
            .bind(setup.email.as_ref().map(Address::as_str))
            .execute(&mut transaction)
            .await?;
        for ((server, server_id), position) in setup.servers.iter().zip(server_ids).zip(0_i64..) {
            store::query("INSERT INTO local_servers (id, sandbox_id, position, definition) VALUES ($1, $2, $3, $4)")
                .bind(server_id)
                .bind(id.as_str())
                .bind(position)
                .bind(serde_json::json!(server).to_string())
                .execute(&mut transaction)
                .await?;
        }
    }
    transaction.commit().await
}

pub(super) async fn find(store: &Store, id: &SandboxId) -> Result<Option<LocalRecord>> {
    let query = "SELECT l.benchmark, l.test_account_email, s.id, s.definition \
                 FROM local_sandboxes l JOIN local_servers s ON s.sandbox_id = l.id WHERE l.id = $1 ORDER BY s.position";
    let found: Vec<(Option<String>, Option<String>, String, String)> =
        store::query_as(query).bind(id.as_str()).fetch_all(store.reader()).await?;
    let Some((benchmark, email, ..)) = found.first().cloned() else { return Ok(None) };
    let servers = found.iter().map(|(.., definition)| serde_json::from_str(definition)).collect::<Result<_, _>>();
    let servers = servers.map_err(|cause| Error::internal("reading a local sandbox's record", cause))?;
    let server_ids = found.into_iter().map(|(_, _, id, _)| id).collect();
    Ok(Some(LocalRecord { id: id.clone(), setup: Setup { benchmark, email: email.map(Address), servers }, server_ids }))
}

pub(super) async fn sandbox_of_server(store: &Store, server_id: &str) -> Result<Option<SandboxId>> {
    let query = store::query_scalar::<String>("SELECT sandbox_id FROM local_servers WHERE id = $1");
    Ok(query.bind(server_id).fetch_optional(store.reader()).await?.map(SandboxId::from))
}

pub(super) async fn ids(store: &Store) -> Result<Vec<SandboxId>> {
    let ids = store::query_scalar::<String>("SELECT id FROM local_sandboxes").fetch_all(store.reader()).await?;
    Ok(ids.into_iter().map(SandboxId::from).collect())
}

pub(super) async fn remove(store: &Store, id: &SandboxId) -> Result<()> {
    store::query("DELETE FROM local_sandboxes WHERE id = $1").bind(id.as_str()).execute(store.writer()).await?;
    Ok(())
}

pub(super) async fn ended_ids(store: &Store) -> Result<Vec<SandboxId>> {
    let query = "SELECT id FROM local_sandboxes l WHERE (SELECT ended_at FROM sandboxes WHERE id = l.id) IS NOT NULL";
    let ids = store::query_scalar::<String>(query).fetch_all(store.reader()).await?;
    Ok(ids.into_iter().map(SandboxId::from).collect())
}
