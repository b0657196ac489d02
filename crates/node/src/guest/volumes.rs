//! Mounting volumes in a guest.

use sandlot_protocol::volumes::{KillHoldersOfDeleted, MountVolume, REQUESTS_ROUTE};

use super::{Guest, Result, Tunnel};

impl Guest {
    /// A volume that is mounted already is no error.
    pub(crate) async fn mount_volume(&self, id: &str, path: &str, read_only: bool, uses_fuse: bool) -> Result<()> {
        self.call(&MountVolume { id: id.to_owned(), path: path.to_owned(), read_only, uses_fuse }).await
    }

    /// See [`KillHoldersOfDeleted`].
    pub async fn kill_holders_of_deleted_files(&self) -> Result<usize> {
        self.call(&KillHoldersOfDeleted {}).await
    }

    /// The connection on which a VM sends a volume's FUSE requests. It replaces any earlier one.
    pub(crate) async fn volume_requests(&self, id: &str) -> Result<Tunnel> {
        self.upgrade(&format!("{REQUESTS_ROUTE}/{id}")).await
    }
}
