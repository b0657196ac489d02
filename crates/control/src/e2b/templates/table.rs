//! The tables `e2b_builds` and `e2b_tags`.

use std::collections::BTreeMap;

use sandlot_api::AccountId;
use sandlot_core::clock::{self, Millis};
use sandlot_core::{Error, Result};
use sandlot_store::{self as store, Row, Store, Transaction, to_json};

use super::{Build, BuildFailure, BuildStatus, Tag, Template};

const MAX_BUILDS: i64 = 1000;
const MAX_TAGS: i64 = 5000;

fn build_of(row: Row) -> Result<Build> {
    let (status, failure): (String, Option<String>) = (row.try_get("status")?, row.try_get("failure")?);
    Ok(Build {
        id: row.try_get("id")?,
        account: store::id_column(&row, "account_id")?,
        template: row.try_get("template")?,
        request: store::json_column(&row, "request")?,
        status: BuildStatus::ALL.into_iter().find(|known| known.as_str() == status).unwrap_or(BuildStatus::Error),
        failure: failure.and_then(|json| serde_json::from_str(&json).ok()),
        created_at: clock::timestamp(row.try_get("created_at")?),
        updated_at: clock::timestamp(row.try_get("updated_at")?),
    })
}

pub(super) async fn insert(store: &Store, build: &Build) -> Result<()> {
    let (account, mut transaction) = (build.account.as_str(), store.begin().await?);
    transaction.lock("e2b templates", account).await?;
    let count = store::query_scalar::<i64>("SELECT COUNT(*) FROM e2b_builds WHERE account_id = $1").bind(account);
    if count.fetch_one(&mut transaction).await? >= MAX_BUILDS {
        return Err(Error::conflict(format!(
            "the account has {MAX_BUILDS} builds, which is the limit: delete a template"
        )));
    }
    let insert = store::query(
        "INSERT INTO e2b_builds (id, account_id, template, request, status, created_at, updated_at)
         VALUES ($1, $2, $3, $4, 'waiting', $5, $5)",
    );
    let insert = insert.bind(&build.id).bind(account).bind(&build.template).bind(to_json(&build.request)?);
    insert.bind(build.created_at.as_millisecond()).execute(&mut transaction).await?;
    transaction.commit().await
}

/// All of the account's, or the one with this name.
pub(super) async fn templates(store: &Store, account: &AccountId, name: Option<&str>) -> Result<Vec<Template>> {
    let builds = store::query(
        "SELECT * FROM e2b_builds WHERE account_id = $1 AND template = COALESCE($2, template)
         ORDER BY created_at DESC, id",
    );
    let mut by_name = BTreeMap::new();
    for build in builds.bind(account.as_str()).bind(name).try_map(build_of).fetch_all(store.reader()).await? {
        let new = || Template { name: build.template.clone(), builds: Vec::new(), tags: Vec::new() };
        by_name.entry(build.template.clone()).or_insert_with(new).builds.push(build);
    }
    if by_name.is_empty() {
        return Ok(Vec::new());
    }
    let tags = store::query_as(
        "SELECT template, tag, build_id, created_at FROM e2b_tags
         WHERE account_id = $1 AND template = COALESCE($2, template) ORDER BY tag",
    );
    let tags: Vec<(String, String, String, Millis)> =
        tags.bind(account.as_str()).bind(name).fetch_all(store.reader()).await?;
    for (template, name, build, created_at) in tags {
        if let Some(template) = by_name.get_mut(&template) {
            template.tags.push(Tag { name, build, created_at: clock::timestamp(created_at) });
        }
    }
    Ok(by_name.into_values().collect())
}

/// Returns false unless it was waiting. A server with no peers has the empty name.
pub(super) async fn begin(store: &Store, id: &str, node: &str) -> Result<bool> {
    let update = store::query(
        "UPDATE e2b_builds SET status = 'building', node = $2, updated_at = $3 WHERE id = $1 AND status = 'waiting'",
    );
    Ok(update.bind(id).bind(node).bind(clock::now()).execute(store.writer()).await?.rows_affected() > 0)
}

/// Notes that it is still being built. Returns false if it has been deleted or given up.
pub(super) async fn renew(store: &Store, id: &str) -> Result<bool> {
    let update = store::query("UPDATE e2b_builds SET updated_at = $2 WHERE id = $1 AND status = 'building'");
    Ok(update.bind(id).bind(clock::now()).execute(store.writer()).await?.rows_affected() > 0)
}

