//! The token endpoint, and revocation by the client (RFC 7009).

use std::ops::RangeInclusive;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, header};
use sandlot_control::oauth::CodeExchange;
use serde::Deserialize;
use serde_json::json;

use super::client::{Client, s256};
use super::error::{OAuthError, OAuthResult, given, required};
use super::{Issuer, MAX_REQUEST_BYTES, SCOPE};
use crate::AppState;
use crate::extract::read_body;

/// From RFC 7636.
const VERIFIER_CHARS: RangeInclusive<usize> = 43..=128;

#[derive(Deserialize)]
struct Form {
    client_id: Option<String>,
    client_secret: Option<String>,
    grant_type: Option<String>,
    code: Option<String>,
    code_verifier: Option<String>,
    redirect_uri: Option<String>,
    refresh_token: Option<String>,
    resource: Option<String>,
    token: Option<String>,
}

/// Returns the form with the id of the client, which has proved its secret if it has one.
async fn read_form(headers: &HeaderMap, body: Body) -> OAuthResult<(Form, String)> {
    let form: Form = serde_urlencoded::from_bytes(&read_body(body, MAX_REQUEST_BYTES).await?)
        .map_err(|cause| OAuthError::invalid_request(cause.to_string()))?;
    let (id, secret) = match basic_credentials(headers) {
        Some((id, secret)) => (id, Some(secret)),
        None => (required("client_id", &form.client_id)?.to_owned(), form.client_secret.clone()),
    };
    Client::from_id(&id)?.check_secret(secret.as_deref())?;
    Ok((form, id))
}

/// No id or secret from this server has a character that a client would percent-encode here.
fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (id, secret) = pair.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((id.to_owned(), secret.to_owned()))
}

pub(super) async fn issue(
    State(state): State<AppState>,
    issuer: Issuer,
    headers: HeaderMap,
    body: Body,
) -> OAuthResult<Response> {
    let (form, client_id) = &read_form(&headers, body).await?;
    let (accounts, resource) = (&state.control.accounts, &issuer.check_resource(given(&form.resource))?);
    let tokens = match required("grant_type", &form.grant_type)? {
        "authorization_code" => {
            let (code, verifier) = (required("code", &form.code)?, required("code_verifier", &form.code_verifier)?);
            if !VERIFIER_CHARS.contains(&verifier.len()) {
                return Err(OAuthError::new("invalid_grant", "code_verifier must be 43 to 128 characters"));
            }
            let (redirect_uri, code_challenge) = (given(&form.redirect_uri), &s256(verifier));
            accounts.exchange_code(CodeExchange { code, client_id, redirect_uri, code_challenge, resource }).await?
        }
        "refresh_token" => {
            accounts.refresh(required("refresh_token", &form.refresh_token)?, client_id, resource).await?
        }
        _ => {
            let problem = "grant_type must be authorization_code or refresh_token; a program can use an API key";
            return Err(OAuthError::new("unsupported_grant_type", problem));
        }
    };
    let reply = json!({
        "access_token": tokens.access_token,
        "token_type": "Bearer",
        "expires_in": tokens.expires_in,
        "refresh_token": tokens.refresh_token,
        "scope": SCOPE,
    });
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(reply)).into_response())
}

pub(super) async fn revoke(State(state): State<AppState>, headers: HeaderMap, body: Body) -> OAuthResult<()> {
    let (form, client_id) = read_form(&headers, body).await?;
    Ok(state.control.accounts.revoke_token(required("token", &form.token)?, &client_id).await?)
}
