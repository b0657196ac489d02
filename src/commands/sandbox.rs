//! The commands on a sandbox's life: `create`, `ls`, `get`, `fork`, `pause`, `resume`, `extend` and `rm`.

use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures_util::{StreamExt, stream};
use indicatif::HumanBytes;
use sandlot_api::client::Client;
use sandlot_api::sandboxes::{
    CreateSandbox, ExtendSandbox, ForkSandbox, ListSandboxes, OnDeadline, PauseReason, Resources, Sandbox, Status,
};
use sandlot_api::volumes::VolumeMount;
use sandlot_api::{ProjectId, SandboxId, SnapshotId};

use super::output::{self, Format};
use super::settings::{self, connect};
use super::{failure, image, names, network, values, volume};

const CONCURRENT_REMOVALS: usize = 8;

/// What a new sandbox is made of, for `create` and `run`.
#[derive(clap::Args)]
pub struct Blueprint {
    /// A name to know it by
    #[arg(long)]
    name: Option<String>,
    /// An image from `sandlot image` or a registry [default: Debian with Python, Node and a C compiler]
    #[arg(long)]
    image: Option<String>,
    /// Start from a snapshot, with its processes running
    #[arg(long, value_name = "ID")]
    snapshot: Option<SnapshotId>,
    /// small, medium or large [default: small]
    #[arg(long)]
    size: Option<String>,
    /// Number of CPUs, in place of the size's
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// Memory, such as 512M or 4G
    #[arg(long, value_name = "SIZE", value_parser = values::mebibytes)]
    memory: Option<u32>,
    /// Disk, such as 20G
    #[arg(long, value_name = "SIZE", value_parser = values::gibibytes)]
    disk: Option<u32>,
    /// How long it lives, such as 90m or 2h, up to 30d; `extend` adds more [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = values::seconds)]
    ttl: Option<u32>,
    /// What happens when its time is up. After a pause, the next call wakes it for as long again [default: destroy]
    #[arg(long, value_name = "ACTION", value_parser = PossibleValuesParser::new(["destroy", "pause"]).map(on_deadline))]
    on_deadline: Option<OnDeadline>,
    /// Join this group of the project, or begin it. Its members reach each other's TCP ports
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// A name by which the group's other members reach it, such as db; may be repeated
    #[arg(long, value_name = "NAME", requires = "group")]
    hostname: Vec<String>,
    /// Pause it after this long without a call
    #[arg(long, value_name = "DURATION", value_parser = values::seconds)]
    idle_pause: Option<u32>,
    /// A label for `ls --label`; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = values::pair)]
    label: Vec<(String, String)>,
    /// Mount a volume, with :ro read-only; may be repeated
    #[arg(long, value_name = "NAME:PATH[:ro]", value_parser = volume::mount)]
    volume: Vec<VolumeMount>,
    /// A project's id or name [default: SANDLOT_PROJECT, or the key's own]
    #[arg(long)]
    project: Option<String>,
    #[command(flatten)]
    network: network::PolicyFlags,
}

fn on_deadline(word: String) -> OnDeadline {
    if word == "pause" { OnDeadline::Pause } else { OnDeadline::Destroy }
}

impl Blueprint {
    /// Pulls a missing image first. A create would too, but with no progress to show.
    pub async fn prepare(self, client: &Client) -> anyhow::Result<CreateSandbox> {
        let network = self.network.into_policy()?;
        if let (Some(name), None) = (&self.image, &self.snapshot) {
            image::pull(client, name.clone(), true).await?;
        }
        let snapshot_id = match &self.snapshot {
            Some(given) => Some(names::snapshot(client, given).await?),
            None => None,
        };
        Ok(CreateSandbox {
            name: self.name,
            image: self.image,
            snapshot_id,
            size: self.size,
            cpus: self.cpus,
            memory_mib: self.memory,
            disk_gib: self.disk,
            ttl_seconds: self.ttl,
            on_deadline: self.on_deadline,
            group: self.group,
            hostnames: (!self.hostname.is_empty()).then_some(self.hostname),
            idle_pause_seconds: self.idle_pause,
            labels: (!self.label.is_empty()).then(|| self.label.into_iter().collect()),
            project_id: self.project.or_else(settings::project).map(ProjectId::new),
            network,
            volumes: (!self.volume.is_empty()).then_some(self.volume),
            ..CreateSandbox::default()
        })
    }
}