/// Makes it ready, with its tags. Returns false if it has been deleted or given up.
pub(super) async fn succeed(store: &Store, build: &Build) -> Result<bool> {
    let mut transaction = store.begin().await?;
    transaction.lock("e2b templates", build.account.as_str()).await?;
    let update =
        store::query("UPDATE e2b_builds SET status = 'ready', updated_at = $2 WHERE id = $1 AND status = 'building'");
    update.bind(&build.id).bind(clock::now()).execute(&mut transaction).await?;
    let exists = set_tags(&mut transaction, build, &build.request.tags).await?;
    store.commit_durably(transaction).await.map(|()| exists)
}

pub(super) async fn fail(store: &Store, id: &str, failure: &BuildFailure) -> Result<()> {
    let update = store::query("UPDATE e2b_builds SET status = 'error', failure = $2, updated_at = $3 WHERE id = $1");
    update.bind(id).bind(to_json(failure)?).bind(clock::now()).execute(store.writer()).await.map(drop)
}

/// Those that began before `before`, on one node or on any.
pub(super) async fn fail_unfinished(store: &Store, node: Option<&str>, before: Millis) -> Result<()> {
    let unfinished = store::query_scalar::<String>(
        "SELECT id FROM e2b_builds WHERE status = 'building' AND node = COALESCE($1, node) AND updated_at < $2",
    );
    let failure = BuildFailure { message: "the server stopped during the build: build again".to_owned(), step: None };
    for id in unfinished.bind(node).bind(before).fetch_all(store.reader()).await? {
        fail(store, &id, &failure).await?;
    }
    Ok(())
}

/// Returns false unless the build is ready.
pub(super) async fn set_tags(transaction: &mut Transaction, build: &Build, tags: &[String]) -> Result<bool> {
    let account = build.account.as_str();
    transaction.lock("e2b templates", account).await?;
    let ready = store::query_scalar::<String>("SELECT id FROM e2b_builds WHERE id = $1 AND status = 'ready'");
    if ready.bind(&build.id).fetch_optional(&mut *transaction).await?.is_none() {
        return Ok(false);
    }
    for tag in tags {
        let set = store::query(
            "INSERT INTO e2b_tags (account_id, template, tag, build_id, created_at) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (account_id, template, tag) DO UPDATE SET build_id = $4, created_at = $5",
        );
        let set = set.bind(account).bind(&build.template).bind(tag).bind(&build.id).bind(clock::now());
        set.execute(&mut *transaction).await?;
    }
    let count = store::query_scalar::<i64>("SELECT COUNT(*) FROM e2b_tags WHERE account_id = $1").bind(account);
    if count.fetch_one(transaction).await? > MAX_TAGS {
        return Err(Error::conflict(format!("the account has {MAX_TAGS} tags, which is the limit: remove some")));
    }
    Ok(true)
}

pub(super) async fn delete_tags(store: &Store, account: &AccountId, template: &str, tags: &[String]) -> Result<()> {
    let mut transaction = store.begin().await?;
    for tag in tags {
        let delete = store::query("DELETE FROM e2b_tags WHERE account_id = $1 AND template = $2 AND tag = $3");
        delete.bind(account.as_str()).bind(template).bind(tag).execute(&mut transaction).await?;
    }
    store.commit_durably(transaction).await
}

/// The builds that have no tag and last changed before `before`. None is ready any more, so none can get a tag.
pub(super) async fn retire_untagged(store: &Store, before: Millis) -> Result<Vec<Build>> {
    let untagged = store::query(
        "SELECT * FROM e2b_builds WHERE status <> 'building' AND updated_at < $1
         AND NOT EXISTS (SELECT 1 FROM e2b_tags WHERE build_id = e2b_builds.id)",
    );
    let mut retired = Vec::new();
    for build in untagged.bind(before).try_map(build_of).fetch_all(store.reader()).await? {
        let mut transaction = store.begin().await?;
        transaction.lock("e2b templates", build.account.as_str()).await?;
        let retire = store::query(
            "UPDATE e2b_builds SET status = 'error' WHERE id = $1 AND updated_at < $2
             AND NOT EXISTS (SELECT 1 FROM e2b_tags WHERE build_id = $1)",
        );
        let changed = retire.bind(&build.id).bind(before).execute(&mut transaction).await?.rows_affected();
        transaction.commit().await?;
        retired.extend((changed > 0).then_some(build));
    }
    Ok(retired)
}

pub(super) async fn delete(store: &Store, id: &str) -> Result<()> {
    store::query("DELETE FROM e2b_builds WHERE id = $1").bind(id).execute(store.writer()).await.map(drop)
}
