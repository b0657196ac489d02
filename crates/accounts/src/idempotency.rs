//! `Idempotency-Key`: a repeated request gets the first one's result. Here are the keys themselves, and the table for
//! those of calls that grant credit.

use sandlot_api::AccountId;
use sandlot_core::clock::{self, DAY, Millis};
use sandlot_core::{Error, Result, ids};
use sandlot_store::{self as store, Store, Transaction};
use serde::Serialize;

use crate::Caller;

const MAX_KEY_BYTES: usize = 255;

/// What a create made, now or for an earlier request with the same key.
pub struct Created<T> {
    pub value: T,
    pub replayed: bool,
}

pub struct IdempotencyKey {
    /// Of the key and of the caller's reach, so that only API keys with the same reach share it.
    pub digest: String,
    pub request_digest: String,
}

impl IdempotencyKey {
    pub const REMEMBERED_FOR: Millis = DAY;

    /// `request` is the operation's name with all its input, and must serialise the same way each time.
    pub fn new(caller: &Caller, key: Option<&str>, request: &impl Serialize) -> Result<Option<Self>> {
        let Some(key) = key else { return Ok(None) };
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            return Err(Error::invalid(format!("Idempotency-Key must be 1 to {MAX_KEY_BYTES} bytes")));
        }
        Ok(Some(Self { digest: json_digest(&(caller.scope(), key))?, request_digest: json_digest(request)? }))
    }

    /// Takes the digest of the request that first used the key.
    pub fn check_same_request(&self, first: &str) -> Result<()> {
        if first == self.request_digest {
            return Ok(());
        }
        Err(Error::conflict("this Idempotency-Key was already used with another request"))
    }
}

/// Null fields are left out, so a request type can gain one without changing the digests on record.
fn json_digest(value: &impl Serialize) -> Result<String> {
    fn drop_nulls(value: &mut serde_json::Value) {
        match value {
            serde_json::Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            serde_json::Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            _ => {}
        }
    }
    let mut value = serde_json::to_value(value).map_err(|cause| Error::internal("reading the request", cause))?;
    drop_nulls(&mut value);
    value.sort_all_objects();
    Ok(ids::digest(value.to_string()))
}

/// The account that an earlier request with this key has paid. Others with the key wait until the transaction ends.
pub(crate) async fn find_grant(
    transaction: &mut Transaction,
    key: Option<&IdempotencyKey>,
) -> Result<Option<AccountId>> {
    let Some(key) = key else { return Ok(None) };
    transaction.lock("idempotency key", &key.digest).await?;
    let earlier = store::query_as("SELECT request_digest, account_id FROM grant_idempotency_keys WHERE digest = $1");
    let earlier: Option<(String, String)> = earlier.bind(&key.digest).fetch_optional(transaction).await?;
    earlier.map(|(request, account)| key.check_same_request(&request).map(|()| account.into())).transpose()
}

pub(crate) async fn record_grant(
    transaction: &mut Transaction,
    key: Option<&IdempotencyKey>,
    account: &AccountId,
) -> Result<()> {
    let Some(key) = key else { return Ok(()) };
    let insert = store::query(
        "INSERT INTO grant_idempotency_keys (digest, request_digest, account_id, created_at) VALUES ($1, $2, $3, $4)",
    );
    let insert = insert.bind(&key.digest).bind(&key.request_digest).bind(account.as_str()).bind(clock::now());
    insert.execute(transaction).await.map(drop)
}

pub(crate) async fn delete_old_grants(store: &Store) -> Result<()> {
    let delete = store::query("DELETE FROM grant_idempotency_keys WHERE created_at < $1");
    delete.bind(clock::now() - IdempotencyKey::REMEMBERED_FOR).execute(store.writer()).await.map(drop)
}