#[derive(clap::Args)]
pub struct Create {
    #[command(flatten)]
    blueprint: Blueprint,
    /// A variable for every command; NAME alone takes its value from here. May be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::variable)]
    env: Vec<(String, String)>,
    /// Whom commands run as, such as root [default: the image's user]
    #[arg(short, long)]
    user: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn create(args: Create) -> anyhow::Result<()> {
    let client = connect()?;
    let env = (!args.env.is_empty()).then(|| args.env.into_iter().collect());
    let request = CreateSandbox { env, user: args.user, ..args.blueprint.prepare(&client).await? };
    let sandbox = output::waiting("Creating a sandbox", client.create_sandbox(&request)).await?;
    args.format.print(&sandbox, |sandbox| output::line(&sandbox.id))
}

#[derive(clap::Args)]
pub struct List {
    /// Include sandboxes that have ended
    #[arg(short, long)]
    all: bool,
    /// Only those with this label, or with this key; may be repeated
    #[arg(short, long, value_name = "KEY[=VALUE]")]
    label: Vec<String>,
    /// Only those with this status, such as running or paused
    #[arg(long, value_parser = status)]
    status: Option<Status>,
    /// Only those of this project [default: SANDLOT_PROJECT, or all that the key reaches]
    #[arg(long)]
    project: Option<String>,
    /// Only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Print only ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    #[command(flatten)]
    format: Format,
}

fn status(text: &str) -> Result<Status, String> {
    let names = || Status::ALL.iter().map(|status| status.as_str()).collect::<Vec<_>>().join(", ");
    let found = Status::ALL.iter().find(|status| status.as_str().eq_ignore_ascii_case(text.trim()));
    found.copied().ok_or_else(|| format!("expected one of {}", names()))
}

pub async fn list(args: List) -> anyhow::Result<()> {
    let filter = ListSandboxes {
        include_deleted: args.all.then_some(true),
        label: (!args.label.is_empty()).then(|| args.label.join(",")),
        status: args.status,
        project_id: args.project.or_else(settings::project).map(ProjectId::new),
        ..ListSandboxes::default()
    };
    let sandboxes: Vec<Sandbox> = connect()?.list(&["v1", "sandboxes"], &filter, args.limit).await?;
    args.format.print(&sandboxes, |sandboxes| {
        if args.quiet {
            return sandboxes.iter().try_for_each(|sandbox| output::line(&sandbox.id));
        }
        let rows = sandboxes.iter().map(|sandbox| {
            [
                sandbox.id.to_string(),
                output::optional(sandbox.name.as_ref()),
                describe_status(sandbox),
                sandbox.size.clone(),
                sandbox.image.clone(),
                output::relative(sandbox.created_at),
                output::optional(end_of(sandbox)),
            ]
        });
        output::table(["ID", "NAME", "STATUS", "SIZE", "IMAGE", "CREATED", "ENDS"], rows)
    })
}

fn describe_status(sandbox: &Sandbox) -> String {
    match (sandbox.end_reason, sandbox.pause_reason) {
        (Some(reason), _) => format!("{} ({reason})", sandbox.status),
        (None, Some(reason @ (PauseReason::StorageLimit | PauseReason::Deadline))) => {
            format!("{} ({reason})", sandbox.status)
        }
        (None, _) => sandbox.status.to_string(),
    }
}

fn end_of(sandbox: &Sandbox) -> Option<String> {
    sandbox.deleted_at.or(sandbox.expires_at).or(sandbox.kept_until).map(output::relative)
}

/// For one whose clock is stopped.
fn describe_keeping(sandbox: &Sandbox) -> Option<String> {
    let (until, left) = (sandbox.kept_until?, output::duration(sandbox.seconds_left?));
    Some(format!("until {} ({}), with {left} left to run", until.strftime("%F %R UTC"), output::relative(until)))
}

fn print_state(sandbox: &Sandbox) -> std::io::Result<()> {
    let kept = describe_keeping(sandbox).map(|kept| format!(", and kept {kept}")).unwrap_or_default();
    output::line(format_args!("{} is {}{kept}", sandbox.id, sandbox.status))
}

#[derive(clap::Args)]
pub struct One {
    /// The sandbox
    id: SandboxId,
    #[command(flatten)]
    format: Format,
}

pub async fn get(args: One) -> anyhow::Result<()> {
    let (client, id) = names::connect_to(&args.id).await?;
    let sandbox = client.sandbox(&id).await?;
    if args.format.json {
        return Ok(output::json(&sandbox)?);
    }
    // An ended sandbox has none.
    let metrics = client.metrics(&id).await.ok();
    let in_use = metrics.map(|used| {
        let (memory, disk) = (HumanBytes(used.memory_bytes), HumanBytes(used.disk_bytes));
        format!("{:.1} s of CPU, {memory} of memory, {disk} of disk", used.cpu_seconds)
    });
    let Resources { cpus, memory_mib, disk_gib } = sandbox.resources;
    let labels: Vec<_> = sandbox.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let kept = describe_keeping(&sandbox);
    Ok(output::facts([
        ("Id", Some(sandbox.id.to_string())),
        ("Name", sandbox.name.clone()),
        ("Status", Some(describe_status(&sandbox))),
        ("Detail", sandbox.end_detail),
        ("Image", Some(sandbox.image)),
        ("User", Some(sandbox.user)),
        ("Size", Some(format!("{}: {cpus} CPUs, {memory_mib} MiB of memory, {disk_gib} GiB of disk", sandbox.size))),
        ("In use", in_use),
        ("Backend", Some(sandbox.backend)),
        ("Labels", (!labels.is_empty()).then(|| labels.join(", "))),
        ("Volumes", volume::describe(&sandbox.volumes)),
        ("Project", Some(sandbox.project_id.to_string())),
        ("Group", sandbox.group),
        ("Host names", (!sandbox.hostnames.is_empty()).then(|| sandbox.hostnames.join(", "))),
        ("Fork of", sandbox.parent_id.map(|id| id.to_string())),
        ("Created", Some(output::relative(sandbox.created_at))),
        ("Ends", sandbox.deleted_at.or(sandbox.expires_at).map(output::relative)),
        ("At deadline", (sandbox.on_deadline == OnDeadline::Pause).then(|| "pauses".to_owned())),
        ("Kept", kept),
        ("Cost", Some(output::usd(sandbox.cost_usd))),
    ])?)
}

pub async fn pause(args: One) -> anyhow::Result<()> {
    let (client, id) = names::connect_to(&args.id).await?;
    let sandbox = output::waiting("Pausing", client.pause_sandbox(&id)).await?;
    args.format.print(&sandbox, print_state)
}

pub async fn resume(args: One) -> anyhow::Result<()> {
    let (client, id) = names::connect_to(&args.id).await?;
    let sandbox = output::waiting("Resuming", client.resume_sandbox(&id)).await?;
    if sandbox.memory_lost {
        output::remark("Its memory could not be restored: its files are there, but its processes are gone.");
    }
    args.format.print(&sandbox, print_state)
}

#[derive(clap::Args)]
pub struct Fork {
    /// The sandbox to copy
    id: SandboxId,
    /// How many copies, up to 100 [default: 1]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u32>,
    /// Copy the disk alone: the copies start with no processes
    #[arg(long)]
    no_memory: bool,
    /// How long each copy lives, up to 30d [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = values::seconds)]
    ttl: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub async fn fork(args: Fork) -> anyhow::Result<()> {
    let request = ForkSandbox { count: args.count, memory: Some(!args.no_memory), ttl_seconds: args.ttl };
    let (client, id) = names::connect_to(&args.id).await?;
    let children = output::waiting("Forking", client.fork_sandbox(&id, &request)).await?;
    args.format.print(&children, |children| children.iter().try_for_each(|child| output::line(&child.id)))
}

#[derive(clap::Args)]
pub struct Extend {
    /// The sandbox
    id: SandboxId,
    /// How much to add, such as 90m, 2h or 7d, up to 30 days ahead [default: 15m]
    #[arg(value_name = "DURATION", value_parser = values::seconds)]
    by: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub async fn extend(args: Extend) -> anyhow::Result<()> {
    let request = ExtendSandbox { additional_seconds: args.by, ..ExtendSandbox::default() };
    let (client, id) = names::connect_to(&args.id).await?;
    args.format.print(&client.extend_sandbox(&id, &request).await?, |sandbox| {
        if sandbox.kept_until.is_some() {
            return print_state(sandbox);
        }
        let when = sandbox.expires_at.map_or_else(|| "never".to_owned(), output::relative);
        let verb = if sandbox.on_deadline == OnDeadline::Pause { "pauses" } else { "ends" };
        output::line(format_args!("{} {verb} {when}", sandbox.id))
    })
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sandlot rm $(sandlot ls --quiet --label run=42)")]
pub struct Remove {
    /// The sandboxes. One that cannot be destroyed does not stop the rest
    #[arg(required = true, value_name = "ID")]
    ids: Vec<SandboxId>,
}

pub async fn remove(args: Remove) -> anyhow::Result<ExitCode> {
    let client = connect()?;
    let destroy = async |given| anyhow::Ok(client.destroy_sandbox(&names::sandbox(&client, given).await?).await?);
    let removals = stream::iter(&args.ids).map(destroy).buffered(CONCURRENT_REMOVALS);
    let mut code = ExitCode::SUCCESS;
    for outcome in output::waiting("Destroying", removals.collect::<Vec<_>>()).await {
        match outcome {
            Ok(sandbox) => output::line(sandbox.id)?,
            Err(error) => code = failure::report(&error, ExitCode::FAILURE),
        }
    }
    Ok(code)
}
