//! `warm`: ready guests for a run that is about to start.

use sandlot_api::SnapshotId;
use sandlot_api::pool::{FillPool, Pool};

use super::output::{self, Format};
use super::settings::connect;
use super::{image, values};

#[derive(clap::Args)]
pub struct Args {
    /// How many creates are coming
    #[arg(value_name = "COUNT")]
    count: u32,
    /// Their image [default: the default image]
    #[arg(long)]
    image: Option<String>,
    /// Their snapshot
    #[arg(long, value_name = "ID")]
    snapshot: Option<SnapshotId>,
    /// Their size [default: small]
    #[arg(long)]
    size: Option<String>,
    /// Their number of CPUs
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// Their memory, such as 512M or 4G
    #[arg(long, value_name = "SIZE", value_parser = values::mebibytes)]
    memory: Option<u32>,
    /// Their disk, such as 20G
    #[arg(long, value_name = "SIZE", value_parser = values::gibibytes)]
    disk: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { count, image, snapshot, size, cpus, memory, disk, format }: Args) -> anyhow::Result<()> {
    let client = connect()?;
    if let (Some(name), None) = (&image, &snapshot) {
        image::pull(&client, name.clone(), true).await?;
    }
    let request = FillPool { count, image, snapshot_id: snapshot, size, cpus, memory_mib: memory, disk_gib: disk };
    let pool: Pool = output::waiting("Making guests ready", client.post(&["v1", "pool"], &request)).await?;
    format.print(&pool, |pool| output::line(format!("{} of {count} are ready", pool.ready)))
}
