//! What the operator chooses about the listener, and why it may fail to start.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    /// Where clients reach the API. Preview URLs take its scheme and port.
    pub public_url: Option<String>,
    /// Each preview is one name directly below this domain.
    pub preview_domain: String,
    pub tls: Option<Tls>,
    /// Holds the dashboard's [`crate::XTERM_FILES`], or will once they are fetched.
    pub xterm_dir: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7878).into(),
            public_url: None,
            preview_domain: "localhost".into(),
            tls: None,
            xterm_dir: PathBuf::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Tls {
    /// PEM files, read again whenever they change.
    Files { cert: PathBuf, key: PathBuf },
    /// A CA of the server's own, kept in this directory.
    Local { dir: PathBuf },
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("{flag}: {problem}")]
    Setting { flag: &'static str, problem: String },
}

impl StartError {
    pub(crate) fn setting(flag: &'static str, problem: impl ToString) -> Self {
        Self::Setting { flag, problem: problem.to_string() }
    }
}
