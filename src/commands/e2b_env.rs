//! `sandlot e2b-env`.

use anyhow::{Context, ensure};
use sandlot_api::e2b::{E2B_KEY_PREFIX, E2bSettings, KEY_PREFIX};
use serde_json::{Map, Value};

use super::output::{self, Format};
use super::settings::{Login, connect, key_from_environment};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(sandlot e2b-env)\"")]
pub struct Args {
    /// Leave out the URLs, so that clients use api.DOMAIN. It needs HTTPS, and DNS for every name below the domain
    #[arg(long)]
    by_domain: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = connect()?;
    let settings: E2bSettings = client.get(&["v1", "e2b"]).await?;
    ensure!(settings.https || !args.by_domain, "--by-domain needs a server with HTTPS");
    // The call above has shown that this key is the server's.
    let key = match key_from_environment() {
        Some((_, key)) => key,
        None => Login::load()?.and_then(|login| login.key).context("there is no key; run `sandlot login`")?,
    };
    let key = key.strip_prefix(KEY_PREFIX).map_or_else(|| key.clone(), |hex| format!("{E2B_KEY_PREFIX}{hex}"));
    if !key.starts_with(E2B_KEY_PREFIX) {
        output::remark(
            "Some of E2B's clients refuse a key of this form. `sandlot token create` makes one that all take.",
        );
    }
    // An empty URL counts as none, and replaces one that was exported before.
    let url = if args.by_domain { "" } else { client.url() };
    let variables = [
        ("E2B_API_KEY", key.as_str()),
        ("E2B_DOMAIN", &settings.domain),
        ("E2B_API_URL", url),
        ("E2B_SANDBOX_URL", url),
        ("E2B_VOLUME_API_URL", url),
    ];
    let object: Map<_, _> = variables.iter().map(|(name, value)| ((*name).to_owned(), Value::from(*value))).collect();
    args.format.print(&object, |_| {
        variables
            .iter()
            .try_for_each(|(name, value)| output::line(format!("export {name}='{}'", value.replace('\'', r"'\''"))))
    })
}
