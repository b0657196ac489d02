//! Stepping into a sandbox: TCP connections to its ports, and the commands of SSH sessions.

mod session;

use std::sync::Arc;

use sandlot_accounts::Caller;
use sandlot_api::SandboxId;
use sandlot_core::{Error, Result, input};
use sandlot_node::guest::Guest;
pub use sandlot_node::guest::Tunnel;
pub use sandlot_node::network::Group;
use sandlot_node::network::host_name;
use sandlot_sandboxes::{Activity, LiveSandbox, Sandboxes};

pub use self::session::{Job, Printed, Session, SessionRequest, Terminal};

pub struct Tunnels {
    sandboxes: Arc<Sandboxes>,
}

/// A caller's way into one sandbox, which keeps it from pausing for idleness. Each use wakes the sandbox.
pub struct Visit {
    sandboxes: Arc<Sandboxes>,
    caller: Caller,
    live: Arc<LiveSandbox>,
    _activity: Activity,
}

impl Tunnels {
    pub(crate) fn new(sandboxes: &Arc<Sandboxes>) -> Self {
        Self { sandboxes: sandboxes.clone() }
    }

    pub async fn visit(&self, caller: &Caller, id: &SandboxId) -> Result<Visit> {
        let awake = self.sandboxes.enter(caller, id).await?;
        let (live, _activity) = (awake.sandbox, awake.activity);
        Ok(Visit { sandboxes: self.sandboxes.clone(), caller: caller.clone(), live, _activity })
    }
}

impl Visit {
    /// A pause or a snapshot may reset the connection.
    pub async fn connect(&self, port: u16) -> Result<Tunnel> {
        input::within("port", Some(port), 1..=u16::MAX)?;
        let awake = self.sandboxes.enter(&self.caller, &self.live.id).await?;
        self.sandboxes
            .call_guest(&self.live, awake.guest, |guest: Guest| async move { guest.connect(port).await })
            .await
    }

    /// The sandbox's group and the name as that knows it, if a member has this host name.
    pub async fn find_member(&self, host: &str) -> Option<(Arc<dyn Group>, String)> {
        let (group, name) = (self.sandboxes.group_of(&self.live)?, host_name(host)?);
        group.find(&name).await.map(|_| (group, name))
    }

    pub async fn start_session(&self, request: SessionRequest) -> Result<Session> {
        Session::start(&self.sandboxes, self.sandboxes.enter(&self.caller, &self.live.id).await?, request).await
    }

    /// Resolves when the caller's key no longer holds, or the sandbox ends or leaves this node.
    pub async fn cut_off(&self) -> Error {
        tokio::select! {
            error = self.live.ended() => error,
            error = self.caller.cut_off() => error,
        }
    }
}
