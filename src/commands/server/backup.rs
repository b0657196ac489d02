//! `sandlot backup`.

use std::path::PathBuf;

use indicatif::HumanBytes;
use sandlot_control::{Backup, DatabaseSettings};
use serde_json::json;

use crate::commands::output::{self, Format};
use crate::serve::{DEFAULT_DATA_DIR, process};

const AFTER_HELP: &str = "\
A backup is a data directory. To restore it, stop the server and put a copy in the old one's place:
  sudo mv /var/lib/sandlot /var/lib/sandlot.old && sudo cp -a BACKUP /var/lib/sandlot
With PostgreSQL, also load BACKUP/database.dump into an empty database with pg_restore.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The directory to make
    #[arg(value_name = "BACKUP")]
    to: PathBuf,
    /// The server's data directory
    #[arg(long, value_name = "PATH", env = "SANDLOT_DATA_DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// The server's PostgreSQL database, if it has one
    #[arg(long, value_name = "URL", env = "SANDLOT_DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { to, data_dir, database_url, format }: Args) -> anyhow::Result<()> {
    anyhow::ensure!(rustix::process::geteuid().is_root(), "only root can do this; use `sudo sandlot backup`");
    // It holds every stored file open.
    process::raise_open_file_limit()?;
    let settings = DatabaseSettings { data_dir, database_url };
    let Backup { bytes, running_sandboxes } =
        output::waiting("Backing up", sandlot_control::back_up(&settings, &to)).await?;
    if running_sandboxes > 0 {
        output::remark(format_args!(
            "Sandboxes that are running are not in the backup, and there are {running_sandboxes}. Pause or snapshot \
             those that it should hold."
        ));
    }
    let result = json!({"path": to.to_string_lossy(), "bytes": bytes, "running_sandboxes": running_sandboxes});
    format
        .print(&result, |_| output::line(format_args!("{} holds the database and {}", to.display(), HumanBytes(bytes))))
}
