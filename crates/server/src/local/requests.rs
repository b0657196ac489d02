//! The bodies of acquire and fork, checked.

use std::time::Duration;

use serde_json::Value;

use sandlot_environments::{Address, Catalogue, Lifetime, Server, Setup};

use super::validation::{Field, Violations};

const TTL_SECONDS: std::ops::RangeInclusive<u64> = 60..=86_400;
const MAX_FORKS: u64 = 100;

fn check_lifetime(field: &Field<'_>, violations: &mut Violations) -> Lifetime {
    match field.integer(violations, TTL_SECONDS) {
        Some(seconds) => Lifetime::Limited(Duration::from_secs(seconds)),
        None if field.is_absent() => Lifetime::Default,
        None => Lifetime::Endless,
    }
}

pub(super) fn check_acquire(catalogue: &Catalogue, body: &Value) -> Result<(Setup, Lifetime), Violations> {
    let mut violations = Violations::default();
    let Some(body) = Field::root("body", body).object(&mut violations) else { return Err(violations) };
    let named = body.member("benchmark");
    let servers =
        check_servers(catalogue, body.member("server_names"), named.value().and_then(Value::as_str), &mut violations);
    let benchmark = named.choice(&mut violations, &catalogue.benchmarks().collect::<Vec<_>>()).map(Into::into);
    let field = body.member("test_account_email");
    let email = field.string(&mut violations).filter(|text| !text.trim().is_empty());
    let email = email.and_then(|text| field.accept(&mut violations, Address::parse(text)));
    let lifetime = check_lifetime(&body.member("ttl_seconds"), &mut violations);
    violations.or_ok((Setup { benchmark, email, servers }, lifetime))
}

/// In the order asked for, each once.
fn check_servers(
    catalogue: &Catalogue,
    field: Field<'_>,
    benchmark: Option<&str>,
    violations: &mut Violations,
) -> Vec<Server> {
    let available: Vec<&str> = catalogue.available().collect();
    let field = field.required(violations);
    match field.value() {
        Some(Value::String(text)) if text == "ALL" => {
            return available.iter().filter_map(|name| catalogue.server(name, benchmark)?.ok().cloned()).collect();
        }
        Some(Value::String(_)) => {
            field.reject(violations, "literal_error", "Input should be 'ALL' or a list of server names")
        }
        Some(Value::Array(names)) if names.is_empty() => {
            field.reject(violations, "too_short", "List should have at least 1 item after validation, not 0")
        }
        _ => field.items(violations),
    }
    .into_iter()
    .flatten()
    .fold(Vec::new(), |mut servers: Vec<Server>, item| {
        let name = item.value().and_then(Value::as_str).unwrap_or_default();
        let server = match catalogue.server(name, benchmark) {
            Some(Ok(server)) => Some(server),
            Some(Err(reason)) => {
                item.reject(violations, "value_error", format!("Value error, {name} is not available yet: {reason}"))
            }
            None => item.reject_choice(violations, &available),
        };
        servers.extend(server.filter(|_| servers.iter().all(|taken| taken.name != name)).cloned());
        servers
    })
}

/// Returns the number of children and their lifetime. The body may be left out.
pub(super) fn check_fork(body: &Value) -> Result<(usize, Lifetime), Violations> {
    let mut violations = Violations::default();
    let body = Field::root("body", body);
    body.members(&mut violations);
    let count = body.member("count").integer(&mut violations, 1..=MAX_FORKS).unwrap_or(1) as usize;
    let lifetime = check_lifetime(&body.member("ttl_seconds"), &mut violations);
    violations.or_ok((count, lifetime))
}
