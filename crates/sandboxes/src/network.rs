//! A sandbox's policy as its record keeps it, and the checks that a request passes to become one.

use sandlot_api::network::{NetworkDefault, NetworkPolicy, NetworkSecret};
use sandlot_core::{Error, Result, input};
use sandlot_node::network::{Policy, Rule, Rules, Secret};
use sandlot_store::{Sealed, Vault};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::SandboxRecord;

const MAX_RULES: usize = 1000;
const MAX_SECRETS: usize = 32;
const MAX_SECRET_HOSTS: usize = 32;
const MAX_SECRET_BYTES: usize = 8192;
const MAX_VARIABLE_NAME_BYTES: usize = 128;

/// Gives each new guest its policy, which depends on more than its sandbox's own rules.
pub trait PolicySource: Send + Sync {
    /// What the node is to enforce for the sandbox now.
    fn for_sandbox(&self, record: &SandboxRecord) -> Policy;
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkSpec {
    rules: Rules,
    secrets: Vec<StoredSecret>,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredSecret {
    env: String,
    /// Sorted by their text.
    hosts: Vec<Rule>,
    value: Sealed,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    header: Option<String>,
}

impl NetworkSpec {
    /// What every command gets, over the sandbox's own variables.
    pub fn variables(&self) -> Vec<(String, String)> {
        self.secrets.iter().map(|secret| (secret.env.clone(), placeholder(&secret.env))).collect()
    }

    /// What a named snapshot keeps.
    pub fn for_snapshot(&self) -> Self {
        Self { rules: self.rules.clone(), secrets: Vec::new() }
    }

    pub fn with_rules_of(self, other: &Self) -> Self {
        Self { rules: other.rules.clone(), ..self }
    }

    /// The policy after `request`. Errors put `prefix` before the names of its fields.
    pub fn changed(&self, request: NetworkPolicy, vault: &Vault, prefix: &str) -> Result<Self> {
        let rules = if request.has_only_secrets() { self.rules.clone() } else { read_rules(&request, prefix)? };
        let Some(requested) = request.secrets else { return Ok(Self { rules, secrets: self.secrets.clone() }) };
        if requested.len() > MAX_SECRETS {
            return Err(Error::invalid(format!("{prefix}secrets must have at most {MAX_SECRETS} entries")));
        }
        let mut secrets: Vec<StoredSecret> = Vec::new();
        for (index, secret) in requested.into_iter().enumerate() {
            let field = format!("{prefix}secrets[{index}]");
            let secret = self.read_secret(secret, vault, &field)?;
            if secrets.iter().any(|earlier| earlier.env == secret.env) {
                return Err(Error::invalid(format!("{field}.env repeats {}", secret.env)));
            }
            secrets.push(secret);
        }
        Ok(Self { rules, secrets })
    }

    pub fn view(&self) -> NetworkPolicy {
        let view = |secret: &StoredSecret| NetworkSecret {
            env: secret.env.clone(),
            value: None,
            hosts: texts(&secret.hosts),
            header: secret.header.clone(),
        };
        NetworkPolicy { secrets: Some(self.secrets.iter().map(view).collect()), ..view_rules(&self.rules) }
    }

    /// A secret that no longer opens is left out, so that a lost key does not take the sandbox with it.
    pub fn unseal(&self, vault: &Vault, ceiling: Rules) -> Policy {
        let secrets = self.secrets.iter().filter_map(|StoredSecret { env, hosts, value, header }| {
            let Some(value) = vault.unseal(value, &purpose(env, hosts)) else {
                tracing::error!(env, "a sandbox's secret was sealed with another key, and must be given again");
                return None;
            };
            Some(Secret {
                placeholder: placeholder(env),
                value,
                hosts: hosts.clone(),
                header: header.as_deref().and_then(Secret::settable_header),
            })
        });
        Policy { rules: self.rules.clone(), ceiling, secrets: secrets.collect(), group: None }
    }

    /// An error repeats neither the value nor a bad `env`, which may be the value in the wrong place.
    fn read_secret(&self, secret: NetworkSecret, vault: &Vault, field: &str) -> Result<StoredSecret> {
        let env = secret.env.trim().to_owned();
        let is_plain = env.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_plain
            || env.len() > MAX_VARIABLE_NAME_BYTES
            || env.bytes().next().is_none_or(|first| first.is_ascii_digit())
        {
            return Err(Error::invalid(format!(
                "{field}.env must be a variable's name: up to {MAX_VARIABLE_NAME_BYTES} letters, digits and _, with no digit first"
            )));
        }
        let hosts = read_secret_hosts(&secret.hosts, &format!("{field}.hosts"))?;
        let header = secret.header;
        if header.as_deref().is_some_and(|name| Secret::settable_header(name).is_none()) {
            return Err(Error::invalid(format!(
                "{field}.header must be a header's name, and not one that frames or routes a request"
            )));
        }
        // A pasted value often ends in a newline, and a header cannot.
        let Some(value) = secret.value.as_deref().map(str::trim) else {
            let kept = self
                .secrets
                .iter()
                .find(|kept| kept.env == env && kept.hosts == hosts && kept.header == header)
                .cloned();
            return kept.ok_or_else(|| {
                Error::invalid(format!("{field}.value is needed for a new secret, and when its hosts or header change"))
            });
        };
        if !(1..=MAX_SECRET_BYTES).contains(&value.len()) || value.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "{field}.value must be 1 to {MAX_SECRET_BYTES} bytes, with no control characters"
            )));
        }
        Ok(StoredSecret { value: vault.seal(value, &purpose(&env, &hosts))?, env, hosts, header })
    }
}

