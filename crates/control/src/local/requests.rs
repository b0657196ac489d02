//! The bodies of acquire and fork, checked.

use std::time::Duration;

use serde_json::Value;

use super::catalogue::{Catalogue, Server};
use super::mail::check_address;
use super::rows::Setup;
use super::{Field, Violations};
use crate::Control;

pub(super) const DEFAULT_LIFETIME: Duration = Duration::from_secs(7200);
const TTL_SECONDS: std::ops::RangeInclusive<u64> = 60..=86_400;
const MAX_FORKS: u64 = 100;

#[derive(Clone, Copy)]
pub(super) enum Lifetime {
    Default,
    Endless,
    Limited(Duration),
}

impl Lifetime {
    fn check(field: &Field<'_>, faults: &mut Violations) -> Self {
        match field.integer(faults, TTL_SECONDS) {
            Some(seconds) => Self::Limited(Duration::from_secs(seconds)),
            None if field.is_absent() => Self::Default,
            None => Self::Endless,
        }
    }
}

pub struct Acquire {
    pub(super) setup: Setup,
    pub(super) lifetime: Lifetime,
}

pub struct Fork {
    pub(super) count: usize,
    pub(super) lifetime: Lifetime,
}

impl Control {
    pub fn check_acquire(&self, body: &Value) -> Result<Acquire, Violations> {
        let catalogue = &self.local.catalogue;
        let mut faults = Violations::default();
        let Some(body) = Field::root("body", body).object(&mut faults) else { return Err(faults) };
        let named = body.member("benchmark");
        let servers =
            check_servers(catalogue, body.member("server_names"), named.value().and_then(Value::as_str), &mut faults);
        let benchmark = named.choice(&mut faults, &catalogue.benchmarks().collect::<Vec<_>>()).map(Into::into);
        let field = body.member("test_account_email");
        let email = field.string(&mut faults).filter(|text| !text.trim().is_empty()).and_then(|text| {
            check_address(text).or_else(|| field.reject(&mut faults, "value_error", super::mail::NOT_AN_ADDRESS))
        });
        let lifetime = Lifetime::check(&body.member("ttl_seconds"), &mut faults);
        faults.or_ok(Acquire { setup: Setup { benchmark, email, servers }, lifetime })
    }
}

/// In the order asked for, each once.
fn check_servers(
    catalogue: &Catalogue,
    field: Field<'_>,
    benchmark: Option<&str>,
    faults: &mut Violations,
) -> Vec<Server> {
    let available: Vec<&str> = catalogue.available().collect();
    let field = field.required(faults);
    match field.value() {
        Some(Value::String(text)) if text == "ALL" => {
            return available.iter().filter_map(|name| catalogue.server(name, benchmark)?.ok().cloned()).collect();
        }
        Some(Value::String(_)) => {
            field.reject(faults, "literal_error", "Input should be 'ALL' or a list of server names")
        }
        Some(Value::Array(names)) if names.is_empty() => {
            field.reject(faults, "too_short", "List should have at least 1 item after validation, not 0")
        }
        _ => field.items(faults),
    }
    .into_iter()
    .flatten()
    .fold(Vec::new(), |mut servers: Vec<Server>, item| {
        let name = item.value().and_then(Value::as_str).unwrap_or_default();
        let server = match catalogue.server(name, benchmark) {
            Some(Ok(server)) => Some(server),
            Some(Err(reason)) => {
                item.reject(faults, "value_error", format!("Value error, {name} is not available yet: {reason}"))
            }
            None => item.reject_choice(faults, &available),
        };
        servers.extend(server.filter(|_| servers.iter().all(|taken| taken.name != name)).cloned());
        servers
    })
}

impl Fork {
    /// The body may be left out.
    pub fn check(body: &Value) -> Result<Self, Violations> {
        let mut faults = Violations::default();
        let body = Field::root("body", body);
        body.members(&mut faults);
        let count = body.member("count").integer(&mut faults, 1..=MAX_FORKS).unwrap_or(1) as usize;
        let lifetime = Lifetime::check(&body.member("ttl_seconds"), &mut faults);
        faults.or_ok(Self { count, lifetime })
    }
}
