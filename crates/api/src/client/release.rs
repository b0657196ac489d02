//! The binary that a server offers for download.

use std::env::consts::{ARCH, OS};

use serde::{Deserialize, Serialize};

use super::{Client, ClientError, Method, Response};

/// The body of `/download/sandlot.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub version: String,
    /// Such as `linux-x86_64`: what `uname -s` and `uname -m` print, in lower case.
    pub platform: String,
    pub sha256: String,
    pub size_bytes: u64,
}

impl Release {
    pub fn this_platform() -> String {
        format!("{OS}-{ARCH}")
    }
}

impl Client {
    pub async fn release(&self) -> Result<Release, ClientError> {
        self.get(&["download", "sandlot.json"]).await
    }

    /// The reply's body is the binary. Check it against [`Release::sha256`].
    pub async fn download_release(&self) -> Result<Response, ClientError> {
        self.send(self.request(Method::GET, &["download", "sandlot"])).await
    }
}
