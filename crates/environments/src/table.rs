//! The tables `local_sandboxes` and `local_servers`: which servers each local sandbox has.

use std::collections::BTreeMap;

use sandlot_api::SandboxId;
use sandlot_core::{Error, Result};
use sandlot_store::{self as store, Store};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::catalogue::Server;
use crate::Address;
use crate::forwards::Forwards;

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
    /// By the name of the server.
    pub forwards: BTreeMap<String, Forwards>,
}

/// The column `definition`.
#[derive(Serialize, Deserialize)]
struct Definition {
    #[serde(flatten)]
    server: Server,
    forwards: Option<Forwards>,
}

impl LocalRecord {
    pub fn new(setup: Setup) -> Self {
        let server_ids = setup.servers.iter().map(|_| Uuid::new_v4().to_string()).collect();
        Self { id: Uuid::new_v4().to_string().into(), setup, server_ids, forwards: BTreeMap::new() }
    }
}

pub(super) async fn url_key(store: &Store) -> Result<String> {
    let insert = store::query("INSERT INTO local_url_key (id, secret) VALUES (1, $1) ON CONFLICT DO NOTHING");
    insert.bind(hex::encode(rand::random::<[u8; 32]>())).execute(store.writer()).await?;
    store::query_scalar("SELECT secret FROM local_url_key").fetch_one(store.writer()).await
}

pub(super) async fn insert(store: &Store, records: &[LocalRecord]) -> Result<()> {
    let mut transaction = store.begin().await?;
    for LocalRecord { id, setup, server_ids, forwards } in records {
        store::query("INSERT INTO local_sandboxes (id, benchmark, test_account_email) VALUES ($1, $2, $3)")
            .bind(id.as_str())
            .bind(&setup.benchmark)
            .bind(setup.email.as_ref().map(Address::as_str))
            .execute(&mut transaction)
            .await?;
        for ((server, server_id), position) in setup.servers.iter().zip(server_ids).zip(0_i64..) {
            let definition = Definition { server: server.clone(), forwards: forwards.get(&server.name).cloned() };
            store::query("INSERT INTO local_servers (id, sandbox_id, position, definition) VALUES ($1, $2, $3, $4)")
                .bind(server_id)
                .bind(id.as_str())
                .bind(position)
                .bind(serde_json::json!(definition).to_string())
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
    let (mut servers, mut server_ids, mut forwards) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (_, _, server_id, definition) in found {
        let definition: Definition = serde_json::from_str(&definition)
            .map_err(|cause| Error::internal("reading a local sandbox's record", cause))?;
        forwards.extend(definition.forwards.map(|ports| (definition.server.name.clone(), ports)));
        servers.push(definition.server);
        server_ids.push(server_id);
    }
    let setup = Setup { benchmark, email: email.map(Address), servers };
    Ok(Some(LocalRecord { id: id.clone(), setup, server_ids, forwards }))
}

/// Changes nothing if the sandbox has left `node`: its new node stores ports of its own.
pub(super) async fn store_forwards(store: &Store, local: &LocalRecord, node: Option<&str>) -> Result<()> {
    for (server, server_id) in local.setup.servers.iter().zip(&local.server_ids) {
        let Some(forwards) = local.forwards.get(&server.name) else { continue };
        let definition = store::to_json(&Definition { server: server.clone(), forwards: Some(forwards.clone()) })?;
        let update = store::query(
            "UPDATE local_servers SET definition = $2
             WHERE id = $1 AND (SELECT COALESCE(node, '') FROM sandboxes WHERE id = local_servers.sandbox_id) = $3",
        );
        update.bind(server_id).bind(definition).bind(node.unwrap_or_default()).execute(store.writer()).await?;
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_definition_that_the_first_release_stored_still_opens() {
        let stored = r#"{"name": "poste_email_toolathlon", "environments": ["python", "mail"], "command": ["serve"],
            "origin": {"package": "emails-mcp", "version": "0.1.12", "stand_in": false, "note": null}, "env": {},
            "folders": [], "serial": true, "mail": {"command": ["office"], "imap_port": 1143, "smtp_port": 1587}}"#;
        let Definition { server, forwards } = serde_json::from_str(stored).unwrap();
        assert!(server.is_per_account() && forwards.is_none());
        assert_eq!(server.data_command().unwrap(), ["office"]);
    }
}
