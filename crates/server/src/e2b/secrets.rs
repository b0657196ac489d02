//! Named secrets, for the headers that network rules set.

use std::collections::BTreeMap;

use axum::extract::State;
use http::StatusCode;
use sandlot_control::Caller;
use sandlot_control::e2b::SecretInfo;
use serde::Deserialize;
use serde_json::{Value, json};

use super::errors::{OtherFields, refuse_others, unsupported};
use crate::AppState;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json, Path};

const REFERENCE_START: &str = "${e2b.";
const MAX_REFERENCES: usize = 8;

pub(super) fn describe(secret: &SecretInfo) -> Value {
    json!({
        "secretID": secret.id,
        "name": secret.name,
        "currentVersion": secret.version,
        "metadata": secret.metadata,
        "createdAt": secret.created_at,
        "updatedAt": secret.updated_at,
        "randomizedPlaceholder": false,
        "placeholder": format!("{REFERENCE_START}secrets.{}}}", secret.name),
    })
}

/// Replaces each `${e2b.secrets.NAME}` with the secret's value.
pub(super) async fn fill_in(state: &AppState, caller: &Caller, mut text: &str) -> ApiResult<String> {
    if text.matches(REFERENCE_START).count() > MAX_REFERENCES {
        return Err(ApiError::invalid(format!(
            "network.rules: a header may refer to at most {MAX_REFERENCES} secrets"
        )));
    }
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once(REFERENCE_START) {
        let reference = rest.strip_prefix("secrets.").and_then(|rest| rest.split_once('}'));
        let (name, after) = reference.ok_or_else(|| unsupported("placeholders other than ${e2b.secrets.NAME}"))?;
        // As a 404 it would be taken for a missing sandbox.
        let value =
            state.control.e2b_secrets.value(caller, name).await.map_err(|error| match ApiError::from(error) {
                error if error.status() == StatusCode::NOT_FOUND => {
                    ApiError::invalid(format!("network.rules: {error}"))
                }
                error => error,
            })?;
        filled.extend([before, &value]);
        text = after;
    }
    Ok(filled + text)
}

#[derive(Deserialize)]
pub(super) struct Secret {
    /// Only at a create.
    #[serde(default)]
    name: String,
    value: String,
    metadata: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    others: OtherFields,
}

pub(super) async fn create(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Json(secret): Json<Secret>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    refuse_others(&secret.others)?;
    let metadata = secret.metadata.unwrap_or_default();
    let made = state.control.e2b_secrets.create(&caller, &secret.name, &secret.value, &metadata).await?;
    Ok((StatusCode::CREATED, Json(describe(&made))))
}

pub(super) async fn get(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
) -> ApiResult<Json<Value>> {
    Ok(Json(describe(&state.control.e2b_secrets.get(&caller, &id).await?)))
}

pub(super) async fn update(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    Json(secret): Json<Secret>,
) -> ApiResult<Json<Value>> {
    refuse_others(&secret.others)?;
    Ok(Json(describe(&state.control.e2b_secrets.update(&caller, &id, &secret.value, secret.metadata.as_ref()).await?)))
}

pub(super) async fn delete(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    state.control.e2b_secrets.delete(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
