//! Lists of sandboxes, snapshots and secrets, with E2B's filters and paging.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use sandlot_api::Timestamp;
use serde_json::Value;

use super::address::own_id;
use super::sandboxes::{describe, state_of};
use super::{secrets, snapshots};
use crate::AppState;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json, Query};

const MAX_LIMIT: usize = 100;

/// A query in which a name may be repeated.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    /// Of a parameter that is repeated, or has values joined by commas.
    pub fn all(&self, wanted: &str) -> Vec<&str> {
        self.0.iter().filter(|(name, _)| name == wanted).flat_map(|(_, list)| list.split(',')).collect()
    }

    /// Each item comes with the text that it sorts by. That is the cursor too, which so works once its item is gone.
    pub fn page(&self, mut items: Vec<(String, Value)>) -> ApiResult<Response> {
        let limit = self.get("limit").map_or(Some(MAX_LIMIT), |text| text.parse().ok());
        let limit = limit.filter(|limit| (1..=MAX_LIMIT).contains(limit));
        let limit = limit.ok_or_else(|| ApiError::invalid(format!("limit must be from 1 to {MAX_LIMIT}")))?;
        let order = match self.get("order") {
            Some("asc") => |first: &str, second: &str| first.cmp(second),
            Some("desc") | None => |first: &str, second: &str| second.cmp(first),
            Some(_) => return Err(ApiError::invalid("order must be asc or desc")),
        };
        items.retain(|(key, _)| self.get("nextToken").is_none_or(|cursor| order(key, cursor).is_gt()));
        items.sort_by(|(first, _), (second, _)| order(first, second));
        let next = (items.len() > limit).then(|| [("x-next-token", items[limit - 1].0.clone())]);
        Ok((next, Json(Vec::from_iter(items.into_iter().take(limit).map(|(_, item)| item)))).into_response())
    }
}

pub(super) async fn sandboxes(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<Parameters>,
) -> ApiResult<Response> {
    let states = query.all("state");
    if states.iter().any(|state| !["running", "paused"].contains(state)) {
        return Err(ApiError::invalid("state must be running or paused"));
    }
    // Clients encode each name and value, then the pairs as a query, and then that as a parameter.
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let metadata = url::form_urlencoded::parse(query.get("metadata").unwrap_or_default().as_bytes());
    let metadata: Vec<_> = metadata.map(|(name, value)| (decode(&name), decode(&value))).collect();
    let started_after = query.get("startedAfter").map(str::parse::<Timestamp>).transpose();
    let started_after = started_after.map_err(|_| ApiError::invalid("startedAfter must be a time in RFC 3339"))?;

    let mut items = Vec::new();
    for (sandbox, registration) in state.control.e2b_sandboxes.list(&caller).await? {
        if (states.is_empty() || states.contains(&state_of(&sandbox)))
            && metadata.iter().all(|(name, value)| registration.metadata.get(name) == Some(value))
            && started_after.is_none_or(|moment| sandbox.created_at >= moment)
            && query.get("template").is_none_or(|template| template == registration.template)
        {
            let key = format!("{:016}-{}", sandbox.created_at.as_millisecond(), sandbox.id);
            items.push((key, describe(&state, &sandbox, &registration)));
        }
    }
    query.page(items)
}

pub(super) async fn snapshots(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<Parameters>,
) -> ApiResult<Response> {
    let mut all = snapshots::all(&state, &caller, query.get("sandboxID").map(own_id)).await?;
    all.retain(|snapshot| query.get("name").is_none_or(|name| snapshots::is_called(snapshot, name)));
    query.page(all.iter().map(|snapshot| (snapshot.id.to_string(), snapshots::describe(snapshot))).collect())
}

pub(super) async fn secrets(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Query(query): Query<Parameters>,
) -> ApiResult<Response> {
    let all = state.control.e2b_secrets.list(&caller).await?;
    query.page(all.iter().map(|secret| (secret.id.clone(), secrets::describe(secret))).collect())
}
