//! The `volumes` of a request for a sandbox.

use std::path::Path;

use sandlot_accounts::Owner;
use sandlot_api::volumes::VolumeMount;
use sandlot_core::input::{self, MAX_PATH_BYTES};
use sandlot_core::{Error, Result};
use sandlot_node::volumes::{Mount, RESERVED_PATHS};

use super::{Volumes, no_such_volume};

const MAX_MOUNTS: usize = 8;

impl Volumes {
    /// Checks the paths and finds the volumes. It holds none of them: the launch does that.
    pub(crate) async fn plan_mounts(&self, owner: &Owner, asked: &[VolumeMount]) -> Result<Vec<Mount>> {
        if asked.len() > MAX_MOUNTS {
            return Err(Error::invalid(format!("volumes must have at most {MAX_MOUNTS} entries")));
        }
        let mut mounts = Vec::<Mount>::new();
        for VolumeMount { name, path, read_only } in asked {
            let path = mount_point(path)?;
            let overlaps =
                |other: &&Mount| Path::new(&path).starts_with(&other.path) || Path::new(&other.path).starts_with(&path);
            if let Some(other) = mounts.iter().find(overlaps) {
                let (one, other) = (input::quoted(&other.path), input::quoted(&path));
                return Err(Error::invalid(format!("volumes: the paths {one} and {other} overlap")));
            }
            let volume = self.look_up(owner, name).await?.filter(|volume| volume.owner == *owner);
            let volume = volume.ok_or_else(|| no_such_volume(name))?;
            if mounts.iter().any(|other| other.id == volume.id) {
                return Err(Error::invalid(format!("volumes: {} is mounted twice", volume.name)));
            }
            mounts.push(Mount { id: volume.id, name: volume.name, path, read_only: *read_only });
        }
        // So that two requests for the same mounts are equal.
        mounts.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(mounts)
    }
}

/// The path without repeated slashes and `.`.
fn mount_point(asked: &str) -> Result<String> {
    input::argument("volumes: path", asked, MAX_PATH_BYTES)?;
    let names: Vec<_> = asked.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let path = format!("/{}", names.join("/"));
    let problem = if !asked.starts_with('/') || names.contains(&"..") || asked.contains(char::is_control) {
        "must be absolute, with no `..` and no control character".to_owned()
    } else if names.is_empty() {
        "would cover the sandbox's own files: choose a directory below /".to_owned()
    } else if let Some(reserved) = RESERVED_PATHS.iter().find(|reserved| Path::new(&path).starts_with(reserved)) {
        format!("is in {reserved}, which the sandbox needs")
    } else {
        return Ok(path);
    };
    Err(Error::invalid(format!("volumes: the path {} {problem}", input::quoted(asked))))
}
