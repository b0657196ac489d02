//! What the operator chooses for a cluster.

use std::ops::RangeInclusive;
use std::time::Duration;

use ring::hmac;
use sandlot_core::{Error, Result};
use sandlot_store::{self as store, Store};

const MIN_KEY_BYTES: usize = 32;
const LEASES: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_hours(1);
/// As for the names of Kubernetes' nodes.
const MAX_NAME_BYTES: usize = 253;

/// The secret that every replica and node has, and from which all their keys are derived.
#[derive(Clone)]
pub struct ClusterKey(hmac::Key);

impl ClusterKey {
    pub fn new(secret: &str) -> Result<Self> {
        let secret = secret.trim();
        if secret.len() < MIN_KEY_BYTES {
            return Err(Error::invalid(format!(
                "SANDLOT_CLUSTER_KEY must be at least {MIN_KEY_BYTES} random characters, as from `openssl rand -hex 32`"
            )));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())))
    }

    /// Stored data depends on each `purpose`, so none may change.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        let tag = hmac::sign(&self.0, purpose.as_bytes());
        std::array::from_fn(|index| tag.as_ref()[index])
    }

    /// What all the cluster's secrets are sealed with.
    pub fn vault(&self) -> Result<store::Vault> {
        store::Vault::with_key(&self.derive("secrets"))
    }

    /// The first to come sets the cluster's key.
    pub async fn check(&self, store: &Store) -> Result<()> {
        let own = hex::encode(self.derive("key check"));
        let set = store::query_scalar("UPDATE cluster SET key_check = COALESCE(key_check, $1) RETURNING key_check");
        let known: String = set.bind(&own).fetch_one(store.writer()).await?;
        if known == own {
            return Ok(());
        }
        Err(Error::conflict("SANDLOT_CLUSTER_KEY is not the key that this cluster's database was first used with"))
    }
}

#[derive(Clone)]
pub struct NodeSettings {
    pub name: String,
    pub key: ClusterKey,
    /// `s3://BUCKET[/PREFIX]`.
    pub object_store: String,
    /// How long it may go unheard before its running sandboxes are given up.
    pub lease: Duration,
    /// Guests are kept from this port on every address.
    pub link_port: u16,
}

impl NodeSettings {
    pub fn check(&self) -> Result<()> {
        let is_plain = self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&self.name.len()) {
            return Err(Error::invalid(format!(
                "--node-name must be 1 to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores"
            )));
        } else if !LEASES.contains(&self.lease) {
            return Err(Error::invalid("--node-lease must be from 3s to 1h"));
        } else if self.link_port == 0 {
            return Err(Error::invalid("--listen needs a fixed port on a node, for replicas to find it"));
        }
        super::bucket::parse_location(&self.object_store).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected key is from Python's `hmac`.
    #[test]
    fn keys_are_derived_as_stored_data_expects() {
        let key = ClusterKey::new(&format!("{}\n", "k".repeat(32))).unwrap();
        assert_eq!(
            hex::encode(key.derive("secrets")),
            "be4d27b8bb0647b7c091e2109ba24a4b6731b5db73abed8213cc26153c180e48"
        );
    }
}
