//! In E2B's sandboxes `user` may use `sudo` with no password.

use sandlot_core::Result;
use sandlot_node::guest::Actor;
use sandlot_sandboxes::AwakeSandbox;

pub(super) const PATH: &str = "/etc/sudoers.d/e2b";
pub(super) const RULE: &str = "user ALL=(ALL:ALL) NOPASSWD: ALL\n";
pub(super) const MODE: u32 = 0o440;

/// The built-in images have the program but no rule. Writing that here lets the door share their templates and pools.
pub(super) async fn allow(awake: &AwakeSandbox) -> Result<()> {
    let written = awake.guest.write_file(&Actor::default(), PATH, Some(MODE), RULE.into()).await;
    written.map(drop).map_err(|error| awake.sandbox.explain_call(error))
}
