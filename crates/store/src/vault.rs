//! Encrypts secrets for the database, with a key that is kept beside it and not in it, or derived from a cluster's.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use sandlot_core::{Error, Result};
use serde::{Deserialize, Serialize};

pub(crate) const KEY_FILE: &str = "secrets.key";
const KEY_BYTES: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub enum Sealed {
    /// Base64 of a random nonce, the ciphertext and its tag.
    #[serde(rename = "aes-256-gcm")]
    Aes256Gcm(String),
}

pub struct Vault(LessSafeKey);

impl Vault {
    pub fn with_key(key: &[u8; KEY_BYTES]) -> Result<Self> {
        let key = UnboundKey::new(&AES_256_GCM, key).map_err(|cause| Error::internal("deriving a key", cause))?;
        Ok(Self(LessSafeKey::new(key)))
    }

    /// Makes the key file if there is none.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(KEY_FILE);
        let unusable =
            |cause: &dyn ToString| Error::unavailable(format!("cannot use {}: {}", path.display(), cause.to_string()));
        let key = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => create_key(data_dir, &path),
            key => key,
        };
        let key = UnboundKey::new(&AES_256_GCM, &key.map_err(|error| unusable(&error))?);
        Ok(Self(LessSafeKey::new(key.map_err(|_| unusable(&format!("it must hold {KEY_BYTES} bytes")))?)))
    }

    /// It opens again only for the same `purpose`.
    pub fn seal(&self, value: &str, purpose: &str) -> Result<Sealed> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut sealed = value.as_bytes().to_vec();
        (self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut sealed))
            .map_err(|cause| Error::internal("encrypting a secret", cause))?;
        Ok(Sealed::Aes256Gcm(STANDARD.encode([&nonce[..], &sealed].concat())))
    }

    pub fn unseal(&self, Sealed::Aes256Gcm(encoded): &Sealed, purpose: &str) -> Option<String> {
        let mut bytes = STANDARD.decode(encoded).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let value = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), sealed).ok()?;
        String::from_utf8(value.to_vec()).ok()
    }
}

/// Whole or not at all, and for the owner's eyes only.
fn create_key(dir: &Path, path: &Path) -> io::Result<Vec<u8>> {
    let key: [u8; KEY_BYTES] = rand::random();
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(&key)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    fs::File::open(dir)?.sync_all()?;
    Ok(key.to_vec())
}
