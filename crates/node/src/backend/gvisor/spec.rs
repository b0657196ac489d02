//! The OCI runtime spec of a guest.
//!
//! A current release refuses to restore a snapshot under another spec, so a change here must leave
//! that of stored snapshots as it is.

use sandlot_protocol::link::{AGENT_PATH, LAYERS_PATH, WRITE_LAYER_PATH};
use serde_json::{Value, json};

use super::runtime::Generation;
use crate::Resources;

/// Of gVisor's kernel, not the host's: the guest's root is root of the guest alone.
const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL MKNOD \
    NET_ADMIN NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_CHROOT SYS_NICE SYS_PTRACE SYS_RESOURCE";
const OPEN_FILES: u64 = 65_536;

pub fn for_guest(resources: Resources, generation: Generation, upper_layers: &[String], for_volumes: bool) -> String {
    let capabilities: Vec<_> = CAPABILITIES.split_whitespace().map(|name| format!("CAP_{name}")).collect();
    let mut spec = json!({
        "ociVersion": "1.0.2",
        "hostname": "sandlot",
        "process": {
            "args": [AGENT_PATH, "--agent-on-stdin"],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "rlimits": [{"type": "RLIMIT_NOFILE", "soft": OPEN_FILES, "hard": OPEN_FILES}],
        },
        // Required, but the annotations replace it.
        "root": {"path": "/proc/self/cwd/state"},
        "annotations": {
            "dev.gvisor.spec.rootfs.type": "erofs",
            "dev.gvisor.spec.rootfs.source": format!("/proc/self/cwd/{}", super::ROOT),
            "dev.gvisor.spec.rootfs.overlay": "dir=/proc/self/cwd/disk",
        },
        "mounts": [{
            "destination": "/dev/shm",
            "type": "tmpfs",
            "source": "shm",
            "options": ["nosuid", "mode=1777", format!("size={}m", resources.memory_mib / 2)],
        }],
        "linux": {"namespaces": [{"type": "network", "path": "/proc/self/ns/net"}]},
    });
    if generation == Generation::Current {
        spec["annotations"]["dev.gvisor.spec.rootfs.options"] = format!("size={}g", resources.disk_gib).into();
    }
    if for_volumes {
        crate::volumes::gofer::add_to_spec(&mut spec);
    }
    if !upper_layers.is_empty() {
        add_layers(&mut spec, upper_layers, resources);
    }
    spec.to_string()
}

/// Mounts what the agent stacks into the guest's real root. The first root then holds only the agent.
fn add_layers(spec: &mut Value, upper_layers: &[String], resources: Resources) {
    const DISK: &str = "/proc/self/cwd/disk";
    let annotations = &mut spec["annotations"];
    annotations["dev.gvisor.spec.rootfs.overlay"] = "memory".into();
    // These turn the bind mount below into a tmpfs that keeps its data in the write layer's file, with no gofer.
    let options = format!("rw,size={}g", resources.disk_gib);
    for (key, value) in [("source", DISK), ("type", "tmpfs"), ("share", "container"), ("options", &options)] {
        annotations[format!("dev.gvisor.spec.mount.write-layer.{key}")] = value.into();
    }
    let names = [super::ROOT].into_iter().chain(upper_layers.iter().map(String::as_str));
    let layers = names.enumerate().map(|(index, name)| {
        let (destination, source) = (format!("{LAYERS_PATH}/{index}"), format!("/proc/self/cwd/{name}"));
        json!({"destination": destination, "type": "erofs", "source": source, "options": ["ro"]})
    });
    if let Value::Array(mounts) = &mut spec["mounts"] {
        mounts.extend(layers.chain([json!({"destination": WRITE_LAYER_PATH, "type": "bind", "source": DISK})]));
    }
}
