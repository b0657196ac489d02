//! How commands run in an image.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::tree::clean;
use crate::{Error, Result};

/// The limit on the whole configuration, which is sent with each command.
const MAX_BYTES: usize = 128 << 10;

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
    /// Instructions that a build on this image begins with. Left out when empty, because image ids hash this form.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub on_build: Vec<String>,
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
            on_build: Vec::new(),
        }
    }
}

impl Config {
    /// `path` as seen from the working directory.
    pub(crate) fn absolute(&self, path: &str) -> String {
        let joined = if path.starts_with('/') { path.to_owned() } else { format!("{}/{path}", self.workdir) };
        format!("/{}", String::from_utf8_lossy(&clean(joined.as_bytes()).join(&b'/')))
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        let env = self.env.iter().flat_map(|(name, value)| [name, value]);
        let lists = [&self.entrypoint, &self.cmd, &self.shell, &self.on_build].into_iter().flatten();
        env.chain(&self.user).chain([&self.workdir]).chain(lists)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.texts().map(|text| text.len() + 1).sum()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.texts().any(|text| text.contains('\0')) {
            return Err(Error::Invalid("the image's settings hold a NUL".into()));
        }
        if self.bytes() > MAX_BYTES {
            return Err(Error::TooLarge(format!("ENV and the like are over the limit of {} KiB", MAX_BYTES >> 10)));
        }
        Ok(())
    }
}
