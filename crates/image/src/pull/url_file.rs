//! A single file from a URL, for a build's `ADD`.

use std::sync::Arc;

use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{HeaderMap, LAST_MODIFIED};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWriteExt, BufWriter};
use url::Url;

use super::access::{Access, Purpose};
use super::{Outbound, Registries, WRITE_BUFFER_BYTES};
use crate::error::Context;
use crate::tree::Extent;
use crate::{Error, Result, Scope, Store, files};

pub(crate) struct UrlFile {
    pub data: Extent,
    /// Its SHA-256 in hex.
    pub hash: String,
    /// In seconds since 1970, and 0 if the host did not say.
    pub modified: u64,
}

impl Store {
    pub(crate) async fn download(&self, url: &Url, outbound: Outbound, scope: &Scope) -> Result<UrlFile> {
        let access = Access::new(Registries::default(), outbound, Purpose::Download).await?;
        let mut response = access.get(url, &HeaderMap::new(), None).await?;
        let status = response.status();
        if !status.is_success() {
            let error = if status.is_server_error() { Error::Unavailable } else { Error::Invalid };
            return Err(error(format!("the host answered {status}")));
        }
        let modified = response.headers().get(LAST_MODIFIED);
        let modified = modified.and_then(|time| DateTimeParser::new().parse_timestamp(time.as_bytes()).ok());
        let modified = modified.and_then(|time| time.as_second().try_into().ok()).unwrap_or(0);

        let file = tokio::fs::File::from_std(files::nameless(&self.directory(scope))?);
        let (mut writer, mut hasher, mut size) = (BufWriter::with_capacity(WRITE_BUFFER_BYTES, file), Sha256::new(), 0);
        while let Some(chunk) = response.chunk().await.map_err(|error| Purpose::Download.transport(error))? {
            size += chunk.len() as u64;
            self.limits(scope).check_bytes(size)?;
            hasher.update(&chunk);
            writer.write_all(&chunk).await.context("saving a download")?;
        }
        writer.flush().await.context("saving a download")?;
        let data = Extent { file: Arc::new(writer.into_inner().into_std().await), offset: 0, size };
        Ok(UrlFile { data, hash: hex::encode(hasher.finalize()), modified })
    }
}
