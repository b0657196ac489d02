//! `sandlot file`: describing, making, moving and watching files, with no program needed in the sandbox.

use anyhow::bail;
use sandlot_api::client::Method;
use sandlot_api::files::{FileChange, FileEntry, MakeDirectory, MoveFile, PathQuery, WatchQuery, WatchStarted};
use sandlot_api::{ErrorBody, SandboxId};
use serde::Serialize;

use super::output::{self, Format};
use super::settings::connect;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Describe a file, a directory or a link
    Stat(Place),
    /// Make a directory and its missing parents
    Mkdir(Place),
    /// Move or rename a file or a directory
    Mv {
        #[command(flatten)]
        place: Place,
        /// The new path. A file there is replaced
        to: String,
    },
    /// Print the changes in a directory as they happen
    Watch {
        #[command(flatten)]
        place: Place,
        /// Watch its subdirectories too
        #[arg(short, long)]
        recursive: bool,
    },
}

#[derive(clap::Args)]
struct Place {
    /// The sandbox
    id: SandboxId,
    /// A path in it, relative to its working directory
    path: String,
    /// Whose rights apply, such as root [default: the sandbox's user]
    #[arg(short, long)]
    user: Option<String>,
    #[command(flatten)]
    format: Format,
}

fn route<'a>(id: &'a SandboxId, call: &'a str) -> [&'a str; 5] {
    ["v1", "sandboxes", id.as_str(), "files", call]
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = connect()?;
    let path_of = |entry: &FileEntry| output::line(output::printable(&output::optional(entry.path.as_ref())));
    match args.command {
        Command::Stat(Place { id, path, user, format }) => {
            format.print(&client.get_with(&route(&id, "stat"), &PathQuery { path, user }).await?, describe)
        }
        Command::Mkdir(Place { id, path, user, format }) => {
            format.print(&client.post(&route(&id, "mkdir"), &MakeDirectory { path, user }).await?, path_of)
        }
        Command::Mv { place: Place { id, path, user, format }, to } => {
            format.print(&client.post(&route(&id, "move"), &MoveFile { from: path, to, user }).await?, path_of)
        }
        Command::Watch { place: Place { id, path, user, format }, recursive } => {
            let request =
                client.request(Method::GET, &route(&id, "watch")).query(&WatchQuery { path, recursive, user });
            let mut events = client.events(request).await?;
            while let Some(event) = events.next().await? {
                match event.name.as_str() {
                    "start" => {
                        output::remark(format!("Watching {}", output::printable(&event.json::<WatchStarted>()?.path)))
                    }
                    "change" => format.print(&event.json()?, |change: &FileChange| {
                        output::line(format!("{} {}", word(change.kind), output::printable(&change.name)))
                    })?,
                    "error" => bail!(event.json::<ErrorBody>()?.error.message),
                    _ => {}
                }
            }
            bail!("the connection to the server was lost")
        }
    }
}

fn describe(entry: &FileEntry) -> std::io::Result<()> {
    output::facts([
        ("path", entry.path.clone()),
        ("type", Some(word(entry.kind))),
        ("target", entry.target.clone()),
        ("bytes", Some(entry.size_bytes.to_string())),
        ("mode", Some(entry.mode.clone())),
        ("owner", entry.owner.clone()),
        ("group", entry.group.clone()),
        ("modified", entry.modified_at.map(|moment| moment.to_string())),
    ])
}

/// As the API spells it.
fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}
