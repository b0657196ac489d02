//! `sandlot account`.

use std::io;

use indicatif::HumanBytes;
use sandlot_api::AccountId;
use sandlot_api::accounts::{
    Account, CreateAccount, CreateKey, CreatedAccount, GrantCredit, LimitChanges, OwnAccount, UpdateAccount,
};
use sandlot_api::client::Method;

use super::output::{self, Format};
use super::retry_key::post_once;
use super::settings::connect;
use super::{token, usage, values};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show an account with its credit and limits (the default)
    Show {
        /// Another account than your own (admin)
        id: Option<AccountId>,
    },
    /// List all accounts (admin)
    #[command(visible_alias = "ls")]
    List,
    /// Create an account and print its first key (admin)
    Create {
        /// Its name
        name: String,
        /// Its first credit [default: 0]
        #[arg(long, value_name = "USD", value_parser = values::usd)]
        credit: Option<f64>,
        /// It needs no credit. This cannot be changed later
        #[arg(long, conflicts_with = "credit")]
        unmetered: bool,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Add credit to an account (admin)
    Credit {
        /// The account
        id: AccountId,
        /// The amount; a negative one takes credit back
        #[arg(value_name = "USD", value_parser = values::usd, allow_negative_numbers = true)]
        amount: f64,
        /// A note for the ledger
        #[arg(long)]
        note: Option<String>,
    },
    /// Change an account's name or limits (admin)
    Set {
        /// The account
        id: AccountId,
        /// Its new name
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// Make a key for an account that has lost its own (admin)
    Key {
        /// The account
        id: AccountId,
    },
    /// Make a new admin key without having one (as root on the server's host)
    #[cfg(server)]
    Recover(super::server::recover::Args),
}

/// A number, or `none`.
#[derive(Clone, Copy)]
struct Limit(Option<u64>);

fn limit(parse: fn(&str) -> Result<u64, String>) -> impl Fn(&str) -> Result<Limit, String> + Clone {
    move |text| if text.eq_ignore_ascii_case("none") { Ok(None) } else { parse(text).map(Some) }.map(Limit)
}

fn count(text: &str) -> Result<u64, String> {
    text.trim().parse().map_err(|_| "expected a whole number or `none`".to_owned())
}

#[derive(clap::Args)]
struct LimitFlags {
    /// The most sandboxes at once, or `none`
    #[arg(long, value_name = "N", value_parser = limit(count))]
    max_sandboxes: Option<Limit>,
    /// The longest life of a sandbox, or `none`
    #[arg(long, value_name = "DURATION", value_parser = limit(|text| values::seconds(text).map(u64::from)))]
    max_lifetime: Option<Limit>,
    /// The most room for snapshots and images, such as 50G, or `none`
    #[arg(long, value_name = "SIZE", value_parser = limit(|text| values::bytes(text, 1)))]
    max_stored: Option<Limit>,
    /// The most requests in a minute, or `none`
    #[arg(long, value_name = "N", value_parser = limit(count))]
    max_requests: Option<Limit>,
    /// Whether commands may run as a sandbox's root
    #[arg(long, value_name = "BOOL")]
    allow_root: Option<bool>,
}

impl From<LimitFlags> for LimitChanges {
    fn from(flags: LimitFlags) -> Self {
        let change = |flag: Option<Limit>| flag.map(|limit| limit.0);
        Self {
            max_sandboxes: change(flags.max_sandboxes),
            max_lifetime_seconds: change(flags.max_lifetime),
            max_stored_bytes: change(flags.max_stored),
            max_requests_per_minute: change(flags.max_requests),
            allow_root: flags.allow_root,
        }
    }
}

pub async fn run(Args { action, format }: Args) -> anyhow::Result<()> {
    const ACCOUNTS: [&str; 3] = ["v1", "admin", "accounts"];
    fn of<'a>(id: &'a AccountId, rest: &[&'a str]) -> Vec<&'a str> {
        [&ACCOUNTS[..], &[id.as_str()], rest].concat()
    }

    match action.unwrap_or(Action::Show { id: None }) {
        Action::Show { id: None } => {
            format.print(&connect()?.get::<OwnAccount>(&["v1", "account"]).await?, |own| show(&own.account))
        }
        Action::Show { id: Some(id) } => format.print(&connect()?.get(&of(&id, &[])).await?, show),
        Action::List => format.print(&connect()?.list::<Account>(&ACCOUNTS, &(), None).await?, |accounts| {
            output::table(["ID", "NAME", "CREDIT", "SANDBOXES", "STORED", "CREATED"], accounts.iter().map(row))
        }),
        Action::Create { name, credit, unmetered, limits } => {
            let (unmetered, limits) = (unmetered.then_some(true), Some(limits.into()));
            let request = CreateAccount { name, credit_usd: credit, unmetered, limits };
            format.print(
                &post_once(&connect()?, &ACCOUNTS, &request).await?,
                |CreatedAccount { account, key, expires_at }| {
                    let expiry = expires_at.map_or_else(|| "never".to_owned(), output::relative);
                    output::remark(format_args!(
                        "Made {}. Its key expires {expiry}, and is not shown again.",
                        account.id
                    ));
                    output::line(key)
                },
            )
        }
        Action::Credit { id, amount, note } => {
            let request = GrantCredit { credit_usd: amount, note };
            format.print(&post_once(&connect()?, &of(&id, &["credit"]), &request).await?, show)
        }
        Action::Set { id, name, limits } => {
            let (client, changes) = (connect()?, UpdateAccount { name, limits: Some(limits.into()) });
            format.print(&client.json(client.request(Method::PATCH, &of(&id, &[])).json(&changes)).await?, show)
        }
        Action::Key { id } => {
            token::print_new(format, &connect()?.post(&of(&id, &["keys"]), &CreateKey::default()).await?)
        }
        #[cfg(server)]
        Action::Recover(args) => super::server::recover::run(args, format).await,
    }
}

fn show(account: &Account) -> io::Result<()> {
    let limits = account.limits;
    let of = |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    let sandboxes = format!("{}{}", account.active_sandboxes, of(limits.max_sandboxes.map(|most| most.to_string())));
    let room = of(limits.max_stored_bytes.map(|most| HumanBytes(most).to_string()));
    output::facts([
        ("Id", Some(account.id.to_string())),
        ("Name", Some(account.name.clone())),
        ("Credit", Some(usage::credit(account.credit_usd))),
        ("Reserved", account.credit_usd.map(|_| output::usd(account.reserved_usd))),
        ("Sandboxes", Some(sandboxes)),
        ("Stored", Some(format!("{}{room}", HumanBytes(account.stored_bytes)))),
        ("Longest life", limits.max_lifetime_seconds.map(output::duration)),
        ("Requests", limits.max_requests_per_minute.map(|most| format!("{most} a minute"))),
        ("Root", Some(if limits.allow_root { "allowed" } else { "not allowed" }.to_owned())),
    ])
}

fn row(account: &Account) -> [String; 6] {
    [
        account.id.to_string(),
        account.name.clone(),
        usage::credit(account.credit_usd),
        account.active_sandboxes.to_string(),
        HumanBytes(account.stored_bytes).to_string(),
        output::relative(account.created_at),
    ]
}
