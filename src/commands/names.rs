//! Lets a unique name stand wherever the id of a sandbox or a snapshot goes.
//!
//! Text that names nothing is passed on as an id, so that the server says what is wrong with it.

use anyhow::bail;
use sandlot_api::client::{Client, ClientError, StatusCode};
use sandlot_api::sandboxes::{ListSandboxes, Sandbox};
use sandlot_api::snapshots::{ListSnapshots, Snapshot};
use sandlot_api::{ProjectId, SandboxId, SnapshotId};

use super::settings;

/// Ids that an error lists.
const MAX_SHOWN: usize = 5;

/// Looks among the sandboxes that have not ended, in the project that the environment names or else in all.
pub async fn sandbox(client: &Client, given: &SandboxId) -> anyhow::Result<SandboxId> {
    if given.as_str().starts_with(SandboxId::PREFIX) {
        return Ok(given.clone());
    }
    let filter = ListSandboxes { project_id: settings::project().map(ProjectId::new), ..ListSandboxes::default() };
    let all: Vec<Sandbox> = unless_forbidden(client.list(&["v1", "sandboxes"], &filter, None).await)?;
    pick("sandboxes", given.as_str(), all.into_iter().map(|it| (it.id.to_string(), it.name))).map(SandboxId::new)
}

pub async fn snapshot(client: &Client, given: &SnapshotId) -> anyhow::Result<SnapshotId> {
    if given.as_str().starts_with(SnapshotId::PREFIX) {
        return Ok(given.clone());
    }
    let all: Vec<Snapshot> =
        unless_forbidden(client.list(&["v1", "snapshots"], &ListSnapshots::default(), None).await)?;
    pick("snapshots", given.as_str(), all.into_iter().map(|it| (it.id.to_string(), it.name))).map(SnapshotId::new)
}

/// A client for the server in force, and the id of the sandbox.
pub async fn connect_to(given: &SandboxId) -> anyhow::Result<(Client, SandboxId)> {
    let client = settings::connect()?;
    let id = sandbox(&client, given).await?;
    Ok((client, id))
}

/// A key that is limited to one sandbox may list nothing, and a local sandbox's id has no prefix.
fn unless_forbidden<T>(listed: Result<Vec<T>, ClientError>) -> Result<Vec<T>, ClientError> {
    match listed {
        Err(error) if error.status() == Some(StatusCode::FORBIDDEN) => Ok(Vec::new()),
        listed => listed,
    }
}

/// `all` has each id with its name. An id wins over a name.
fn pick(things: &str, given: &str, all: impl Iterator<Item = (String, Option<String>)>) -> anyhow::Result<String> {
    let ids: Vec<_> =
        all.filter(|(id, name)| id == given || name.as_deref() == Some(given)).map(|(id, _)| id).collect();
    match &ids[..] {
        [only] => Ok(only.clone()),
        _ if ids.is_empty() || ids.iter().any(|id| id == given) => Ok(given.to_owned()),
        _ => {
            let (shown, more) =
                (ids[..ids.len().min(MAX_SHOWN)].join(", "), if ids.len() > MAX_SHOWN { ", …" } else { "" });
            bail!("{} {things} are named {given:?}, so give an id: {shown}{more}", ids.len())
        }
    }
}
