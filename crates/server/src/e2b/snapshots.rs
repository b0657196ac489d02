//! Snapshots, which E2B treats as templates.

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use sandlot_api::SandboxId;
use sandlot_api::snapshots::{CreateSnapshot, ListSnapshots, Snapshot};
use sandlot_control::{Access, Caller};
use serde::Deserialize;
use serde_json::{Value, json};

use super::address::own_id;
use super::errors::{OtherFields, refuse_others, unsupported};
use crate::AppState;
use crate::audit::Made;
use crate::error::ApiResult;
use crate::extract::{Auth, Json, Path};

const PAGE: u32 = 100;

pub(super) fn describe(snapshot: &Snapshot) -> Value {
    json!({ "snapshotID": snapshot.id, "names": Vec::from_iter(&snapshot.name) })
}

/// Newest first.
pub(super) async fn all(state: &AppState, caller: &Caller, of: Option<SandboxId>) -> ApiResult<Vec<Snapshot>> {
    let (mut all, mut starting_after) = (Vec::new(), None);
    loop {
        let query = ListSnapshots { limit: Some(PAGE), starting_after, sandbox_id: of.clone() };
        let page = state.control.snapshots.list_snapshots(caller, query).await?;
        all.extend(page.data);
        starting_after = page.next_cursor;
        if starting_after.is_none() {
            return Ok(all);
        }
    }
}

pub(super) fn is_called(snapshot: &Snapshot, name: &str) -> bool {
    let mut names = [Some(name), name.strip_suffix(":default")].into_iter().flatten();
    names.any(|name| snapshot.id.as_str() == name || snapshot.name.as_deref() == Some(name))
}

/// By its id, or the newest with this name.
pub(super) async fn find(state: &AppState, caller: &Caller, name: &str) -> ApiResult<Option<Snapshot>> {
    if let Ok(snapshot) = state.control.snapshots.get_snapshot(caller, &name.to_owned().into()).await {
        return Ok(Some(snapshot));
    }
    Ok(all(state, caller, None).await?.into_iter().find(|snapshot| is_called(snapshot, name)))
}

#[derive(Deserialize)]
pub(super) struct NewSnapshot {
    name: Option<String>,
    memory: Option<bool>,
    #[serde(flatten)]
    others: OtherFields,
}

pub(super) async fn create(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    Json(request): Json<NewSnapshot>,
) -> ApiResult<Response> {
    let (sandbox, _) = state.control.e2b_sandboxes.find(&caller, &own_id(&id), Access::Manage).await?;
    refuse_others(&request.others)?;
    if request.memory == Some(false) {
        return Err(unsupported("filesystem-only snapshots (memory: false)"));
    }
    let made =
        state.control.snapshots.create_snapshot(&caller, &sandbox.id, CreateSnapshot { name: request.name }).await?;
    Ok((StatusCode::CREATED, Extension(Made(json!({ "id": made.id }))), Json(describe(&made))).into_response())
}
