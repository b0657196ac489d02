//! `sandlot network`, and the flags that give a new sandbox its policy.

use std::io;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandlot_api::network::{
    NetworkDefault, NetworkLogEntry, NetworkLogQuery, NetworkPolicy, NetworkSecret, NetworkVerdict,
};
use sandlot_api::{AccountId, List, SandboxId};

use super::output::{self, Format};
use super::settings::connect;

const EXAMPLES: &str = "\
Examples:
  sandlot network set $id --allow '*.example.com:443' --allow 192.0.2.0/24
  API_TOKEN=... sandlot network set $id --secret API_TOKEN@api.example.com
  sandlot network log $id --refused";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a sandbox's rules and the names of its secrets
    Get {
        /// The sandbox
        id: SandboxId,
    },
    /// Change a sandbox's policy. Rules replace all its rules, and secrets all its secrets
    Set {
        /// The sandbox
        id: SandboxId,
        #[command(flatten)]
        policy: PolicyFlags,
        /// Remove its secrets
        #[arg(long, conflicts_with = "secrets")]
        no_secrets: bool,
    },
    /// List a sandbox's connections and unanswered look-ups, oldest first
    Log {
        /// The sandbox
        id: SandboxId,
        /// Only what was refused
        #[arg(long)]
        refused: bool,
    },
    /// Show the rules that no sandbox of an account can widen; as an admin, set them
    #[command(mut_group("RuleFlags", |rules| rules.requires("account")))]
    Ceiling {
        /// The account, for an admin. Without it, your own is shown
        account: Option<AccountId>,
        #[command(flatten)]
        rules: RuleFlags,
    },
}

#[derive(clap::Args)]
struct RuleFlags {
    /// What happens to connections that no rule matches [default: deny with --allow, otherwise allow]
    #[arg(long, value_name = "DEFAULT", value_parser = PossibleValuesParser::new(["allow", "deny"]).map(default))]
    network: Option<NetworkDefault>,
    /// Allow a name, *.name, address or CIDR, with optional :PORTS (repeatable)
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,
    /// Deny one, whatever else allows it (repeatable)
    #[arg(long, value_name = "RULE")]
    deny: Vec<String>,
}

#[derive(clap::Args)]
pub struct PolicyFlags {
    #[command(flatten)]
    rules: RuleFlags,
    /// Let HTTPS requests to HOST use the value of your variable NAME, which the sandbox never sees (repeatable)
    #[arg(long = "secret", value_name = "NAME@HOST")]
    secrets: Vec<String>,
}

impl RuleFlags {
    fn into_policy(self) -> Option<NetworkPolicy> {
        let is_given = self.network.is_some() || !self.allow.is_empty() || !self.deny.is_empty();
        is_given.then_some(NetworkPolicy {
            default: self.network,
            allow: Some(self.allow),
            deny: Some(self.deny),
            secrets: None,
        })
    }
}

impl PolicyFlags {
    /// `None` if no flag was given.
    pub fn into_policy(self) -> anyhow::Result<Option<NetworkPolicy>> {
        Ok(match (self.rules.into_policy(), read_secrets(&self.secrets)?) {
            (rules, None) => rules,
            (rules, secrets) => Some(NetworkPolicy { secrets, ..rules.unwrap_or_default() }),
        })
    }
}

fn default(word: String) -> NetworkDefault {
    if word == "allow" { NetworkDefault::Allow } else { NetworkDefault::Deny }
}

/// Values come from the environment, as other users can read a command line.
fn read_secrets(flags: &[String]) -> anyhow::Result<Option<Vec<NetworkSecret>>> {
    let mut secrets: Vec<NetworkSecret> = Vec::new();
    for flag in flags {
        // The flag is not quoted back: a mistaken one may hold the value.
        let (name, host) = (flag.split_once('@').filter(|(name, _)| !name.contains('=')))
            .context("--secret takes NAME@HOST, and reads the value from your variable NAME")?;
        if let Some(secret) = secrets.iter_mut().find(|secret| secret.env == name) {
            secret.hosts.push(host.to_owned());
        } else {
            let value =
                std::env::var(name).ok().with_context(|| format!("--secret needs the variable {name} to be set"))?;
            secrets.push(NetworkSecret {
                env: name.to_owned(),
                value: Some(value),
                hosts: vec![host.to_owned()],
                header: None,
            });
        }
    }
    Ok(Some(secrets).filter(|secrets| !secrets.is_empty()))
}

pub async fn run(mut args: Args) -> anyhow::Result<()> {
    let client = connect()?;
    if let Action::Get { id } | Action::Set { id, .. } | Action::Log { id, .. } = &mut args.action {
        *id = super::names::sandbox(&client, id).await?;
    }
    let policy: NetworkPolicy = match args.action {
        Action::Get { id } => client.get(&["v1", "sandboxes", id.as_str(), "network"]).await?,
        Action::Set { id, policy, no_secrets } => {
            let path = ["v1", "sandboxes", id.as_str(), "network"];
            let secrets = read_secrets(&policy.secrets)?.or(no_secrets.then(Vec::new));
            let rules = match policy.rules.into_policy() {
                Some(rules) => rules,
                None if secrets.is_some() => client.get(&path).await?,
                None => anyhow::bail!("nothing to set: give --network, --allow, --deny, --secret or --no-secrets"),
            };
            client.put(&path, &NetworkPolicy { secrets, ..rules }).await?
        }
        Action::Log { id, refused } => {
            let query = NetworkLogQuery { verdict: refused.then_some(NetworkVerdict::Refused) };
            let log: List<NetworkLogEntry> =
                client.get_with(&["v1", "sandboxes", id.as_str(), "network", "log"], &query).await?;
            return args.format.print(&log.data, |entries| print_log(entries));
        }
        Action::Ceiling { account: None, .. } => client.get(&["v1", "account", "network"]).await?,
        Action::Ceiling { account: Some(account), rules } => {
            let path = ["v1", "admin", "accounts", account.as_str(), "network"];
            match rules.into_policy() {
                Some(rules) => client.put(&path, &rules).await?,
                None => client.get(&path).await?,
            }
        }
    };
    args.format.print(&policy, print_policy)
}

fn print_policy(policy: &NetworkPolicy) -> io::Result<()> {
    let listed = |words: Vec<String>| (!words.is_empty()).then(|| words.join(" "));
    let secrets = policy.secrets.iter().flatten();
    let secrets = secrets.flat_map(|secret| secret.hosts.iter().map(|host| format!("{}@{host}", secret.env)));
    output::facts([
        ("default", Some(if policy.default == Some(NetworkDefault::Deny) { "deny" } else { "allow" }.to_owned())),
        ("allow", policy.allow.clone().and_then(listed)),
        ("deny", policy.deny.clone().and_then(listed)),
        ("secrets", listed(secrets.collect())),
    ])
}

fn print_log(entries: &[NetworkLogEntry]) -> io::Result<()> {
    let rows = entries.iter().map(|entry| {
        let notes =
            [(entry.port.is_none(), "look-up"), (entry.intercepted, "intercepted"), (entry.ended_at.is_none(), "open")];
        let notes = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        [
            output::relative(entry.started_at),
            entry.destination(),
            output::optional(entry.address.as_ref()),
            entry.verdict.as_str().to_owned(),
            entry.bytes_sent.to_string(),
            entry.bytes_received.to_string(),
            notes.chain(entry.reason.as_deref()).collect::<Vec<_>>().join("; "),
        ]
    });
    output::table(["WHEN", "TO", "ADDRESS", "VERDICT", "SENT", "RECEIVED", "NOTE"], rows)
}
