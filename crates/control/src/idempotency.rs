//! `Idempotency-Key`: a repeated request gets the first one's result.
//!
//! Requests with one key take turns. The first that succeeds stores the ids of what it made; one
//! that fails stores nothing, so its retry is a fresh attempt.
//!
//! A grant of credit is a single transaction, so it needs no turn: see [`GrantKey`].

use std::time::{Duration, Instant};

use sandlot_api::{AccountId, SandboxId};
use serde::Serialize;
use tokio::sync::OwnedMutexGuard;

use crate::clock::{self, DAY, Millis};
use crate::store::{self, Executor, Transaction};
use crate::{Caller, Control, Error, Result, ids};

const MAX_KEY_BYTES: usize = 255;
const REMEMBERED_FOR: Millis = DAY;
/// For a request with the same key that another node is carrying out.
const MAX_WAIT: Duration = Duration::from_mins(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const CONTESTED: &str = "a request with this Idempotency-Key is in progress: repeat this one";
const REUSED: &str = "this Idempotency-Key was already used with another request";

/// What a create made, now or for an earlier request with the same key.
pub struct Created<T> {
    pub value: T,
    pub replayed: bool,
}

pub(crate) enum Claim {
    /// The ids that the first request made.
    Replay(Vec<String>),
    New(Ticket),
}

/// The turn of one request. Others with its key wait until it is dropped. It is empty if the
/// request has no key.
#[derive(Default)]
pub(crate) struct Ticket(Option<Turn>);

struct Turn {
    digest: String,
    request_digest: String,
    _held: OwnedMutexGuard<()>,
}

impl Control {
    /// `request` is the operation's name with all its input, and must serialise the same way each time.
    pub(crate) async fn claim(&self, caller: &Caller, key: Option<&str>, request: &impl Serialize) -> Result<Claim> {
        let Some(key) = key else { return Ok(Claim::New(Ticket::default())) };
        let (digest, request_digest) = digests(caller, key, request)?;
        let held = self.claims.take(&digest).await;
        match self.earlier_result(&digest).await? {
            None => Ok(Claim::New(Ticket(Some(Turn { digest, request_digest, _held: held })))),
            Some((earlier, ids)) if earlier == request_digest => {
                Ok(Claim::Replay(ids.split(' ').map(str::to_owned).collect()))
            }
            Some(_) => Err(Error::conflict(REUSED)),
        }
    }

    /// The digest of the request that used the key, and the ids of what it made.
    async fn earlier_result(&self, digest: &str) -> Result<Option<(String, String)>> {
        let began = Instant::now();
        while began.elapsed() < MAX_WAIT {
            let earlier = store::query_as(
                "SELECT request_digest, result_ids, status FROM idempotency_keys
                 JOIN sandboxes ON sandboxes.id = sandbox_id WHERE digest = $1",
            );
            match earlier.bind(digest).fetch_optional(self.store.reader()).await? as Option<(_, _, String)> {
                Some((.., status)) if self.cluster.is_some() && status == "provisioning" => {
                    tokio::time::sleep(LOOK_EVERY).await
                }
                earlier => return Ok(earlier.map(|(request, ids, _)| (request, ids))),
            }
        }
        Err(Error::unavailable(CONTESTED))
    }

    pub(crate) async fn forget_old_claims(&self) -> Result<()> {
        for delete in [
            "DELETE FROM idempotency_keys WHERE created_at < $1",
            "DELETE FROM grant_idempotency_keys WHERE created_at < $1",
        ] {
            store::query(delete).bind(clock::now() - REMEMBERED_FOR).execute(self.store.writer()).await?;
        }
        Ok(())
    }
}

/// Whether another node took the key first, so that claiming it again gives that one's result.
pub(crate) fn is_contested(error: &Error) -> bool {
    error.message() == CONTESTED
}

impl Ticket {
    /// Turns are taken within a node, so another may have used the key since it was claimed.
    pub(crate) async fn check_unused(&self, transaction: &mut Transaction) -> Result<()> {
        let Some(turn) = &self.0 else { return Ok(()) };
        let used = store::query("SELECT 1 FROM idempotency_keys WHERE digest = $1").bind(&turn.digest);
        used.fetch_optional(transaction).await?.map_or(Ok(()), |_| Err(Error::unavailable(CONTESTED)))
    }

    /// Stores the result, best in the transaction that stores what was made. It lasts no longer than `sandbox`'s record.
    pub(crate) async fn record(&self, executor: impl Executor<'_>, sandbox: &SandboxId, ids: &[&str]) -> Result<()> {
        let Some(turn) = &self.0 else { return Ok(()) };
        store::query(
            "INSERT INTO idempotency_keys (digest, request_digest, sandbox_id, result_ids, created_at)
             VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(&turn.digest)
        .bind(&turn.request_digest)
        .bind(sandbox.as_str())
        .bind(ids.join(" "))
        .bind(clock::now())
        .execute(executor)
        .await?;
        Ok(())
    }

    /// Frees the key again, if what was recorded came to nothing.
    pub(crate) async fn forget(&self, executor: impl Executor<'_>) -> Result<()> {
        let Some(turn) = &self.0 else { return Ok(()) };
        store::query("DELETE FROM idempotency_keys WHERE digest = $1").bind(&turn.digest).execute(executor).await?;
        Ok(())
    }
}

/// Frees the key of a create or fork whose sandbox never ran.
pub(crate) async fn release(transaction: &mut Transaction, sandbox: &SandboxId) -> Result<()> {
    store::query("DELETE FROM idempotency_keys WHERE sandbox_id = $1")
        .bind(sandbox.as_str())
        .execute(transaction)
        .await?;
    Ok(())
}

/// The key of a call that grants credit, if it has one. It is checked and stored in the grant's own
/// transaction, which is exact across a cluster too, since writers take turns.
pub(crate) struct GrantKey(Option<(String, String)>);

impl GrantKey {
    pub(crate) fn new(caller: &Caller, key: Option<&str>, request: &impl Serialize) -> Result<Self> {
        key.map(|key| digests(caller, key, request)).transpose().map(Self)
    }

    /// The account that an earlier request with this key has paid.
    pub(crate) async fn already_paid(&self, transaction: &mut Transaction) -> Result<Option<AccountId>> {
        let Some((digest, request_digest)) = &self.0 else { return Ok(None) };
        let earlier =
            store::query_as("SELECT request_digest, account_id FROM grant_idempotency_keys WHERE digest = $1");
        let earlier: Option<(String, String)> = earlier.bind(digest).fetch_optional(transaction).await?;
        match earlier {
            Some((request, _)) if request != *request_digest => Err(Error::conflict(REUSED)),
            earlier => Ok(earlier.map(|(_, account)| account.into())),
        }
    }

    pub(crate) async fn record(&self, transaction: &mut Transaction, account: &AccountId) -> Result<()> {
        let Some((digest, request_digest)) = &self.0 else { return Ok(()) };
        store::query(
            "INSERT INTO grant_idempotency_keys (digest, request_digest, account_id, created_at) VALUES ($1, $2, $3, $4)",
        )
        .bind(digest)
        .bind(request_digest)
        .bind(account.as_str())
        .bind(clock::now())
        .execute(transaction)
        .await?;
        Ok(())
    }
}

/// Of the key within the caller's scope, and of the request.
fn digests(caller: &Caller, key: &str, request: &impl Serialize) -> Result<(String, String)> {
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Err(Error::invalid(format!("Idempotency-Key must be 1 to {MAX_KEY_BYTES} bytes")));
    }
    Ok((json_digest(&(caller.scope(), key))?, json_digest(request)?))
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
