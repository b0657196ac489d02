//! `sandlot token`.

use sandlot_api::accounts::{CreateKey, CreatedKey, Key};
use sandlot_api::{Deleted, KeyId, List, ProjectId, SandboxId};

use super::output::{self, Format};
use super::settings::{self, connect};
use super::values;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it, this once
    #[command(after_help = "Example:\n  export SANDLOT_API_KEY=$(sandlot token create --ttl 24h --name mcp)")]
    Create(NewKey),
    /// List the keys and OAuth grants that are in force
    #[command(visible_alias = "ls")]
    List,
    /// Revoke a key or an OAuth grant at once
    #[command(visible_alias = "rm")]
    Revoke {
        /// The key's id, from `token list`
        id: KeyId,
    },
}

#[derive(clap::Args)]
struct NewKey {
    /// A name to know it by
    #[arg(long)]
    name: Option<String>,
    /// How long it lasts, such as 90m, 24h or 30d [default: as long as the key in use]
    #[arg(long, value_name = "DURATION", value_parser = values::seconds)]
    ttl: Option<u32>,
    /// Limit it to the project with this id or name [default: SANDLOT_PROJECT]
    #[arg(long)]
    project: Option<String>,
    /// Limit it to commands, files, ports and destroy in this sandbox
    #[arg(long, value_name = "ID")]
    sandbox: Option<SandboxId>,
    /// Let it manage accounts
    #[arg(long, conflicts_with_all = ["project", "sandbox"])]
    admin: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = connect()?;
    match args.action {
        Action::Create(mut new) => {
            if let Some(id) = &mut new.sandbox {
                *id = super::names::sandbox(&client, id).await?;
            }
            let default_project = settings::project().filter(|_| !new.admin && new.sandbox.is_none());
            let request = CreateKey {
                name: new.name,
                ttl_seconds: new.ttl.map(u64::from),
                project_id: new.project.or(default_project).map(ProjectId::new),
                sandbox_id: new.sandbox,
                admin: new.admin.then_some(true),
            };
            print_new(args.format, &client.post(&["v1", "keys"], &request).await?)
        }
        Action::List => args.format.print(&client.get::<List<Key>>(&["v1", "keys"]).await?.data, |keys| {
            output::table(["ID", "NAME", "HINT", "REACHES", "CREATED", "EXPIRES"], keys.iter().map(row))
        }),
        Action::Revoke { id } => {
            let revoked: Deleted = client.delete(&["v1", "keys", id.as_str()]).await?;
            args.format.print(&revoked, |revoked| output::line(&revoked.id))
        }
    }
}

/// Only the secret goes to stdout, so that it can be captured.
pub fn print_new(format: Format, created: &CreatedKey) -> anyhow::Result<()> {
    format.print(created, |CreatedKey { details, key }| {
        output::remark(format_args!("Made {}, which expires {}. It is not shown again.", details.id, expiry(details)));
        output::line(key)
    })
}

fn expiry(key: &Key) -> String {
    key.expires_at.map_or_else(|| "never".to_owned(), output::relative)
}

fn row(key: &Key) -> [String; 6] {
    let reach = match (&key.sandbox_id, &key.project_id) {
        (Some(sandbox), _) => sandbox.as_str(),
        (None, Some(project)) => project.as_str(),
        (None, None) if key.admin => "all accounts",
        (None, None) => "the account",
    };
    let app = key.oauth.as_ref().map(|grant| format!("OAuth: {}", grant.redirect_uri));
    [
        key.id.to_string(),
        output::optional(key.name.as_ref()),
        output::optional(app.as_ref().or(Some(&key.hint)).filter(|hint| !hint.is_empty())),
        reach.to_owned(),
        output::relative(key.created_at),
        expiry(key),
    ]
}
