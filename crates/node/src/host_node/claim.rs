//! The file that says whose a slot is, so that the next daemon can adopt its guest.
//!
//! It is written last, before the start is reported. A slot without one is a pool member or an
//! unfinished start, and is reaped. It is not flushed: a power cut ends the guest too.

use std::path::Path;
use std::time::SystemTime;

use sandlot_core::failpoints;
use serde::{Deserialize, Serialize};

use crate::host::files;
use crate::machine::Machine;
use crate::{Context, Resources, Result, SandboxId};

const FILE: &str = "claim.json";

/// Later releases read these from running sandboxes: add fields only with defaults.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub sandbox: SandboxId,
    /// Of two slots of one sandbox, the later is the one that a roll-back put in place.
    pub claimed_at: SystemTime,
    pub boot_id: String,
    pub pid: u32,
    pub uid: u32,
    pub backend: String,
    /// Follows from `backend`. It is written because the first release cannot read a claim without it.
    pub is_vm: bool,
    pub resources: Resources,
    pub token: String,
}

impl Claim {
    pub fn write(machine: &Machine, sandbox: &SandboxId, boot_id: &str) -> Result<()> {
        failpoints::reach("claim guest")?;
        let claim = Self {
            sandbox: sandbox.clone(),
            claimed_at: SystemTime::now(),
            boot_id: boot_id.to_owned(),
            pid: machine.process.id(),
            uid: machine.slot.uid,
            backend: machine.backend.clone(),
            is_vm: machine.traits.runs_linux,
            resources: machine.slot.resources,
            token: machine.gate.token().to_string(),
        };
        let text = serde_json::to_vec(&claim).context("recording a sandbox")?;
        files::replace(&machine.slot.dir.join(FILE), &text).context("recording a sandbox")
    }

    pub fn read(slot_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(slot_dir.join(FILE)).ok()?).ok()
    }
}
