//! At start: adopt the guests that still run, and reap everything else.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::claim::Claim;
use crate::backend::guest_traits;
use crate::host::Process;
use crate::launcher::Launcher;
use crate::machine::Machine;
use crate::{EndReason, Ending, Error, Result, SandboxId};

/// For a call to an adopted guest. The server's start waits for it, so it is short.
const ADOPT_DEADLINE: Duration = Duration::from_secs(10);

/// Each sandbox that the last daemon had, with its guest or the reason it has none.
pub async fn recover(launcher: &Launcher, boot_id: &str) -> Result<Vec<(SandboxId, Result<Machine, Ending>)>> {
    let names = launcher.slots.names()?;
    let mut slots: Vec<_> = names.into_iter().map(|name| (Claim::read(&launcher.slots.dir(&name)), name)).collect();
    slots.sort_by_key(|(claim, _)| Reverse(claim.as_ref().map(|claim| claim.claimed_at)));
    let mut seen = HashSet::new();
    let recovered = slots.into_iter().map(|(claim, name)| {
        let claim = claim.filter(|claim| seen.insert(claim.sandbox.clone()));
        async move {
            let found = match claim {
                Some(claim) => Some((claim.sandbox.clone(), adopt(launcher, &name, claim, boot_id).await)),
                None => None,
            };
            if !matches!(found, Some((_, Ok(_))))
                && let Err(error) = launcher.slots.remove(&name).await
            {
                tracing::error!(%error, slot = name, "an old guest was not cleaned up");
            }
            found
        }
    });
    Ok(join_all(recovered).await.into_iter().flatten().collect())
}

async fn adopt(launcher: &Launcher, name: &str, claim: Claim, boot_id: &str) -> Result<Machine, Ending> {
    let ending = |reason, detail: &str| Ending { reason, detail: detail.to_owned() };
    if claim.boot_id != boot_id {
        return Err(ending(EndReason::HostRestarted, "the host restarted while it was running"));
    }
    let cgroup = launcher.slots.cgroup(name);
    // The group proves that the id is still this guest's.
    let inside =
        |process: &Process| cgroup.processes().iter().any(|pid| pid.as_raw_pid().unsigned_abs() == process.id());
    let Some(process) = Process::open(claim.pid).ok().filter(inside) else {
        return Err(if cgroup.ran_out_of_memory() {
            Ending::out_of_memory(&cgroup, claim.resources)
        } else {
            ending(EndReason::Crashed, "its guest stopped while the server was down")
        });
    };
    let lost = |error: Error| {
        tracing::error!(%error, sandbox = %claim.sandbox, "a running guest could not be adopted");
        ending(EndReason::Crashed, "the restarted server could not take its guest over")
    };
    let wire = guest_traits(&claim.backend).wire;
    let slot = launcher.slots.adopt(name, claim.resources, wire, claim.uid).await.map_err(lost)?;
    // Whichever way the last daemon froze it, this and the next step thaw it.
    cgroup.set_frozen(false).map_err(lost)?;
    let machine = Machine::new(slot, process, &claim.token, claim.backend.clone());
    machine.set_frozen(false);
    // A guest that this leaves stuck does not answer its supervisor, which then ends it with that reason.
    if let Err(error) = launcher.resume(&machine).await {
        tracing::warn!(%error, sandbox = %claim.sandbox, "an adopted guest's runtime did not answer");
    }
    machine.set_clock(ADOPT_DEADLINE).await;
    Ok(machine)
}
