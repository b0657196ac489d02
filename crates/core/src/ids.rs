//! New ids, and the digests under which secrets are stored.

use sha2::{Digest, Sha256};

use crate::clock;

pub fn random<T: From<String>>(prefix: &str) -> T {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 10]>())).into()
}

/// An id that sorts after those made before it. As a cursor it works even once its row is deleted.
pub fn ordered<T: From<String>>(prefix: &str) -> T {
    format!("{prefix}{:014x}{}", clock::ordinal(), hex::encode(rand::random::<[u8; 5]>())).into()
}

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
