//! `Idempotency-Key` for creates, forks and commands: a repeated request gets the first one's result.
//!
//! Within a node, requests with one key run one after another. The first that succeeds stores the ids of what it made.
//! One that fails stores nothing, so its retry is a fresh attempt.

use std::time::{Duration, Instant};

use sandlot_accounts::{Caller, IdempotencyKey};
use sandlot_api::SandboxId;
use sandlot_core::{Error, KeyGuard, Result, clock};
use sandlot_store::{self as store, Executor, Store, Transaction};
use serde::Serialize;

use crate::Sandboxes;

/// For a request with the same key that another node is carrying out.
const MAX_WAIT: Duration = Duration::from_mins(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const CONTESTED: &str = "a request with this Idempotency-Key is in progress: repeat this one";

pub enum Attempt {
    /// The ids that the first request made.
    Replay(Vec<String>),
    New(IdempotencyGuard),
}

/// Makes other requests with this key wait until it is dropped. It is empty if the request has no key.
#[derive(Default)]
pub struct IdempotencyGuard(Option<(IdempotencyKey, KeyGuard)>);

impl Sandboxes {
    /// `request` is the operation's name with all its input, and must serialise the same way each time.
    pub async fn attempt(&self, caller: &Caller, key: Option<&str>, request: &impl Serialize) -> Result<Attempt> {
        match IdempotencyKey::new(caller, key, request)? {
            Some(key) => self.attempt_with(key).await,
            None => Ok(Attempt::New(IdempotencyGuard::default())),
        }
    }

    async fn attempt_with(&self, key: IdempotencyKey) -> Result<Attempt> {
        let (lock, began) = (self.idempotency_locks.lock(&key.digest).await, Instant::now());
        while began.elapsed() < MAX_WAIT {
            let earlier = store::query_as::<(String, String, String)>(
                "SELECT request_digest, result_ids, status FROM idempotency_keys
                 JOIN sandboxes ON sandboxes.id = sandbox_id WHERE digest = $1",
            );
            match earlier.bind(&key.digest).fetch_optional(self.store.reader()).await? {
                None => return Ok(Attempt::New(IdempotencyGuard(Some((key, lock))))),
                // Another node is starting it, and may yet fail.
                Some((.., status)) if status == "provisioning" => tokio::time::sleep(LOOK_EVERY).await,
                Some((request, ids, _)) => {
                    key.check_same_request(&request)?;
                    return Ok(Attempt::Replay(ids.split(' ').map(str::to_owned).collect()));
                }
            }
        }
        Err(Error::unavailable(CONTESTED))
    }
}

/// Whether another node used the key first, so that another attempt gives that one's result.
pub fn is_contested(error: &Error) -> bool {
    error.message() == CONTESTED
}

impl IdempotencyGuard {
    pub fn has_key(&self) -> bool {
        self.0.is_some()
    }

    /// Stores the result, best in the transaction that stores what was made. It lasts no longer than `sandbox`'s record.
    pub async fn record(&self, executor: impl Executor<'_>, sandbox: &SandboxId, ids: &[&str]) -> Result<()> {
        let Some((key, _)) = &self.0 else { return Ok(()) };
        let insert = store::query(
            "INSERT INTO idempotency_keys (digest, request_digest, sandbox_id, result_ids, created_at)
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT (digest) DO NOTHING",
        );
        let insert = insert.bind(&key.digest).bind(&key.request_digest).bind(sandbox.as_str()).bind(ids.join(" "));
        match insert.bind(clock::now()).execute(executor).await?.rows_affected() {
            0 => Err(Error::unavailable(CONTESTED)),
            _ => Ok(()),
        }
    }

    /// Frees the key again, if what was recorded came to nothing.
    pub async fn forget(&self, store: &Store) -> Result<()> {
        let Some((key, _)) = &self.0 else { return Ok(()) };
        store::query("DELETE FROM idempotency_keys WHERE digest = $1")
            .bind(&key.digest)
            .execute(store.writer())
            .await
            .map(drop)
    }
}

/// Frees the key of a create or fork whose sandbox never ran.
pub(crate) async fn release(transaction: &mut Transaction, sandbox: &SandboxId) -> Result<()> {
    let delete = store::query("DELETE FROM idempotency_keys WHERE sandbox_id = $1");
    delete.bind(sandbox.as_str()).execute(transaction).await.map(drop)
}

pub(crate) async fn delete_old(store: &Store) -> Result<()> {
    let delete = store::query("DELETE FROM idempotency_keys WHERE created_at < $1");
    delete.bind(clock::now() - IdempotencyKey::REMEMBERED_FOR).execute(store.writer()).await.map(drop)
}
