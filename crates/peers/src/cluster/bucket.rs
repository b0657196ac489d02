//! The S3 bucket. Each request has a deadline and is retried, so large objects move in parts.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::buffered::{BufReader, BufWriter};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use sandlot_core::{Error, Result};
use sandlot_node::host::blocking;
use sandlot_node::transfer;
use tokio::io::AsyncWriteExt;
use tokio_util::io::SyncIoBridge;

/// S3 takes 10,000 parts, so this allows an object of 156 GiB.
const PART_BYTES: usize = 16 << 20;
const PARTS_IN_FLIGHT: usize = 2;
const DELETES_IN_FLIGHT: usize = 8;
const RETRIES: usize = 5;
const RETRY_FOR: Duration = Duration::from_secs(30);
/// Without one of these the client would ask the cloud's metadata address, which must be the operator's choice.
const CREDENTIALS: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_METADATA_ENDPOINT",
];

pub(super) struct Bucket {
    client: Arc<dyn ObjectStore>,
    prefix: Key,
}

/// The bucket's name and the prefix within it.
pub(super) fn parse_location(location: &str) -> Result<(&str, Key)> {
    let malformed = || Error::invalid("--object-store must look like s3://BUCKET or s3://BUCKET/PREFIX");
    let rest = location.trim().strip_prefix("s3://").ok_or_else(malformed)?;
    let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        return Err(malformed());
    }
    Ok((name, Key::parse(prefix).map_err(|_| malformed())?))
}

fn failed(cause: impl std::fmt::Display) -> Error {
    tracing::error!("using its object store: {cause}");
    Error::unavailable("the server's object store is not available; its log has the cause")
}

/// Tells a full disk from a failure of the bucket.
fn transfer_failed(cause: io::Error) -> Error {
    if cause.kind() == io::ErrorKind::StorageFull { Error::disk_full() } else { failed(cause) }
}

/// For the operator, at start.
fn unusable(cause: object_store::Error) -> Error {
    Error::unavailable(format!("cannot use --object-store: {cause}"))
}

/// The same, for a request that takes this permission.
fn needs(permission: &str) -> impl Fn(object_store::Error) -> Error {
    move |cause| match cause {
        object_store::Error::PermissionDenied { .. } => Error::unavailable(format!(
            "cannot use --object-store: check that its credentials are valid and have {permission}: {cause}"
        )),
        cause => unusable(cause),
    }
}

impl Bucket {
    pub(super) fn open(location: &str) -> Result<Self> {
        let (name, prefix) = parse_location(location)?;
        if CREDENTIALS.iter().all(|name| std::env::var_os(name).is_none_or(|value| value.is_empty())) {
            return Err(Error::invalid(
                "--object-store needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ));
        }

        sandlot_api::client::install_tls_provider();
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_FOR, ..RetryConfig::default() };
        let client = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry).build().map_err(unusable)?;
        Ok(Self { client: Arc::new(client), prefix })
    }

    /// Proves that objects can be written, read and deleted, and that a missing one is reported as missing.
    pub(super) async fn check_access(&self, node: &str) -> Result<()> {
        let trial = self.key("trials", node);
        self.client.put(&trial, "trial".into()).await.map_err(needs("s3:PutObject"))?;
        self.client.get(&trial).await.map_err(needs("s3:GetObject"))?;
        self.client.delete(&trial).await.map_err(needs("s3:DeleteObject"))?;
        // S3 answers 403 in place of 404 to those who may not list the bucket.
        match self.client.get(&self.key("absent", node)).await {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(needs("s3:ListBucket")(cause)),
        }
    }

    fn key(&self, prefix: &str, name: &str) -> Key {
        self.prefix.parts().chain([prefix.into(), name.into()]).collect()
    }

    pub(super) async fn put(&self, prefix: &str, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.client.put(&self.key(prefix, name), bytes.into()).await.map(drop).map_err(failed)
    }

    pub(super) async fn get(&self, prefix: &str, name: &str) -> Result<Option<Bytes>> {
        match self.client.get(&self.key(prefix, name)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map_err(failed)?.bytes().await.map(Some).map_err(failed),
        }
    }

    /// One that is not there is no error.
    pub(super) async fn delete(&self, prefix: &str, names: &[String]) -> Result<()> {
        let keys: Vec<_> = names.iter().map(|name| self.key(prefix, name)).collect();
        let delete = |key| async move {
            match self.client.delete(&key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                deleted => deleted.map_err(failed),
            }
        };
        stream::iter(keys).map(Ok).try_for_each_concurrent(DELETES_IN_FLIGHT, delete).await
    }

    /// Returns the file's digest.
    pub(super) async fn upload(&self, prefix: &str, name: &str, file: File) -> Result<String> {
        let writer = BufWriter::with_capacity(self.client.clone(), self.key(prefix, name), PART_BYTES);
        let mut bridge = SyncIoBridge::new(writer.with_max_concurrency(PARTS_IN_FLIGHT));
        let (digest, mut writer) =
            blocking(move || Ok((transfer::pack(&file, &mut bridge), bridge.into_inner()))).await?;
        match digest {
            Ok(digest) => writer.shutdown().await.map(|()| digest).map_err(failed),
            Err(cause) => {
                // The parts of an unfinished upload would be billed for good.
                let _ = writer.abort().await;
                Err(transfer_failed(cause))
            }
        }
    }

    pub(super) async fn download(&self, prefix: &str, name: &str, digest: &str, into: File) -> Result<()> {
        let found = self.client.head(&self.key(prefix, name)).await.map_err(failed)?;
        let (bridge, digest) =
            (SyncIoBridge::new(BufReader::with_capacity(self.client.clone(), &found, PART_BYTES)), digest.to_owned());
        blocking(move || Ok(transfer::unpack(bridge, &digest, &into))).await?.map_err(transfer_failed)
    }
}
