//! Calls that must take effect once, even if the reply is lost and the user runs the command again.
//!
//! The call's `Idempotency-Key` is kept in a file from before it is sent until its reply has come.
//! A later run of the same command finds the file, and sends the same key.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

use sandlot_api::client::{Client, ClientError, Method};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::output;
use super::settings::Login;

const ADVICE: &str = "the server may have carried this out; if the same command is run within a day, it counts once";

struct Pending {
    path: PathBuf,
    key: String,
    is_retry: bool,
    /// Locked, so that an equal command that runs at the same time is not taken for a retry.
    _file: File,
}

pub async fn post_once<T: DeserializeOwned>(
    client: &Client,
    path: &[&str],
    body: &impl Serialize,
) -> anyhow::Result<T> {
    let name = hex::encode(Sha256::digest(serde_json::to_vec(&(client.url(), path, body))?));
    let request = client.request(Method::POST, path).json(body);
    // With nowhere to keep a key, the call is still worth making.
    let Ok(pending) = Pending::open(&name) else { return Ok(client.json(request).await?) };
    if pending.is_retry {
        output::remark("An earlier run of this command got no reply. The two count as one.");
    }
    let outcome = client.json(request.header("Idempotency-Key", &pending.key)).await;
    let is_settled = match &outcome {
        Ok(_) => true,
        // This attempt changed nothing, which says nothing about an earlier one.
        Err(ClientError::Unreachable { .. }) => !pending.is_retry,
        Err(error) => !pending.is_retry && error.status().is_some_and(|status| status.is_client_error()),
    };
    if !is_settled {
        return outcome.map_err(|error| anyhow::Error::from(error).context(ADVICE));
    }
    if let Err(error) = fs::remove_file(&pending.path) {
        output::remark(format_args!(
            "Remove {}, or this command's next run is ignored: {error}",
            pending.path.display()
        ));
    }
    Ok(outcome?)
}

impl Pending {
    fn open(name: &str) -> io::Result<Self> {
        let directory = Login::path().ok_or(io::ErrorKind::NotFound)?.with_file_name("pending");
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let path = directory.join(name);
        let mut file = File::options().read(true).append(true).create(true).open(&path)?;
        file.try_lock()?;
        // Another run may have finished and removed the file between the opening and the locking.
        if file.metadata()?.nlink() == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        let mut key = String::new();
        let is_retry = file.read_to_string(&mut key)? > 0;
        if !is_retry {
            key = hex::encode(rand::random::<[u8; 16]>());
            file.write_all(key.as_bytes())?;
            file.sync_all()?;
        }
        Ok(Self { path, key, is_retry, _file: file })
    }
}
