//! `sandlot group`.

use sandlot_api::client::Method;
use sandlot_api::groups::{ForkGroup, Group, GroupQuery};
use sandlot_api::sandboxes::Sandbox;
use sandlot_api::{Deleted, List, ProjectId};

use super::output::{self, Format};
use super::{settings, values};

#[derive(clap::Args)]
#[command(after_help = "A sandbox joins a group when it is made:\n  sandlot create --group shop --hostname db")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// A project's id or name [default: SANDLOT_PROJECT, or the key's own]
    #[arg(long, global = true)]
    project: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List groups
    #[command(visible_alias = "ls")]
    List,
    /// List a group's members
    Get {
        /// The group
        #[arg(value_name = "GROUP")]
        source: String,
    },
    /// Copy every member, from one instant, into a new group, and list the copies
    Fork {
        /// The group to copy
        #[arg(value_name = "GROUP")]
        source: String,
        /// The name of the new group
        #[arg(value_name = "NEW")]
        name: String,
        /// How long each copy lives, up to 30d [default: 15m]
        #[arg(long, value_name = "DURATION", value_parser = values::seconds)]
        ttl: Option<u32>,
    },
    /// Destroy every member of a group
    #[command(visible_alias = "destroy")]
    Rm {
        /// The group
        #[arg(value_name = "GROUP")]
        source: String,
    },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = settings::connect()?;
    let query = GroupQuery { project_id: args.project.or_else(settings::project).map(ProjectId::new) };
    match args.action {
        Action::List => args.format.print(&client.list::<Group>(&["v1", "groups"], &query, None).await?, |groups| {
            let rows = groups.iter().map(|group| {
                let names: Vec<_> = group.sandboxes.iter().flat_map(|member| member.hostnames.clone()).collect();
                [group.name.clone(), group.sandboxes.len().to_string(), names.join(","), group.project_id.to_string()]
            });
            output::table(["NAME", "MEMBERS", "HOSTNAMES", "PROJECT"], rows)
        }),
        Action::Get { source } => {
            let group: Group = client.get_with(&["v1", "groups", &source], &query).await?;
            args.format.print(&group, |group| print_members(&group.sandboxes))
        }
        Action::Fork { source, name, ttl } => {
            let request = client.request(Method::POST, &["v1", "groups", &source, "fork"]).query(&query);
            let forking = client.json::<List<Sandbox>>(request.json(&ForkGroup { name, ttl_seconds: ttl }));
            args.format.print(&output::waiting("Forking", forking).await?.data, |copies| print_members(copies))
        }
        Action::Rm { source } => {
            let request = client.request(Method::DELETE, &["v1", "groups", &source]).query(&query);
            let deleted: Deleted = output::waiting("Destroying", client.json(request)).await?;
            args.format.print(&deleted, |deleted| output::line(&deleted.id))
        }
    }
}

fn print_members(members: &[Sandbox]) -> std::io::Result<()> {
    let rows = members.iter().map(|member| {
        let name = output::optional(member.name.as_ref());
        [member.id.to_string(), member.hostnames.join(","), name, member.status.to_string(), member.image.clone()]
    });
    output::table(["ID", "HOSTNAMES", "NAME", "STATUS", "IMAGE"], rows)
}
