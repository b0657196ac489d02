//! One account, and the table `accounts`.

use parking_lot::Mutex;
use sandlot_api::accounts::Limits;
use sandlot_api::{AccountId, ProjectId};
use sandlot_core::clock::{self, Millis};
use sandlot_core::{Result, ids};
use sandlot_store::{self as store, Executor, FromRow, Row, Store, Transaction};

use crate::projects;

const DEFAULT_PROJECT: &str = "default";

pub struct Account {
    pub id: AccountId,
    pub default_project: ProjectId,
    /// Whether it pays from prepaid credit.
    pub metered: bool,
    pub created_at: Millis,
    profile: Mutex<Profile>,
    /// Held from storing a new profile until the copy here follows, so that the last one stored is the one in force.
    pub(crate) updating: tokio::sync::Mutex<()>,
}

/// What an admin can change.
#[derive(Clone)]
pub(crate) struct Profile {
    pub name: String,
    pub limits: Limits,
}

impl Account {
    pub fn name(&self) -> String {
        self.profile.lock().name.clone()
    }

    pub fn limits(&self) -> Limits {
        self.profile.lock().limits
    }

    pub(crate) fn profile(&self) -> Profile {
        self.profile.lock().clone()
    }

    pub(crate) fn set_profile(&self, profile: Profile) {
        *self.profile.lock() = profile;
    }
}

impl FromRow for Account {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: store::id_column(row, "id")?,
            default_project: store::id_column(row, "default_project_id")?,
            metered: row.try_get("metered")?,
            created_at: row.try_get("created_at")?,
            profile: Mutex::new(Profile { name: row.try_get("name")?, limits: store::json_column(row, "limits")? }),
            updating: tokio::sync::Mutex::default(),
        })
    }
}

/// Stores a new account with its default project.
pub(crate) async fn insert(transaction: &mut Transaction, profile: Profile, metered: bool) -> Result<Account> {
    let account: Account = store::query_as(
        "INSERT INTO accounts (id, name, metered, limits, default_project_id, created_at)
         VALUES ($1, $2, $3, $4, $5, $6) RETURNING *",
    )
    .bind(ids::ordered::<String>(AccountId::PREFIX))
    .bind(profile.name)
    .bind(metered)
    .bind(store::to_json(&profile.limits)?)
    .bind(ids::ordered::<String>(ProjectId::PREFIX))
    .bind(clock::now())
    .fetch_one(&mut *transaction)
    .await?;
    projects::insert(transaction, &account.id, &account.default_project, DEFAULT_PROJECT, account.created_at).await?;
    Ok(account)
}

pub(crate) async fn update(transaction: &mut Transaction, id: &AccountId, profile: &Profile) -> Result<()> {
    let update = store::query("UPDATE accounts SET name = $2, limits = $3 WHERE id = $1").bind(id.as_str());
    update.bind(&profile.name).bind(store::to_json(&profile.limits)?).execute(transaction).await.map(drop)
}

pub(crate) async fn find(executor: impl Executor<'_>, id: &AccountId) -> Result<Account> {
    store::query_as("SELECT * FROM accounts WHERE id = $1").bind(id.as_str()).fetch_one(executor).await
}

pub(crate) async fn all(store: &Store) -> Result<Vec<Account>> {
    store::query_as("SELECT * FROM accounts").fetch_all(store.reader()).await
}

/// Newest first.
pub(crate) async fn page(store: &Store, after: Option<String>, rows: i64) -> Result<Vec<Account>> {
    let page = store::query_as("SELECT * FROM accounts WHERE $1 IS NULL OR id < $1 ORDER BY id DESC LIMIT $2");
    page.bind(after).bind(rows).fetch_all(store.reader()).await
}
