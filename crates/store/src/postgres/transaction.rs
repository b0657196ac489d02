//! Transactions in PostgreSQL, and finding out whether one committed when the answer was lost.
//!
//! Each transaction has a *write slot* to itself, and a server's leaves a random number in the slot's row of `write_slots`.
//! No two wait for the same row, and the number is there afterwards only if the transaction committed.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use sqlx::{Executor, PgConnection};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use super::pool::{Connection, MAX_CONNECTION_WAIT, MAX_CONNECTIONS, Pool, RETRY_AFTER};
use super::{Postgres, within};
use crate::MAX_WAIT;
use crate::query::{Outcome, Statement};

/// The other connections are for single statements. Without them, transactions that wait for a lock could take every
/// connection from the holder, which needs a second one to read.
const SLOTS: usize = MAX_CONNECTIONS - 4;

/// A shared lock on the node's row keeps the node from being replaced or given up in the middle of a transaction.
const TAKE_SLOT: &str = "INSERT INTO write_slots SELECT $1, $2, $3, $4
    WHERE COALESCE((SELECT folder_id = $5 FROM nodes WHERE name = $1 FOR KEY SHARE), TRUE)
    ON CONFLICT (writer, slot) DO UPDATE SET last_write = $3, commits = write_slots.commits + $4";

pub(super) struct WriteSlots {
    free: Mutex<Vec<i64>>,
    permits: Arc<Semaphore>,
}

impl Default for WriteSlots {
    fn default() -> Self {
        Self { free: Mutex::new((0..SLOTS as i64).collect()), permits: Arc::new(Semaphore::new(SLOTS)) }
    }
}

struct WriteSlot {
    number: i64,
    slots: Arc<WriteSlots>,
    _permit: OwnedSemaphorePermit,
}

impl WriteSlot {
    async fn take(slots: &Arc<WriteSlots>) -> sqlx::Result<Self> {
        let permit = slots.permits.clone().acquire_owned().await.map_err(|_| sqlx::Error::PoolClosed)?;
        let number = slots.free.lock().pop().ok_or(sqlx::Error::PoolClosed)?;
        Ok(Self { number, slots: slots.clone(), _permit: permit })
    }
}

impl Drop for WriteSlot {
    fn drop(&mut self) {
        self.slots.free.lock().push(self.number);
    }
}

/// What a transaction has left in its slot's row.
struct Receipt {
    pool: Arc<Pool>,
    writer: String,
    last_write: i64,
}

pub(crate) struct Transaction {
    /// `None` once it has ended.
    open: Option<(Connection, WriteSlot)>,
    receipt: Option<Receipt>,
    /// The locks that it holds: the statement that took each, and its name.
    pub locks: HashSet<(&'static str, String)>,
}

impl Postgres {
    /// `is_counted` says whether it adds to the data directory's generation.
    pub(crate) async fn begin(&self, is_counted: bool) -> sqlx::Result<Transaction> {
        let mut transaction = self.begin_with("BEGIN").await?;
        let (Some(writer), Some((connection, slot))) = (self.role.writer_name(), &mut transaction.open) else {
            return Ok(transaction);
        };
        let last_write: i64 = rand::random();
        let take = sqlx::query(TAKE_SLOT).bind(writer).bind(slot.number).bind(last_write);
        let take = take.bind(i64::from(is_counted)).bind(self.node_identity.get());
        if within(MAX_WAIT, take.execute(connection.inner())).await?.rows_affected() == 0 {
            return Err(io::Error::other("another data directory has taken this node's name").into());
        }
        transaction.receipt = Some(Receipt { pool: self.pool.clone(), writer: writer.to_owned(), last_write });
        Ok(transaction)
    }

    pub(crate) async fn begin_reading(&self) -> sqlx::Result<Transaction> {
        self.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    async fn begin_with(&self, sql: &'static str) -> sqlx::Result<Transaction> {
        let asked_at = Instant::now();
        within(MAX_WAIT, async {
            let slot = WriteSlot::take(&self.slots).await?;
            let mut connection = self.pool.acquire(asked_at).await?;
            connection.inner().execute(sqlx::raw_sql(sql)).await?;
            Ok(Transaction { open: Some((connection, slot)), receipt: None, locks: HashSet::new() })
        })
        .await
    }
}

impl Transaction {
    pub(crate) async fn run(&mut self, statement: Statement) -> sqlx::Result<Outcome> {
        let (connection, _) = self.open.as_mut().ok_or(sqlx::Error::PoolClosed)?;
        super::run(connection.inner(), statement).await
    }

    /// A commit whose answer is lost may have gone through. The copies in memory follow this
    /// result, and a wrong one could refund a sandbox twice, so it waits until the database can tell.
    pub(crate) async fn commit(mut self) -> sqlx::Result<()> {
        let (mut connection, slot) = self.open.take().ok_or(sqlx::Error::PoolClosed)?;
        let Err(error) = within(MAX_WAIT, connection.inner().execute(sqlx::raw_sql("COMMIT"))).await else {
            connection.release();
            return Ok(());
        };
        drop(connection);
        let Some(receipt) = self.receipt.take() else { return Err(error) };
        tracing::warn!(%error, "a commit failed; asking the database whether it went through");
        loop {
            match within(MAX_WAIT, receipt.is_in(&slot)).await {
                Ok(true) => return Ok(()),
                Ok(false) | Err(sqlx::Error::PoolClosed) => return Err(error),
                Err(_) => sleep(RETRY_AFTER).await,
            }
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let (Some((mut connection, slot)), Ok(runtime)) = (self.open.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        // If this fails, closing the connection rolls it back too.
        runtime.spawn(async move {
            if within(MAX_CONNECTION_WAIT, connection.inner().execute(sqlx::raw_sql("ROLLBACK"))).await.is_ok() {
                connection.release();
            }
            drop(slot);
        });
    }
}

impl Receipt {
    async fn is_in(&self, slot: &WriteSlot) -> sqlx::Result<bool> {
        let mut connection = self.pool.acquire(Instant::now()).await?;
        // The lock waits for the transaction, if that is still going.
        let last = sqlx::query_scalar("SELECT last_write FROM write_slots WHERE writer = $1 AND slot = $2 FOR UPDATE");
        let last = last.bind(&self.writer).bind(slot.number).fetch_optional(connection.inner()).await?;
        connection.release();
        Ok(last == Some(self.last_write))
    }
}

/// Makes the writer's rows. Locking them waits for any commit that a killed server left on its way.
pub(super) async fn wait_for_earlier_commits(connection: &mut PgConnection, writer: &str) -> sqlx::Result<()> {
    let take_all = "INSERT INTO write_slots SELECT $1, slot, 0, 0 FROM generate_series(0, $2 - 1) AS slot
                    ON CONFLICT (writer, slot) DO UPDATE SET last_write = write_slots.last_write";
    within(MAX_WAIT, sqlx::query(take_all).bind(writer).bind(SLOTS as i64).execute(connection)).await.map(drop)
}
