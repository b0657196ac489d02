//! A project's named secrets, which E2B's network rules refer to, and their table `e2b_secrets`.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandlot_accounts::Caller;
use sandlot_api::Timestamp;
use sandlot_core::{Error, Result, clock, ids, input};
use sandlot_peers::Peers;
use sandlot_sandboxes::Services;
use sandlot_store::{self as store, Row, Store};

use super::table::{seal, unseal};

const ID_PREFIX: &str = "sec_";
const MAX_PER_PROJECT: i64 = 100;
const MAX_NAME_BYTES: usize = 128;
const MAX_VALUE_BYTES: usize = 8192;
const MAX_METADATA_BYTES: usize = 8192;

type Metadata = BTreeMap<String, String>;

/// All but the value.
pub struct SecretInfo {
    pub id: String,
    pub name: String,
    pub metadata: Metadata,
    pub version: i64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

fn info_of(row: Row) -> Result<SecretInfo> {
    Ok(SecretInfo {
        id: row.try_get("id")?,
        name: row.try_get("name")?,
        metadata: store::json_column(&row, "metadata")?,
        version: row.try_get("version")?,
        created_at: clock::timestamp(row.try_get("created_at")?),
        updated_at: clock::timestamp(row.try_get("updated_at")?),
    })
}

pub struct E2bSecrets {
    store: Store,
    peers: Arc<dyn Peers>,
}

fn project_of(caller: &Caller) -> Result<&str> {
    caller.account().map(|_| caller.project().as_str())
}

fn no_such(secret: &str) -> Error {
    Error::not_found(format!("there is no secret {}", input::quoted(secret)))
}

fn stored_metadata(metadata: &Metadata) -> Result<String> {
    let too_large = || Error::invalid(format!("metadata must be at most {MAX_METADATA_BYTES} bytes"));
    Some(store::to_json(metadata)?).filter(|json| json.len() <= MAX_METADATA_BYTES).ok_or_else(too_large)
}

impl E2bSecrets {
    pub(crate) fn new(services: &Services) -> Self {
        Self { store: services.store.clone(), peers: services.peers.clone() }
    }

    fn sealed(&self, id: &str, value: &str) -> Result<String> {
        // A pasted value often ends in a newline, and a header cannot.
        let value = value.trim();
        if !(1..=MAX_VALUE_BYTES).contains(&value.len()) || value.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "value must be 1 to {MAX_VALUE_BYTES} bytes, with no control characters"
            )));
        }
        seal(self.peers.vault(), value, id)
    }

    pub async fn create(&self, caller: &Caller, name: &str, value: &str, metadata: &Metadata) -> Result<SecretInfo> {
        let (project, name, id) = (project_of(caller)?, name.to_lowercase(), ids::ordered::<String>(ID_PREFIX));
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.starts_with(ID_PREFIX) {
            return Err(Error::invalid(format!(
                "name must be 1 to {MAX_NAME_BYTES} letters, digits, - and _, and not begin with {ID_PREFIX}"
            )));
        }
        let insert = store::query(
            "INSERT INTO e2b_secrets (id, project_id, name, value, metadata, version, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, 1, $6, $6) ON CONFLICT DO NOTHING RETURNING *",
        );
        let insert = insert.bind(&id).bind(project).bind(&name).bind(self.sealed(&id, value)?);
        let insert = insert.bind(stored_metadata(metadata)?).bind(clock::now()).try_map(info_of);
        let mut transaction = self.store.begin().await?;
        transaction.lock("e2b secrets", project).await?;
        let made = insert.fetch_optional(&mut transaction).await?;
        let made = made.ok_or_else(|| Error::conflict(format!("the project has a secret named {name} already")))?;
        let count = store::query_scalar::<i64>("SELECT COUNT(*) FROM e2b_secrets WHERE project_id = $1").bind(project);
        if count.fetch_one(&mut transaction).await? > MAX_PER_PROJECT {
            return Err(Error::conflict(format!("the project has {MAX_PER_PROJECT} secrets, which is the limit")));
        }
        self.store.commit_durably(transaction).await?;
        Ok(made)
    }

    /// Newest first.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<SecretInfo>> {
        let all = store::query("SELECT * FROM e2b_secrets WHERE project_id = $1 ORDER BY id DESC");
        all.bind(project_of(caller)?).try_map(info_of).fetch_all(self.store.reader()).await
    }

    /// By its id or its name.
    pub async fn get(&self, caller: &Caller, secret: &str) -> Result<SecretInfo> {
        let found =
            self.list(caller).await?.into_iter().find(|one| one.id == secret || one.name.eq_ignore_ascii_case(secret));
        found.ok_or_else(|| no_such(secret))
    }

    /// Sandboxes keep the value that they were given.
    pub async fn update(
        &self,
        caller: &Caller,
        secret: &str,
        value: &str,
        metadata: Option<&Metadata>,
    ) -> Result<SecretInfo> {
        let old = self.get(caller, secret).await?;
        let update = store::query(
            "UPDATE e2b_secrets SET value = $2, metadata = $3, version = version + 1, updated_at = $4
             WHERE id = $1 RETURNING *",
        );
        let update = update.bind(&old.id).bind(self.sealed(&old.id, value)?);
        let update = update.bind(stored_metadata(metadata.unwrap_or(&old.metadata))?).bind(clock::now());
        let updated = update.try_map(info_of).fetch_optional(self.store.writer()).await?;
        self.store.flush().await?;
        updated.ok_or_else(|| no_such(secret))
    }

    pub async fn delete(&self, caller: &Caller, secret: &str) -> Result<()> {
        let id = self.get(caller, secret).await?.id;
        store::query("DELETE FROM e2b_secrets WHERE id = $1").bind(id).execute(self.store.writer()).await?;
        self.store.flush().await
    }

    /// For a sandbox's network policy. It must never be put in a reply.
    pub async fn value(&self, caller: &Caller, secret: &str) -> Result<String> {
        let id = self.get(caller, secret).await?.id;
        let find = store::query_scalar::<String>("SELECT value FROM e2b_secrets WHERE id = $1").bind(&id);
        let sealed = find.fetch_optional(self.store.reader()).await?.ok_or_else(|| no_such(secret))?;
        let lost =
            || Error::conflict(format!("secret {} was sealed with another key: update it", input::quoted(secret)));
        unseal(self.peers.vault(), &sealed, &id).ok_or_else(lost)
    }
}
