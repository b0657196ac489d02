//! How features follow the lives of sandboxes, without the lifecycle knowing what they do.

use std::sync::Arc;

use async_trait::async_trait;
use sandlot_api::AccountId;
use sandlot_node::guest::Guest;

use crate::{Control, Live, Result};

#[async_trait]
pub(crate) trait Hooks: Send + Sync {
    /// The server has started and its records are reconciled. No call has been served yet.
    async fn opened(&self, _control: &Arc<Control>) -> Result<()> {
        Ok(())
    }

    /// The guest is about to be put away, though the pause may still fail. This and `leaving` can
    /// run under the sandbox's turn, so they must not wait for [`Control::wake`] or [`Control::peek`].
    async fn pausing(&self, _control: &Arc<Control>, _live: &Arc<Live>, _guest: &Guest) {}

    /// The node is about to pause, replace or destroy the guest, which may be frozen, dead or not there.
    async fn leaving(&self, _control: &Arc<Control>, _live: &Arc<Live>) {}

    /// The guest is gone. After a crash or a failed write this may run again for the same sandbox.
    async fn ended(&self, _control: &Arc<Control>, _live: &Arc<Live>) {}

    /// A paused sandbox is coming from another node. No call has reached it yet.
    async fn arrived(&self, _control: &Arc<Control>, _live: &Arc<Live>) -> Result<()> {
        Ok(())
    }

    /// The sandbox is no longer this node's. Forget it, and leave its records alone.
    async fn departed(&self, _control: &Arc<Control>, _live: &Arc<Live>) {}

    /// Runs about once a minute.
    async fn tidy(&self, _control: &Arc<Control>) -> Result<()> {
        Ok(())
    }

    /// What the feature keeps on disk for the account, towards `max_stored_bytes`.
    async fn stored_bytes(&self, _control: &Control, _account: &AccountId) -> Result<u64> {
        Ok(0)
    }
}

impl Control {
    pub(crate) fn hooks(&self) -> Vec<&dyn Hooks> {
        let mut hooks: Vec<&dyn Hooks> =
            vec![&self.executions, &self.previews, &self.images, &self.templates, &self.network, &self.local];
        hooks.extend(self.cluster.as_deref().map(|member| member as &dyn Hooks));
        hooks
    }
}
