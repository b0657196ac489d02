//! The columns `group_name` and `hostnames` of the table `sandboxes`.

use std::sync::Arc;

use sandlot_api::{AccountId, ProjectId};
use sandlot_core::{Error, Result};
use sandlot_store::{self as store, Executor, Store, Transaction};

use super::GROUP_IS_ELSEWHERE;
use crate::{LiveSandbox, Plan, SandboxRecord};

const MAX_MEMBERS: usize = 64;

/// For a query on `sandboxes s`: the node that has the sandbox, or else the one that has others of its group.
pub const NODE_OF_SANDBOX_OR_GROUP: &str = "COALESCE(s.node, (SELECT MAX(m.node) FROM sandboxes m
     WHERE m.project_id = s.project_id AND m.group_name = s.group_name AND m.ended_at IS NULL))";

/// Oldest first.
pub(super) async fn members(
    executor: impl Executor<'_>,
    project: &ProjectId,
    group: &str,
) -> Result<Vec<SandboxRecord>> {
    let members = store::query_as(
        "SELECT * FROM sandboxes INDEXED BY sandboxes_by_group
         WHERE project_id = $1 AND group_name = $2 AND ended_at IS NULL AND end_reason IS NULL ORDER BY ordinal",
    );
    members.bind(project.as_str()).bind(group).fetch_all(executor).await
}

/// Of all the account's groups, oldest first.
pub(super) async fn all_members(
    store: &Store,
    account: &AccountId,
    project: Option<&ProjectId>,
) -> Result<Vec<SandboxRecord>> {
    let members = store::query_as(
        "SELECT * FROM sandboxes INDEXED BY sandboxes_live WHERE account_id = $1 AND ($2 IS NULL OR project_id = $2)
         AND ended_at IS NULL AND end_reason IS NULL AND group_name IS NOT NULL ORDER BY ordinal",
    );
    members.bind(account.as_str()).bind(project.map(ProjectId::as_str)).fetch_all(store.reader()).await
}

/// Gives paused members to the node `to`. Returns false, and changes nothing, unless they are all that `from` has.
pub(super) async fn reassign(
    store: &Store,
    members: &[Arc<LiveSandbox>],
    from: Option<&str>,
    to: &str,
) -> Result<bool> {
    let Some((first, membership)) = members.first().and_then(|first| Some((first, first.group.as_ref()?))) else {
        return Ok(false);
    };
    let (project, mut transaction) = (&first.owner.project, store.begin().await?);
    lock(&mut transaction, project, &membership.group, None).await?;
    for member in members {
        let is_moving = member.state().is_moving;
        let give = store::query("UPDATE sandboxes SET node = $3, wakes = $4 WHERE id = $1 AND node = $2");
        give.bind(member.id.as_str()).bind(from).bind(to).bind(is_moving).execute(&mut transaction).await?;
    }
    if !lock(&mut transaction, project, &membership.group, Some(to)).await? {
        return Ok(false);
    }
    transaction.commit().await.map(|()| true)
}

/// Keeps others from adding to the group or placing it until the transaction ends. Returns whether `node` may have
/// members of it, which it may unless another node does.
pub(crate) async fn lock(
    transaction: &mut Transaction,
    project: &ProjectId,
    group: &str,
    node: Option<&str>,
) -> Result<bool> {
    transaction.lock("group", &format!("{project} {group}")).await?;
    let Some(node) = node else { return Ok(true) };
    let elsewhere = store::query(
        "SELECT 1 FROM sandboxes WHERE project_id = $1 AND group_name = $2 AND ended_at IS NULL AND node <> $3 LIMIT 1",
    );
    Ok(elsewhere.bind(project.as_str()).bind(group).bind(node).fetch_optional(transaction).await?.is_none())
}

/// Checks that the plans may join their group, if they have one. Call it before they are inserted.
pub(crate) async fn check_joining(transaction: &mut Transaction, plans: &[Plan], node: Option<&str>) -> Result<()> {
    let Some((first, membership)) = plans.first().and_then(|plan| Some((plan, plan.group.as_ref()?))) else {
        return Ok(());
    };
    let (project, group) = (&first.owner.project, &membership.group);
    let is_here = lock(transaction, project, group, node).await?;
    let members = members(transaction, project, group).await?;
    if first.is_fork() && (!members.is_empty() || !is_here) {
        return Err(Error::conflict(format!("the group {group:?} exists already: give the copy another name")));
    } else if members.len() + plans.len() > MAX_MEMBERS {
        return Err(Error::conflict(format!("the group {group:?} is full: it may have {MAX_MEMBERS} members")));
    }
    for member in &members {
        let mut taken = member.group.iter().flat_map(|theirs| &theirs.hostnames);
        if let Some(name) = taken.find(|name| membership.hostnames.contains(name)) {
            let id = &member.id;
            return Err(Error::conflict(format!("the host name {name:?} is taken in the group {group:?}, by {id}")));
        }
    }
    if is_here { Ok(()) } else { Err(Error::unavailable(GROUP_IS_ELSEWHERE)) }
}
