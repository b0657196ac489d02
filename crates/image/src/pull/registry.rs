//! Requests to one repository: authentication, redirects and retries.
//!
//! Written on a plain HTTP client because the address rules must see every hop, and the registry
//! libraries keep their client to themselves.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue, RANGE, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::Credentials;
use super::access::{Access, Purpose};
use crate::oci::{self, MAX_DOCUMENT_BYTES};
use crate::{Error, Progress, Result};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
pub(super) const MAX_ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The longest wait that is passed on to the caller, whatever a registry asks for.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

pub(super) struct Repository {
    pub access: Access,
    pub endpoint: Url,
    pub name: String,
    pub credentials: Option<Credentials>,
    pub progress: Progress,
    pub authorization: Mutex<Option<HeaderValue>>,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl Repository {
    /// A manifest or a small blob, whole.
    pub async fn document(&self, path: &str) -> Result<Vec<u8>> {
        read_document(self.get(path, 0).await?).await
    }

    /// `path` is below the repository. A registry may ignore `offset`, and then answers 200.
    pub async fn get(&self, path: &str, offset: u64) -> Result<Response> {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("/v2/{}/{path}", self.name));
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))]);
        if offset > 0 {
            headers.insert(RANGE, header(format!("bytes={offset}-"))?);
        }
        let known = self.authorization.lock().clone();
        let mut response = self.persist(&url, &headers, known.as_ref()).await?;
        let mut has_token = false;
        // At the first request, and again when a token has expired. Only the registry itself may ask.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin() {
            let authorization = self.answer(response.headers()).await?;
            has_token = authorization.as_bytes().starts_with(b"Bearer ");
            response = self.persist(&url, &headers, Some(&authorization)).await?;
            *self.authorization.lock() = Some(authorization);
        }
        match response.status() {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => Ok(response),
            StatusCode::NOT_FOUND => Err(Error::NotFound("not found in the registry".into())),
            // A token shows that the credentials are good, so it is the repository that was refused.
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if has_token || self.credentials.is_none() => {
                Err(self.missing_or_private())
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refused()),
            status => Err(Error::Invalid(format!("the registry answered {status}"))),
        }
    }

    /// Public registries do not tell whether a repository exists to those who may not read it.
    fn missing_or_private(&self) -> Error {
        Error::NotFound(match &self.credentials {
            Some(given) => {
                format!("not found in the registry, or {:?} may not read it: check the name", given.username)
            }
            None => "not found in the registry, or private: check the name, or see `sandlot image login`".into(),
        })
    }

    fn rate_limited(&self, wait: Option<Duration>) -> Error {
        let advice = if self.credentials.is_some() { "" } else { ", or see `sandlot image login`, which may raise it" };
        let text = format!("the registry's own rate limit was reached (429): try again later{advice}");
        Error::RateLimited(text, wait.map(|wait| wait.min(MAX_RETRY_AFTER)))
    }

    fn refused(&self) -> Error {
        Error::Denied(match &self.credentials {
            Some(given) => format!("the registry refused the credentials of {:?}", given.username),
            None => "the registry needs credentials: see `sandlot image login`".into(),
        })
    }

    /// The `Authorization` that meets the challenge in `headers`.
    async fn answer(&self, headers: &HeaderMap) -> Result<HeaderValue> {
        let encode = |given: &Credentials| BASE64_STANDARD.encode(format!("{}:{}", given.username, given.password));
        let basic = self.credentials.as_ref().map(|given| header(format!("Basic {}", encode(given)))).transpose()?;
        let mut challenges = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let Some(challenge) = challenges.find_map(bearer_parameters) else {
            return basic.ok_or_else(|| self.refused());
        };
        let realm = challenge.get("realm").and_then(|realm| Url::parse(realm).ok());
        let mut realm = realm.ok_or_else(|| Error::Invalid("the registry names no valid token service".into()))?;
        realm
            .query_pairs_mut()
            .extend_pairs(challenge.get("service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.name));
        let response = self.persist(&realm, &HeaderMap::new(), basic.as_ref()).await?;
        match (response.status(), &self.credentials) {
            (status, _) if status.is_success() => {}
            (StatusCode::UNAUTHORIZED, Some(_)) => return Err(self.refused()),
            // Some token services answer so both to an expired password and to a name that they do not know.
            (StatusCode::FORBIDDEN, Some(Credentials { username, .. })) => {
                return Err(Error::Denied(format!(
                    "the registry refused {username:?} this repository: check the name, and then the credentials"
                )));
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND, _) => {
                return Err(self.missing_or_private());
            }
            (status, _) => return Err(Error::Invalid(format!("the registry's token service answered {status}"))),
        }
        // The parser's message could quote the token.
        let grant = oci::parse::<Grant>("token", &read_document(response).await?).ok();
        let token = grant.and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        header(format!("Bearer {}", token.ok_or_else(|| Error::Invalid("the token service gave no token".into()))?))
    }

    /// Tries again after a 429, a 5xx or a failed connection.
    async fn persist(&self, url: &Url, headers: &HeaderMap, authorization: Option<&HeaderValue>) -> Result<Response> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let (error, asked) = match self.access.get(url, headers, authorization).await {
                Ok(reply) if reply.status() == StatusCode::TOO_MANY_REQUESTS || reply.status().is_server_error() => {
                    let seconds = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                    let asked = seconds.map(Duration::from_secs);
                    match reply.status() {
                        StatusCode::TOO_MANY_REQUESTS => (self.rate_limited(asked), asked),
                        status => (Error::Unavailable(format!("the registry answered {status}")), asked),
                    }
                }
                Err(error @ Error::Unavailable(_)) => (error, None),
                other => return other,
            };
            let pause = asked.unwrap_or(FIRST_PAUSE * (1 << (attempt - 1)));
            if attempt == MAX_ATTEMPTS || pause > MAX_PAUSE {
                return Err(error);
            }
            self.progress.say(format!("Trying again: {error}"));
            tokio::time::sleep(pause).await;
        }
    }
}

fn header(text: String) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text).map_err(|_| Error::Invalid("the token is malformed".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

pub(super) fn transport(error: reqwest::Error) -> Error {
    Purpose::Pull.transport(error)
}

async fn read_document(mut response: Response) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(transport)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
            return Err(Error::TooLarge(format!("a manifest is over the limit of {} MiB", MAX_DOCUMENT_BYTES >> 20)));
        }
    }
    Ok(bytes)
}

/// The parameters of `Bearer realm="…",service="…"`; `None` for another scheme.
fn bearer_parameters(challenge: &str) -> Option<HashMap<String, &str>> {
    let (_, mut rest) = challenge.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let mut parameters = HashMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let (text, end) = after.strip_prefix('"').map_or((after, ','), |quoted| (quoted, '"'));
        let value;
        (value, rest) = text.split_once(end).unwrap_or((text, ""));
        parameters.insert(name.trim_matches([' ', ',']).to_ascii_lowercase(), value);
    }
    Some(parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_may_quote_commas_and_leave_values_bare() {
        let parameters = bearer_parameters(r#"bearer scope="a:pull,push", Realm="https://a/t?x=1",service=s"#).unwrap();
        assert_eq!((parameters["realm"], parameters["service"]), ("https://a/t?x=1", "s"));
        assert!(bearer_parameters(r#"Basic realm="x""#).is_none());
    }
}
