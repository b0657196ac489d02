//! A server's own data in and out, as JSON: mail, courses or cloud resources. Its command in the guest does the work.

use std::sync::Arc;

use sandlot_accounts::{Access, Caller};
use sandlot_api::SandboxId;
use sandlot_core::{Error, Result, ids};
use sandlot_sandboxes::AwakeSandbox;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Environments, run_helper, table, user};

const MAX_DUMP_BYTES: usize = 64 << 20;

impl Environments {
    /// `id` is that of a sandbox or of one of its servers.
    pub async fn initialize_data(self: &Arc<Self>, caller: &Caller, id: &str, server: &str, data: Value) -> Result<()> {
        let (awake, command, file) = self.data_command(caller, id, server).await?;
        awake.guest.write_file(&user(), &file, None, data.to_string().into()).await?;
        run_helper(&awake.guest, [command, vec!["initialize".into(), file]].concat()).await
    }

    pub async fn dump_data<T: DeserializeOwned>(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        server: &str,
    ) -> Result<T> {
        let (awake, command, file) = self.data_command(caller, id, server).await?;
        run_helper(&awake.guest, [command, vec!["dump".into(), file.clone()]].concat()).await?;
        let dump = awake.guest.read_file(&user(), &file, MAX_DUMP_BYTES).await;
        awake.guest.remove_file(&user(), &file, false).await?;
        serde_json::from_slice(&dump?)
            .map_err(|problem| Error::conflict(format!("the data of {server} cannot be read: {problem}")))
    }

    /// The running sandbox, the server's command, and a name for the file that is passed to it.
    async fn data_command(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        server: &str,
    ) -> Result<(AwakeSandbox, Vec<String>, String)> {
        let asked = SandboxId::new(id);
        let holder =
            table::sandbox_of_server(&self.store, id).await?.and_then(|holder| self.sandboxes.find_live(&holder));
        // A stranger's server id must not give away the id of its sandbox.
        let holder = holder.filter(|live| caller.reaches(&live.id, &live.owner, Access::Work).unwrap_or(false));
        let (live, local) =
            self.find_local(caller, holder.as_ref().map_or(&asked, |live| &live.id), Access::Work).await?;
        let command =
            local.setup.servers.iter().find(|found| found.name == server).and_then(|found| found.data_command());
        let command =
            command.ok_or_else(|| Error::not_found(format!("local sandbox {} has no server {server}", live.id)))?;
        Ok((self.sandboxes.wake(&live).await?, command.to_vec(), ids::random("/tmp/data-")))
    }
}
