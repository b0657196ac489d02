//! `sandlot account recover`.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::commands::output::{self, Format};
use crate::serve::DEFAULT_DATA_DIR;

#[derive(clap::Args)]
#[group(id = "recover")]
pub struct Args {
    /// The server's data directory
    #[arg(long, value_name = "PATH", env = "SANDLOT_DATA_DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// The server's PostgreSQL database, if it has one
    #[arg(long, value_name = "URL", env = "SANDLOT_DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
}

pub async fn run(Args { data_dir, database_url }: Args, format: Format) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "only root can do this; use `sudo sandlot account recover`");
    let settings = sandlot_control::DatabaseSettings { data_dir: data_dir.clone(), database_url };
    let key = sandlot_control::recover_admin_key(&settings).await;
    let key = key.with_context(|| format!("cannot make a key in {}; see --data-dir", data_dir.display()))?;
    output::remark("Made an admin key. Older keys stay valid: `sandlot token revoke` ends a lost one.");
    format.print(&serde_json::json!({ "key": key }), |_| output::line(&key))
}
