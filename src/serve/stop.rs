//! What to do with the sandboxes at a stop, which depends on whether a server will be back to adopt them.

use std::path::Path;

use sandlot_control::OnShutdown;
use sandlot_node::host::programs;
use tokio::process::Command;

/// Exists only on a host that systemd booted.
const SYSTEMD_DIR: &str = "/run/systemd/system";

pub enum StopRequest {
    Stop,
    /// Another server starts at once. The systemd unit sends this for `systemctl restart`.
    Restart,
}

impl StopRequest {
    pub async fn apply_to(self, setting: OnShutdown) -> OnShutdown {
        match (self, setting) {
            (_, OnShutdown::Destroy) | (Self::Stop, OnShutdown::Pause) => setting,
            // Sandboxes that were left running would end with the host.
            _ if host_is_shutting_down().await => OnShutdown::Pause,
            _ => OnShutdown::Keep,
        }
    }
}

async fn host_is_shutting_down() -> bool {
    if !Path::new(SYSTEMD_DIR).is_dir() {
        return false;
    }
    let Ok(systemctl) = programs::find("systemctl", "systemd") else { return false };
    match programs::output(Command::new(systemctl).args(["show", "--property=SystemState", "--value"])).await {
        Ok(state) => state.trim() == "stopping",
        Err(error) => {
            // A needless pause loses nothing.
            tracing::warn!(%error, "cannot tell whether the host is shutting down, so assuming that it is");
            true
        }
    }
}
