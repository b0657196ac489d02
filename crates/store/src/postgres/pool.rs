//! The connections to PostgreSQL.
//!
//! sqlx's own pool pings a connection each time it comes back, with no deadline. That doubles the time for which a
//! statement keeps it, and a link that has gone silent takes the connections one by one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection as _, PgConnection};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use super::within;
use crate::MAX_WAIT;
use crate::error::is_outage;

pub(super) const MAX_CONNECTIONS: usize = 16;
pub(super) const MAX_CONNECTION_WAIT: Duration = Duration::from_secs(10);
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(250);
const MAX_PING_WAIT: Duration = Duration::from_secs(2);
/// How long a member of a cluster that vanishes in a transaction keeps its locks from the others.
const MAX_IDLE_IN_CLUSTER: Duration = Duration::from_secs(10);
/// A cluster uses the database for every call, so it does not ping a connection that has only just worked.
const TRUSTED_IN_CLUSTER: Duration = Duration::from_millis(500);
/// So that a quiet server gives back what a burst opened.
const MAX_UNUSED: Duration = Duration::from_mins(1);
/// Takes the longest idle time in a transaction. A commit that is acknowledged must be on disk, whatever the default.
const SET_UP_SESSION: &str = "SELECT set_config('idle_in_transaction_session_timeout', $1, FALSE),
    set_config('default_transaction_isolation', 'read committed', FALSE),
    CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', FALSE) END";

pub(crate) struct Pool {
    options: PgConnectOptions,
    max_idle_in_transaction: Duration,
    trusted_for: Duration,
    /// Each with when it was released, the latest last.
    idle: Mutex<Vec<(PgConnection, Instant)>>,
    permits: Arc<Semaphore>,
}

/// Dropping it closes the connection, which may be in the middle of a statement.
pub(super) struct Connection {
    inner: PgConnection,
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Connection {
    pub fn inner(&mut self) -> &mut PgConnection {
        &mut self.inner
    }

    /// Gives back a connection that has finished its work and has no open transaction.
    pub fn release(self) {
        self.pool.idle.lock().push((self.inner, Instant::now()));
    }
}

impl Pool {
    pub(super) fn new(options: PgConnectOptions, is_in_cluster: bool) -> Arc<Self> {
        let (max_idle_in_transaction, trusted_for) =
            if is_in_cluster { (MAX_IDLE_IN_CLUSTER, TRUSTED_IN_CLUSTER) } else { (MAX_WAIT, Duration::ZERO) };
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Arc::new(Self { options, max_idle_in_transaction, trusted_for, idle: Mutex::default(), permits })
    }

    /// While the database is away, it tries again until [`MAX_CONNECTION_WAIT`] after `asked_at`.
    pub(super) async fn acquire(self: &Arc<Self>, asked_at: Instant) -> sqlx::Result<Connection> {
        within(MAX_CONNECTION_WAIT, async {
            let permit = self.permits.clone().acquire_owned().await.map_err(|_| sqlx::Error::PoolClosed)?;
            loop {
                match self.reuse_or_connect().await {
                    Err(error) if is_outage(&error) && asked_at.elapsed() + RETRY_AFTER < MAX_CONNECTION_WAIT => {
                        sleep(RETRY_AFTER).await;
                    }
                    found => return Ok(Connection { inner: found?, pool: self.clone(), _permit: permit }),
                }
            }
        })
        .await
    }

    async fn reuse_or_connect(&self) -> sqlx::Result<PgConnection> {
        let latest = {
            let mut idle = self.idle.lock();
            idle.retain(|(_, released)| released.elapsed() < MAX_UNUSED);
            idle.pop()
        };
        if let Some((mut connection, released)) = latest {
            if released.elapsed() < self.trusted_for || within(MAX_PING_WAIT, connection.ping()).await.is_ok() {
                return Ok(connection);
            }
            // The others are older, so they are broken too.
            self.idle.lock().clear();
        }
        let mut connection = self.options.connect().await?;
        let set_up = sqlx::query(SET_UP_SESSION).bind(self.max_idle_in_transaction.as_millis().to_string());
        set_up.execute(&mut connection).await?;
        Ok(connection)
    }

    pub(crate) async fn close(&self) {
        self.permits.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        let closing = futures_util::future::try_join_all(idle.into_iter().map(|(connection, _)| connection.close()));
        let _ = within(MAX_PING_WAIT, closing).await;
    }
}
