//! How commands run in an image.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What Docker gives an image that sets no `PATH`.
pub(crate) const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Stored beside each image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub env: BTreeMap<String, String>,
    /// `name`, `uid`, `name:group` or `uid:gid`. `None` is root.
    pub user: Option<String>,
    /// Absolute, and present in the image.
    pub workdir: String,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// What runs the shell form of a Dockerfile's `RUN`, `CMD` and `ENTRYPOINT`.
    pub shell: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            env: BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]),
            user: None,
            workdir: "/".into(),
            entrypoint: Vec::new(),
            cmd: Vec::new(),
            shell: vec!["/bin/sh".into(), "-c".into()],
        }
    }
}
