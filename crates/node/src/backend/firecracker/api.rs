//! Firecracker's control interface: HTTP on a socket inside its jail.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;

use crate::backend::vm::jail;
use crate::host::Process;
use crate::{Context, Error, Result};

const MAX_REPLY_BYTES: usize = 64 << 10;
const SOCKET_POLL: Duration = Duration::from_millis(1);

pub struct Api {
    pub socket: PathBuf,
}

impl Api {
    /// Waits for as long as the process lives; the node ends one that takes too long.
    pub async fn call(&self, process: &Process, method: Method, path: &str, body: Option<Value>) -> Result<()> {
        let doing = format!("asking Firecracker to {method} {path}");
        let stream = tokio::select! {
            stream = self.connect() => stream.context(&doing)?,
            () = process.exited() => return Err(Error::host(doing, "Firecracker has ended")),
        };
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.context(&doing)?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));

        let body = Full::new(Bytes::from(body.map(|body| body.to_string()).unwrap_or_default()));
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, "application/json");
        let reply = sender.send_request(request.body(body).context(&doing)?).await.context(&doing)?;
        if reply.status().is_success() {
            return Ok(());
        }
        let message = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await.context(&doing)?.to_bytes();
        let message = String::from_utf8_lossy(&message).into_owned();
        Err(if message.contains("No space left on device") { Error::DiskFull } else { Error::host(doing, message) })
    }

    /// A new process takes a moment to make its socket and listen on it.
    async fn connect(&self) -> std::io::Result<UnixStream> {
        loop {
            match jail::connect(&self.socket).await {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                    tokio::time::sleep(SOCKET_POLL).await;
                }
                connected => return connected,
            }
        }
    }
}
