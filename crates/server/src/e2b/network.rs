//! From E2B's network settings to a policy.
//!
//! In E2B an allowed destination wins over a denied one, and in Sandlot the reverse. So what is allowed is cut out of
//! what is denied.

use std::collections::BTreeMap;
use std::net::IpAddr;

use axum::extract::State;
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use ipnet::IpNet;
use sandlot_api::network::{NetworkDefault, NetworkPolicy, NetworkSecret};
use sandlot_control::e2b::Registration;
use sandlot_control::{Access, Caller};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::address::own_id;
use super::errors::{OtherFields, refuse_others, unsupported};
use super::secrets;
use crate::AppState;
use crate::error::{ApiError, ApiResult};
use crate::extract::{Auth, Json, Path};

const MAX_ENTRIES: usize = 1000;
const MAX_HEADERS: usize = 32;

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NetworkConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_public_traffic: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allow_out: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deny_out: Option<Vec<String>>,
    /// By host.
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<BTreeMap<String, Vec<Rule>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mask_request_host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expose_localhost_ports: Option<bool>,
    /// Only in an update.
    #[serde(rename = "allow_internet_access", skip_serializing)]
    allows_internet: Option<bool>,
    #[serde(flatten, skip_serializing)]
    others: OtherFields,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    #[serde(default)]
    transform: Transform,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Transform {
    headers: BTreeMap<String, String>,
}

impl NetworkConfig {
    pub async fn policy(
        &self,
        state: &AppState,
        caller: &Caller,
        allows_internet: Option<bool>,
    ) -> ApiResult<NetworkPolicy> {
        refuse_others(&self.others)?;
        if self.expose_localhost_ports == Some(false) {
            return Err(unsupported("exposeLocalhostPorts: false"));
        }
        self.mask_request_host.as_deref().map(|mask| masked_host(mask, 80)).transpose()?;
        let (allowed, denied) = (self.allow_out.clone().unwrap_or_default(), self.deny_out.clone().unwrap_or_default());
        let rules = destinations(allowed, &denied, allows_internet == Some(false))?;
        Ok(NetworkPolicy { secrets: Some(self.headers(state, caller).await?), ..rules })
    }

    async fn headers(&self, state: &AppState, caller: &Caller) -> ApiResult<Vec<NetworkSecret>> {
        let mut wanted = Vec::new();
        for (host, rules) in self.rules.iter().flatten() {
            for rule in rules {
                wanted.extend(
                    rule.transform.headers.clone().into_iter().map(|(name, value)| (host.clone(), name, value)),
                );
            }
        }
        if wanted.len() > MAX_HEADERS {
            return Err(ApiError::invalid(format!("network.rules may set at most {MAX_HEADERS} headers")));
        }
        // The last to set a header wins, and that should be the most exact host.
        wanted.sort_by_key(|(host, ..)| (!host.starts_with('*'), host.len()));
        let mut headers = Vec::new();
        for (number, (host, name, value)) in wanted.into_iter().enumerate() {
            let value = Some(secrets::fill_in(state, caller, &value).await?);
            headers.push(NetworkSecret {
                env: format!("E2B_HEADER_{number}"),
                value,
                hosts: vec![host],
                header: Some(name),
            });
        }
        Ok(headers)
    }
}

pub(super) fn host_mask(registration: &Registration) -> Option<&str> {
    registration.network["maskRequestHost"].as_str()
}

/// The `Host` that the app on `port` is sent.
pub(super) fn masked_host(mask: &str, port: u16) -> ApiResult<HeaderValue> {
    let host = mask.replace("${PORT}", &port.to_string()).parse::<Authority>().ok();
    let host = host.and_then(|host| HeaderValue::from_str(host.as_str()).ok());
    host.ok_or_else(|| ApiError::invalid("maskRequestHost must be a host, such as example.com:${PORT}"))
}

fn block(text: &str) -> Option<IpNet> {
    text.trim().parse().ok().or_else(|| text.trim().parse::<IpAddr>().ok().map(IpNet::from)).map(|block| block.trunc())
}

fn destinations(allowed: Vec<String>, denied: &[String], denies_all: bool) -> ApiResult<NetworkPolicy> {
    let too_many = || ApiError::invalid(format!("allowOut and denyOut must come to at most {MAX_ENTRIES} blocks"));
    if allowed.len().max(denied.len()) > MAX_ENTRIES {
        return Err(too_many());
    }
    let denied: Option<Vec<_>> = denied.iter().map(|text| block(text)).collect();
    let denied = denied.ok_or_else(|| ApiError::invalid("denyOut takes only addresses and CIDR blocks"))?;
    if denies_all || denied.iter().any(|block| matches!(block, IpNet::V4(all) if all.prefix_len() == 0)) {
        return Ok(NetworkPolicy {
            default: Some(NetworkDefault::Deny),
            allow: Some(allowed),
            ..NetworkPolicy::default()
        });
    }
    let holes: Option<Vec<_>> = allowed.iter().map(|text| block(text)).collect();
    let holes = holes.ok_or_else(|| ApiError::invalid("with a domain in allowOut, denyOut must hold 0.0.0.0/0"))?;
    let (mut deny, mut pending) = (Vec::new(), denied);
    while let Some(block) = pending.pop() {
        if holes.iter().any(|hole| hole.contains(&block)) {
            continue;
        } else if holes.iter().any(|hole| block.contains(hole)) {
            pending.extend(block.subnets(block.prefix_len() + 1).into_iter().flatten());
        } else if deny.len() < MAX_ENTRIES {
            deny.push(block.to_string());
        } else {
            return Err(too_many());
        }
    }
    Ok(NetworkPolicy { default: Some(NetworkDefault::Allow), deny: Some(deny), ..NetworkPolicy::default() })
}

/// Replaces all outbound rules: a field that is left out is cleared.
pub(super) async fn update(
    State(state): State<AppState>,
    Auth(caller): Auth,
    Path(id): Path<String>,
    Json(config): Json<NetworkConfig>,
) -> ApiResult<StatusCode> {
    let (sandbox, mut registration) = state.control.e2b_sandboxes.find(&caller, &own_id(&id), Access::Manage).await?;
    if config.allow_public_traffic.is_some() {
        return Err(ApiError::invalid("allowPublicTraffic is fixed when the sandbox is created"));
    }
    let policy = config.policy(&state, &caller, config.allows_internet).await?;
    registration.allows_internet = config.allows_internet;
    let mask_request_host = config.mask_request_host.clone().or_else(|| host_mask(&registration).map(str::to_owned));
    let allow_public_traffic = Some(registration.traffic_token.is_none());
    registration.network = json!(NetworkConfig { allow_public_traffic, mask_request_host, ..config });
    registration.check()?;
    state.control.network.set_network_policy(&caller, &sandbox.id, policy).await?;
    state.control.e2b_sandboxes.update(&caller, &sandbox.id, &registration).await?;
    Ok(StatusCode::NO_CONTENT)
}
