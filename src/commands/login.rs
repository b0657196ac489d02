//! `sandlot login` and `sandlot logout`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, bail};
use sandlot_api::accounts::Account;
use sandlot_api::client::{Client, DEFAULT_URL, StatusCode};

use super::output;
use super::settings::{self, Login};
use super::tty::{Interrupts, Mode};

#[derive(clap::Args)]
pub struct Args {
    /// The key. Left out, or as `-`, it is read from stdin, which keeps it out of the shell's history
    #[arg(long, value_name = "KEY", num_args = 0..=1, default_missing_value = "-")]
    token: Option<String>,
    /// The server [default: the one in force]
    #[arg(long)]
    url: Option<String>,
    /// For install.sh: save the server's address if nothing is saved yet
    #[arg(long, hide = true, requires = "url", conflicts_with = "token")]
    address_only: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // A damaged file is about to be replaced.
    let saved = Login::load().ok().flatten();
    let url = args.url.or_else(|| settings::url_from_environment().map(|(_, url)| url));
    let url = url.or_else(|| Some(saved.as_ref()?.url.clone())).unwrap_or_else(|| DEFAULT_URL.to_owned());
    let url = Client::new(&url, None)?.url().to_owned();
    if args.address_only {
        if saved.is_none() {
            Login { url, key: None }.save()?;
        }
        return Ok(());
    }

    let key = match args.token {
        Some(key) if key != "-" => key,
        _ => ask_for_key(&url).await?,
    };
    let key = key.trim_start_matches('\u{feff}').trim();
    if key.is_empty() {
        bail!("no key was given. The server prints its admin key at its first start; an admin can make you one");
    }
    let who = match Client::new(&url, Some(key))?.get::<Account>(&["v1", "account"]).await {
        Ok(account) => format!("as {}", output::printable(&account.name)),
        Err(error) if error.status() == Some(StatusCode::FORBIDDEN) => "with a key for one sandbox".to_owned(),
        Err(error) if error.status() == Some(StatusCode::UNAUTHORIZED) => bail!("{url} refused the key: {error}"),
        Err(error) => return Err(error.into()),
    };
    let path = Login { url: url.clone(), key: Some(key.to_owned()) }.save()?;
    output::remark(format_args!("Logged in to {url} {who}. The key is in {}.", path.display()));

    let other_url = settings::url_from_environment()
        .filter(|(_, other)| Client::new(other, None).map_or(true, |other| other.url() != url));
    let other_key = settings::key_from_environment().filter(|(_, other)| other != key);
    for (name, _) in other_url.into_iter().chain(other_key) {
        output::remark(format_args!("{name} is set to something else, and wins over this login until you unset it."));
    }
    Ok(())
}

async fn ask_for_key(url: &str) -> anyhow::Result<String> {
    let mut interrupts = Interrupts::catch()?;
    let hidden = io::stdin().is_terminal().then(Mode::without_echo).transpose()?;
    if hidden.is_some() {
        write!(io::stderr(), "Key for {url}: ")?;
    }
    let read = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose());
    let key = tokio::select! {
        key = read => Some(key),
        _ = interrupts.next() => None,
    };
    if hidden.is_some() {
        output::remark("");
    }
    Ok(key.context("interrupted")??.context("cannot read the key")?.unwrap_or_default())
}

pub fn logout() -> anyhow::Result<()> {
    match Login::load()? {
        Some(Login { url, key: Some(_) }) => {
            Login { url, key: None }.save()?;
            output::remark("The key is forgotten here. It stays valid until `sandlot token revoke` or its expiry.");
        }
        _ => output::remark("No key was saved."),
    }
    Ok(())
}