pub fn read_rules(request: &NetworkPolicy, prefix: &str) -> Result<Rules> {
    let allow = read_list(request.allow.as_deref().unwrap_or_default(), &format!("{prefix}allow"), MAX_RULES)?;
    let deny = read_list(request.deny.as_deref().unwrap_or_default(), &format!("{prefix}deny"), MAX_RULES)?;
    // An allow list would mean nothing if all else were allowed too.
    let deny_by_default = request.default.map_or(!allow.is_empty(), |default| default == NetworkDefault::Deny);
    Ok(Rules { deny_by_default, allow, deny })
}

pub fn view_rules(rules: &Rules) -> NetworkPolicy {
    NetworkPolicy {
        default: Some(if rules.deny_by_default { NetworkDefault::Deny } else { NetworkDefault::Allow }),
        allow: Some(texts(&rules.allow)),
        deny: Some(texts(&rules.deny)),
        secrets: None,
    }
}

fn read_list(texts: &[String], field: &str, most: usize) -> Result<Vec<Rule>> {
    if texts.len() > most {
        return Err(Error::invalid(format!("{field} must have at most {most} entries")));
    }
    let read = |(index, text): (usize, &String)| {
        text.parse()
            .map_err(|why| Error::invalid(format!("{field}[{index}]: {} is not a rule: {why}", input::quoted(text))))
    };
    texts.iter().enumerate().map(read).collect()
}

fn read_secret_hosts(texts: &[String], field: &str) -> Result<Vec<Rule>> {
    let mut hosts = read_list(texts, field, MAX_SECRET_HOSTS)?;
    if hosts.is_empty() {
        return Err(Error::invalid(format!("{field} must name at least one host")));
    }
    if let Some(index) = hosts.iter().position(|host| !host.is_by_name() || host.spans_a_top_level_domain()) {
        return Err(Error::invalid(format!(
            "{field}[{index}] must be a name, or a wildcard as narrow as *.example.com"
        )));
    }
    hosts.sort_by_cached_key(Rule::to_string);
    hosts.dedup();
    Ok(hosts)
}

fn texts(rules: &[Rule]) -> Vec<String> {
    rules.iter().map(Rule::to_string).collect()
}

/// Sealed with the value, so that it opens for no other variable or hosts.
fn purpose(env: &str, hosts: &[Rule]) -> String {
    format!("{env} {}", texts(hosts).join(" "))
}

/// Running processes and snapshots hold it, so it depends on the name alone and can never change.
fn placeholder(env: &str) -> String {
    format!("sandlot_placeholder_{}", hex::encode(&Sha256::digest(env)[..16]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_secret(vault: &Vault) -> NetworkSpec {
        let secret = NetworkSecret {
            env: "TOKEN".into(),
            value: Some("hunter2".into()),
            hosts: vec!["a.test".into()],
            header: None,
        };
        NetworkSpec::default()
            .changed(NetworkPolicy { secrets: Some(vec![secret]), ..Default::default() }, vault, "")
            .unwrap()
    }

    fn values(stored: &NetworkSpec, vault: &Vault) -> Vec<String> {
        stored.unseal(vault, Rules::default()).secrets.into_iter().map(|secret| secret.value).collect()
    }

    #[test]
    fn a_stored_secret_opens_only_with_its_key_and_for_its_hosts() {
        let (dir, other_dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let json = serde_json::to_string(&with_secret(&Vault::open(dir.path()).unwrap())).unwrap();
        assert!(!json.contains("hunter2"));

        let (stored, reopened) = (serde_json::from_str(&json).unwrap(), Vault::open(dir.path()).unwrap());
        assert_eq!(values(&stored, &reopened), ["hunter2"]);
        assert!(values(&stored, &Vault::open(other_dir.path()).unwrap()).is_empty());
        assert!(values(&serde_json::from_str(&json.replace("a.test", "b.test")).unwrap(), &reopened).is_empty());
    }
}
