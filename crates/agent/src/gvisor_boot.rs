//! Stacks an image's layers under gVisor, whose own root can be only one.
//!
//! The guest starts on the first layer alone, with all of them and its write layer mounted below that root.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind_recursive, unmount};
use sandlot_protocol::link::{LAYERS_PATH, WRITE_LAYER_PATH};
use sandlot_protocol::volumes::GVISOR_DIRECTORY;

const NEW_ROOT: &str = "/.sandlot/root";
/// What gVisor has mounted in the first root, and the new one needs too. Only a guest for volumes has the last.
const KEPT_MOUNTS: [&str; 4] = ["/proc", "/sys", "/dev", GVISOR_DIRECTORY];

/// Does nothing in a guest of one layer.
pub fn enter_root() -> io::Result<()> {
    let paths = (0..).map(|index| format!("{LAYERS_PATH}/{index}"));
    let mut layers: Vec<_> = paths.take_while(|path| Path::new(path).exists()).collect();
    layers.reverse();
    if layers.is_empty() {
        return Ok(());
    }
    stack(&layers).map_err(|cause| io::Error::new(cause.kind(), format!("stacking the image's layers: {cause}")))
}

/// `layers` begin with the topmost.
fn stack(layers: &[String]) -> io::Result<()> {
    // An overlay's root has the owner and mode of its write layer's.
    let top = fs::metadata(&layers[0])?;
    chown(WRITE_LAYER_PATH, Some(top.uid()), Some(top.gid()))?;
    fs::set_permissions(WRITE_LAYER_PATH, top.permissions())?;
    fs::create_dir(NEW_ROOT)?;
    let options = CString::new(format!("lowerdir={},upperdir={WRITE_LAYER_PATH}", layers.join(":")))?;
    mount("overlay", NEW_ROOT, "overlay", MountFlags::empty(), options.as_c_str())?;
    std::env::set_current_dir(NEW_ROOT)?;
    for path in KEPT_MOUNTS.into_iter().filter(|path| Path::new(path).exists()) {
        let target = format!("{NEW_ROOT}{path}");
        fs::create_dir_all(&target)?;
        mount_bind_recursive(path, target)?;
    }
    // This leaves the old root mounted over the new, from where it can be detached.
    rustix::process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}
