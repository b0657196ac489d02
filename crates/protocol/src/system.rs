//! Calls about the guest as a whole.

use serde::{Deserialize, Serialize};

use crate::{Actor, Call};

/// The first call after a boot. The agent adopts whatever token it comes with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// The certificates that the guest should trust, as PEM.
    pub ca_bundle: String,
    /// A real kernel runs the guest. Otherwise the agent must enforce `memory_mib` itself.
    pub is_vm: bool,
    pub memory_mib: u32,
    /// Processes and threads of all executions together; under gVisor, of each user.
    pub max_processes: u32,
}

impl Call for Setup {
    const ROUTE: &'static str = "/v1/setup";
    type Reply = ();
}

/// Makes a restored guest a sandbox of its own.
#[derive(Clone, Serialize, Deserialize)]
pub struct Renew {
    /// What the agent wants from now on. If it has this token already, only the clock is set.
    pub token: String,
    pub hostname: String,
    /// Otherwise every user process is killed, `/dev/shm` emptied and all executions forgotten.
    pub keep_processes: bool,
}

/// A [`Renew`] as it is sent. Either the old token or the new one admits it, so it can be replayed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Renewal {
    pub renew: Renew,
    pub unix_time_ns: u64,
    pub entropy: [u8; 32],
}

impl Call for Renewal {
    const ROUTE: &'static str = "/v1/renew";
    type Reply = ();
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GetStatus {}

impl Call for GetStatus {
    const ROUTE: &'static str = "/v1/status";
    type Reply = Status;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Status {
    /// The agent's [`crate::VERSION`].
    pub version: u32,
    /// Processes and threads that executions have started. At zero the guest can be frozen unnoticed.
    pub user_processes: u32,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

/// Asks for the home directory of the actor's user.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetHome {
    pub actor: Actor,
}

impl Call for GetHome {
    const ROUTE: &'static str = "/v1/home";
    type Reply = String;
}

/// Writes the guest's file caches to its disk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Flush {}

impl Call for Flush {
    const ROUTE: &'static str = "/v1/flush";
    type Reply = ();
}
