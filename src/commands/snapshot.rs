//! `sandlot snapshot`.

use indicatif::HumanBytes;
use sandlot_api::snapshots::{CreateSnapshot, ListSnapshots, Snapshot};
use sandlot_api::{SandboxId, SnapshotId};

use super::names;
use super::output::{self, Format};
use super::settings::connect;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    create: Option<Create>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Create {
    /// The sandbox to save
    id: SandboxId,
    /// A name to know the snapshot by
    #[arg(long)]
    name: Option<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Save a sandbox's memory, processes and disk, and print the snapshot's id (the default)
    Create(Create),
    /// List snapshots
    #[command(visible_alias = "ls")]
    List {
        /// Only those taken of this sandbox
        #[arg(long, value_name = "ID")]
        sandbox: Option<SandboxId>,
    },
    /// Roll a sandbox back to a snapshot. It keeps its id and its URLs
    Restore {
        /// The sandbox
        id: SandboxId,
        /// The snapshot
        snapshot: SnapshotId,
    },
    /// Delete snapshots
    #[command(visible_alias = "delete")]
    Rm {
        /// The snapshots
        #[arg(required = true, value_name = "ID")]
        ids: Vec<SnapshotId>,
    },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = connect()?;
    match args.action.or(args.create.map(Action::Create)).unwrap_or(Action::List { sandbox: None }) {
        Action::Create(Create { id, name }) => {
            let id = names::sandbox(&client, &id).await?;
            let snapshot = output::waiting("Saving", client.create_snapshot(&id, &CreateSnapshot { name })).await?;
            args.format.print(&snapshot, |snapshot| output::line(&snapshot.id))
        }
        Action::List { mut sandbox } => {
            if let Some(given) = &mut sandbox {
                *given = names::sandbox(&client, given).await?;
            }
            let filter = ListSnapshots { sandbox_id: sandbox, ..ListSnapshots::default() };
            args.format.print(&client.list::<Snapshot>(&["v1", "snapshots"], &filter, None).await?, |snapshots| {
                output::table(["ID", "NAME", "SANDBOX", "IMAGE", "STORED", "CREATED"], snapshots.iter().map(row))
            })
        }
        Action::Restore { id, snapshot } => {
            let (id, snapshot) = (names::sandbox(&client, &id).await?, names::snapshot(&client, &snapshot).await?);
            let sandbox = output::waiting("Restoring", client.restore_sandbox(&id, snapshot)).await?;
            args.format.print(&sandbox, |sandbox| output::line(&sandbox.id))
        }
        Action::Rm { mut ids } => {
            for id in &mut ids {
                *id = names::snapshot(&client, id).await?;
                client.delete_snapshot(id).await?;
            }
            args.format.print(&ids, |ids| ids.iter().try_for_each(output::line))
        }
    }
}

fn row(snapshot: &Snapshot) -> [String; 6] {
    [
        snapshot.id.to_string(),
        output::optional(snapshot.name.as_ref()),
        snapshot.sandbox_id.to_string(),
        snapshot.image.clone(),
        HumanBytes(snapshot.size_bytes).to_string(),
        output::relative(snapshot.created_at),
    ]
}
