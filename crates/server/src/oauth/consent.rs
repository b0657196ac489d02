//! The authorization endpoint, which is a page of the dashboard, and the two calls that the page makes.
//!
//! A bad request is shown to the person and never redirected: anyone can register a redirect URI, so that would make
//! this server an open redirector. Approving takes a key in a header, which no other site can make a browser send.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, Uri};
use sandlot_api::accounts::{Approval, Approve, ConsentQuery, ConsentRequest};
use sandlot_control::oauth::AuthorizationRequest;
use serde::Deserialize;
use url::Url;
use utoipa_axum::routes;

use super::client::{Client, is_app, is_loopback};
use super::error::{OAuthError, OAuthResult, given, required};
use super::{Issuer, MAX_REQUEST_BYTES};
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json, Query};
use crate::{AppState, Routes, Routing, dashboard};

/// A SHA-256 in unpadded base64url.
const CHALLENGE_CHARS: usize = 43;

pub(super) fn routes() -> Routes {
    Routes::new().add(Routing::AnyNode, routes!(get_consent_request, approve_consent_request))
}

#[derive(Deserialize)]
struct Parameters {
    response_type: Option<String>,
    client_id: Option<String>,
    redirect_uri: Option<String>,
    code_challenge: Option<String>,
    code_challenge_method: Option<String>,
    resource: Option<String>,
    state: Option<String>,
}

/// An authorization request that has passed every check.
struct Checked {
    request: AuthorizationRequest,
    /// The redirect URI, with the parameters that every answer has.
    callback: Url,
}

impl Checked {
    fn new(query: &str, issuer: &Issuer) -> OAuthResult<Self> {
        if query.len() > MAX_REQUEST_BYTES {
            return Err(OAuthError::invalid_request(format!("the query is longer than {MAX_REQUEST_BYTES} bytes")));
        }
        let asked: Parameters =
            serde_urlencoded::from_str(query).map_err(|cause| OAuthError::invalid_request(cause.to_string()))?;
        let client_id = required("client_id", &asked.client_id)?;
        let client = Client::from_id(client_id)?;
        let redirect_uri = required("redirect_uri", &asked.redirect_uri)?;
        let mut callback = client.check_redirect_uri(redirect_uri)?;
        if required("response_type", &asked.response_type)? != "code" {
            return Err(OAuthError::new("unsupported_response_type", "response_type must be code"));
        }
        let challenge = required("code_challenge", &asked.code_challenge)?;
        let is_base64url = challenge.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if given(&asked.code_challenge_method) != Some("S256") {
            return Err(OAuthError::invalid_request("code_challenge_method must be S256"));
        } else if challenge.len() != CHALLENGE_CHARS || !is_base64url {
            return Err(OAuthError::invalid_request("code_challenge must be a SHA-256 in unpadded base64url"));
        }
        let request = AuthorizationRequest {
            client_id: client_id.to_owned(),
            client_name: client.name,
            redirect_uri: redirect_uri.to_owned(),
            code_challenge: challenge.to_owned(),
            resource: issuer.check_resource(given(&asked.resource))?,
        };
        let state = given(&asked.state).map(|state| ("state", state));
        callback.query_pairs_mut().extend_pairs(state).append_pair("iss", &issuer.0);
        Ok(Self { request, callback })
    }

    fn for_api(query: &str, issuer: &Issuer) -> ApiResult<Self> {
        Self::new(query, issuer).map_err(|error| ApiError::invalid(format!("query: {}", error.description)))
    }
}

fn answer(mut callback: Url, name: &str, value: &str) -> String {
    callback.query_pairs_mut().append_pair(name, value);
    callback.into()
}

pub(super) async fn page(issuer: Issuer, uri: Uri) -> ApiResult<Response> {
    let Err(OAuthError { code, description, .. }) = Checked::new(uri.query().unwrap_or_default(), &issuer) else {
        return dashboard::consent_page();
    };
    let text = format!("Sandlot cannot connect this app, and has given it nothing.\n\n{code}: {description}\n");
    Ok((StatusCode::BAD_REQUEST, text).into_response())
}

/// Check an app's request to sign in by OAuth
///
/// For the consent page. Apps find the standard endpoints at `/.well-known/oauth-authorization-server`.
#[utoipa::path(
    get, path = "/v1/oauth/consent", tag = "account",
    params(ConsentQuery),
    responses((status = 200, description = "Who is asking", body = ConsentRequest)),
)]
async fn get_consent_request(
    Auth(caller): Auth,
    issuer: Issuer,
    Query(ConsentQuery { query }): Query<ConsentQuery>,
) -> ApiResult<Json<ConsentRequest>> {
    caller.account()?;
    let Checked { request, callback } = Checked::for_api(&query, &issuer)?;
    let host = callback.host_str().unwrap_or_default();
    Ok(Json(ConsentRequest {
        client_name: request.client_name,
        redirect_host: if is_app(&callback) { format!("{}://{host}", callback.scheme()) } else { host.to_owned() },
        is_local: is_app(&callback) || is_loopback(&callback),
        deny_url: answer(callback, "error", "access_denied"),
    }))
}

/// Approve an app's request to sign in by OAuth
///
/// Once the app has exchanged its code, the grant is listed and revoked as a key.
#[utoipa::path(
    post, path = "/v1/oauth/consent", tag = "account",
    request_body = Approve,
    responses((status = 200, description = "Where to send the browser", body = Approval)),
)]
async fn approve_consent_request(
    State(state): State<AppState>,
    Auth(caller): Auth,
    issuer: Issuer,
    Json(Approve { query, project_id }): Json<Approve>,
) -> ApiResult<Json<Approval>> {
    let Checked { request, callback } = Checked::for_api(&query, &issuer)?;
    let code = state.control.accounts.approve(&caller, project_id.as_ref(), request).await?;
    Ok(Json(Approval { redirect_url: answer(callback, "code", &code) }))
}
