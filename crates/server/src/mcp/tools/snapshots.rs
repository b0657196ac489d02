//! Tools that save a sandbox's state and go back to it.

use sandlot_api::SandboxId;

use super::SANDBOX_ID;
use super::sandboxes::summary;
use crate::mcp::arguments::{Arguments, Kind, optional, required};
use crate::mcp::tool::{Call, Effect, Outcome, Tool, pick, reply};

pub(super) const SNAPSHOT: Tool = Tool {
    name: "snapshot_sandbox",
    title: "Save a sandbox",
    description: "Save a sandbox's files, memory and processes before a risky step, and return a snapshot_id for \
        restore_sandbox or create_sandbox. It is stored until the user deletes it.",
    effect: Effect::Adds,
    parameters: &[SANDBOX_ID, optional("name", Kind::Text, "To recognise it by.")],
    run: |call, arguments| Box::pin(snapshot(call, arguments)),
};

async fn snapshot(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    let snapshot = control.snapshots.create_snapshot(caller, &id, arguments.into_request()?).await?;
    let mut result = pick(&snapshot, &["id", "name", "sandbox_id", "size_bytes", "created_at"]);
    result["snapshot_id"] = snapshot.id.as_str().into();
    reply(result)
}

pub(super) const RESTORE: Tool = Tool {
    name: "restore_sandbox",
    title: "Roll a sandbox back",
    description: "Put a sandbox back as it was at a snapshot. All later work in it is lost; its id and URLs stay.",
    effect: Effect::Replaces,
    parameters: &[SANDBOX_ID, required("snapshot_id", Kind::Text, "From snapshot_sandbox.")],
    run: |call, arguments| Box::pin(restore(call, arguments)),
};

async fn restore(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    reply(summary(&control.snapshots.restore_sandbox(caller, &id, arguments.into_request()?).await?))
}
