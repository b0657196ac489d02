//! `sandlot runtime`: the programs that run guests.

use std::path::PathBuf;

use sandlot_node::backend::releases;

use crate::commands::output;
use crate::serve::DEFAULT_CACHE_DIR;

#[derive(clap::Args)]
#[group(id = "runtime")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install the pinned release of gVisor or Firecracker from a file, on a host with no internet
    Import {
        /// The release's official download, still packed
        file: PathBuf,
        /// The server's cache directory
        #[arg(long, value_name = "DIR", env = "SANDLOT_CACHE_DIR", default_value = DEFAULT_CACHE_DIR)]
        cache_dir: PathBuf,
    },
}

pub async fn run(Args { action: Action::Import { file, cache_dir } }: Args) -> anyhow::Result<()> {
    let dir = releases::import(&releases::PINNED, &file, &cache_dir).await?;
    output::remark(
        "Imported. The server takes it at its next start; existing sandboxes keep the runtime that they have.",
    );
    Ok(output::line(dir.display())?)
}
