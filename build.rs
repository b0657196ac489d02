//! Decides whether this build has the server. If so, builds the guest agent as a static binary, which `sandlot` carries
//! inside itself.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

const AGENT_FLAGS: [&str; 2] = [
    "-Ctarget-feature=+crt-static",
    // poll(2) in place of epoll, whose state gVisor can damage in a snapshot: a connection reset
    // during the save unlinks other sockets from the ready list, so that they never wake again, and
    // releases before April 2026 revive closed ones. `AsyncFd` does not work with it.
    "--cfg=mio_unsupported_force_poll_poll",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=SANDLOT_AGENT_BINARY");
    println!("cargo::rustc-env=SANDLOT_TARGET={}", env::var("TARGET")?);
    println!("cargo::rustc-check-cfg=cfg(server)");
    // Cargo has no default features by target, and `cargo install` must need no flag on macOS.
    if env::var_os("CARGO_FEATURE_SERVER").is_none() || env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    println!("cargo::rustc-cfg=server");
    let agent = match env::var_os("SANDLOT_AGENT_BINARY") {
        Some(prebuilt) => PathBuf::from(prebuilt),
        None => build_agent()?,
    };
    println!("cargo::rustc-env=SANDLOT_AGENT_PATH={}", agent.display());
    Ok(())
}

/// A nested build, because `+crt-static` cannot be set for one package of a workspace.
fn build_agent() -> Result<PathBuf, Box<dyn Error>> {
    for input in ["crates/agent", "crates/protocol", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = env::var("TARGET")?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Beside the profile directories, so that debug, release and clippy runs share one build.
    let build = out.ancestors().nth(4).unwrap_or(&out).join("guest");
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--locked", "--package", "sandlot-agent", "--profile", "agent", "--target", &target])
        .arg("--target-dir")
        .arg(&build)
        .env("CARGO_ENCODED_RUSTFLAGS", AGENT_FLAGS.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("building the guest agent failed; static linking needs the C library's development package".into());
    }
    Ok(build.join(target).join("agent/sandlot-agent"))
}
