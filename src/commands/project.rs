//! `sandlot project`.

use sandlot_api::accounts::{CreateProject, Project};
use sandlot_api::{Deleted, List};

use super::output::{self, Format};
use super::settings::connect;

#[derive(clap::Args)]
#[command(after_help = "Work in a project by setting SANDLOT_PROJECT, or with a key from `token create --project`.")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List projects (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Create a project and print its id
    Create {
        /// Its name
        name: String,
    },
    /// Delete a project
    #[command(visible_alias = "delete")]
    Rm {
        /// Its id or name
        project: String,
    },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = connect()?;
    match args.action.unwrap_or(Action::List) {
        Action::List => args.format.print(&client.get::<List<Project>>(&["v1", "projects"]).await?.data, |projects| {
            let rows = projects.iter().map(|project| {
                let default = output::optional(project.default.then_some("yes"));
                [project.id.to_string(), project.name.clone(), default, output::relative(project.created_at)]
            });
            output::table(["ID", "NAME", "DEFAULT", "CREATED"], rows)
        }),
        Action::Create { name } => {
            let project: Project = client.post(&["v1", "projects"], &CreateProject { name }).await?;
            args.format.print(&project, |project| output::line(&project.id))
        }
        Action::Rm { project } => {
            let deleted: Deleted = client.delete(&["v1", "projects", &project]).await?;
            args.format.print(&deleted, |deleted| output::line(&deleted.id))
        }
    }
}
