//! Projects divide an account's sandboxes and snapshots, and are what a key can be limited to.

use std::sync::Arc;

use sandlot_api::accounts::{CreateProject, Project};
use sandlot_api::{AccountId, Deleted, ProjectId};
use sandlot_core::clock::{self, Millis};
use sandlot_core::{Error, Result, ids, input};
use sandlot_store::{self as store, Executor, Transaction};

use crate::{Account, Accounts, Caller, Owner, key_table, lock_account};

const MAX_PROJECTS: usize = 200;

pub(crate) async fn insert(
    transaction: &mut Transaction,
    account: &AccountId,
    id: &ProjectId,
    name: &str,
    now: Millis,
) -> Result<()> {
    store::query("INSERT INTO projects (id, account_id, name, created_at) VALUES ($1, $2, $3, $4)")
        .bind(id.as_str())
        .bind(account.as_str())
        .bind(name)
        .bind(now)
        .execute(transaction)
        .await?;
    Ok(())
}

pub(crate) async fn exists(transaction: &mut Transaction, id: &ProjectId) -> Result<bool> {
    let found = store::query("SELECT id FROM projects WHERE id = $1 AND deleted_at IS NULL").bind(id.as_str());
    Ok(found.fetch_optional(transaction).await?.is_some())
}

async fn all(executor: impl Executor<'_>, account: &Account) -> Result<Vec<Project>> {
    let rows = store::query_as(
        "SELECT id, name, created_at FROM projects WHERE account_id = $1 AND deleted_at IS NULL ORDER BY id DESC",
    );
    let rows: Vec<(String, String, Millis)> = rows.bind(account.id.as_str()).fetch_all(executor).await?;
    Ok(rows.into_iter().map(|(id, name, created_at)| view(account, id.into(), name, created_at)).collect())
}

fn view(account: &Account, id: ProjectId, name: String, created_at: Millis) -> Project {
    let default = id == account.default_project;
    Project { id, object: "project".to_owned(), name, default, created_at: clock::timestamp(created_at) }
}

impl Accounts {
    pub async fn create_project(&self, caller: &Caller, request: CreateProject) -> Result<Project> {
        let account = caller.whole_account()?;
        let name = input::name("name", &request.name)?;
        if name.starts_with(ProjectId::PREFIX) {
            return Err(Error::invalid(format!("name must not start with {}, as ids do", ProjectId::PREFIX)));
        }
        let mut transaction = self.store.begin().await?;
        lock_account(&mut transaction, account).await?;
        let others = all(&mut transaction, &caller.holder).await?;
        if others.iter().any(|other| other.name == name) {
            return Err(Error::conflict(format!("there is already a project named {}", input::quoted(&name))));
        } else if others.len() >= MAX_PROJECTS {
            return Err(Error::quota(format!("an account may have {MAX_PROJECTS} projects: delete some")));
        }
        let (id, now) = (ids::ordered(ProjectId::PREFIX), clock::now());
        insert(&mut transaction, account, &id, &name, now).await?;
        self.store.commit_durably(transaction).await?;
        Ok(view(&caller.holder, id, name, now))
    }

    pub async fn list_projects(&self, caller: &Caller) -> Result<Vec<Project>> {
        caller.account()?;
        let mut projects = all(self.store.reader(), &caller.holder).await?;
        projects.retain(|project| caller.only_project().is_none_or(|only| *only == project.id));
        Ok(projects)
    }

    /// `reference` is an id or a name, as everywhere that a caller names a project.
    pub async fn get_project(&self, caller: &Caller, reference: &ProjectId) -> Result<Project> {
        let mut projects = self.list_projects(caller).await?.into_iter();
        let found = projects.find(|project| project.id == *reference || project.name == reference.as_str());
        found.ok_or_else(|| Error::not_found(format!("there is no project {}", input::quoted(reference.as_str()))))
    }

    /// Deletes a project that holds no sandbox or snapshot, and revokes its keys.
    pub async fn delete_project(self: &Arc<Self>, caller: &Caller, reference: &ProjectId) -> Result<Deleted> {
        let account = caller.whole_account()?.clone();
        let Project { id, default, .. } = self.get_project(caller, reference).await?;
        if default {
            return Err(Error::conflict("an account's default project cannot be deleted"));
        }
        let accounts = self.clone();
        self.tasks
            .detach(async move {
                let mut transaction = accounts.store.begin().await?;
                // A create holds this lock while it checks that its project is still there.
                lock_account(&mut transaction, &account).await?;
                let deleted = store::query(
                    "UPDATE projects SET deleted_at = $3 WHERE id = $2
                 AND NOT EXISTS (SELECT 1 FROM sandboxes INDEXED BY sandboxes_live
                                 WHERE account_id = $1 AND project_id = $2 AND ended_at IS NULL)
                 AND NOT EXISTS (SELECT 1 FROM snapshots WHERE account_id = $1 AND project_id = $2 )
                 AND NOT EXISTS (SELECT 1 FROM volumes WHERE account_id = $1 AND project_id = $2 AND is_live)",
                );
                let deleted = deleted.bind(account.as_str()).bind(id.as_str()).bind(clock::now());
                if deleted.execute(&mut transaction).await?.rows_affected() == 0 {
                    return Err(Error::conflict(
                        "the project still has sandboxes, snapshots or volumes: remove them first",
                    ));
                }
                key_table::delete_of_project(&mut transaction, &account, &id).await?;
                transaction.commit().await?;
                accounts.keyring.forget(|key| key.project.as_ref() == Some(&id)).await;
                accounts.peers.spread_changes().await;
                accounts.store.flush().await?;
                Ok(Deleted::new("project", id))
            })
            .await
    }

    /// The project that the caller named, or else the one that its key is limited to.
    pub async fn project_filter(&self, caller: &Caller, named: Option<&ProjectId>) -> Result<Option<ProjectId>> {
        match named {
            Some(reference) => Ok(Some(self.get_project(caller, reference).await?.id)),
            None => Ok(caller.only_project().cloned()),
        }
    }

    /// Whose a new sandbox of this caller's will be.
    pub async fn owner(&self, caller: &Caller, project: Option<&ProjectId>) -> Result<Owner> {
        let account = caller.account()?.clone();
        let project = self.project_filter(caller, project).await?.unwrap_or_else(|| caller.project().clone());
        Ok(Owner { account, project })
    }
}
