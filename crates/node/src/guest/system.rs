//! What the node itself asks of a guest.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use sandlot_protocol::system::{Flush, GetHome, GetStatus, Renewal};

use super::{Actor, Guest, Renew, Result, Setup, Status};

/// Longer than any backend's boot deadline, which is the one that applies.
const BOOT_WAIT: Duration = Duration::from_secs(600);
const FLUSH_WAIT: Duration = Duration::from_secs(240);

impl Guest {
    /// Waits for a booting agent to listen, then prepares the guest. The agent adopts the lease's token.
    pub async fn setup(&self, setup: Setup) -> Result<()> {
        self.exchange(&setup, Bytes::new(), BOOT_WAIT).await.map(drop)
    }

    /// Gives a restored guest its token, name, clock and randomness. With the token that the guest
    /// has already, it sets only the clock, which a snapshot leaves behind in a VM.
    pub async fn renew(&self, renew: Renew) -> Result<()> {
        let renewal = || {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let unix_time_ns = u64::try_from(now.as_nanos()).unwrap_or(u64::MAX);
            Renewal { renew: renew.clone(), unix_time_ns, entropy: rand::random() }
        };
        self.exchange_fresh::<Renewal, _>(renewal, Bytes::new(), Duration::ZERO).await.map(drop)
    }

    /// The figures are the guest's own word: show them, but enforce nothing by them.
    pub async fn status(&self) -> Result<Status> {
        self.call(&GetStatus {}).await
    }

    pub async fn home(&self, actor: &Actor) -> Result<String> {
        self.call(&GetHome { actor: actor.clone() }).await
    }

    /// Writes the guest's file caches to its disk.
    pub async fn flush(&self) -> Result<()> {
        self.exchange(&Flush {}, Bytes::new(), FLUSH_WAIT).await.map(drop)
    }
}
