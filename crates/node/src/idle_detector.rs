//! Tells background work when no caller is waiting, so that it does not compete with one for the CPU.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

/// How long after the last caller the host counts as free, so that a sandbox's first command has the CPU.
const GRACE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct IdleDetector {
    /// Each caller holds a receiver.
    present: watch::Sender<()>,
    arrivals: AtomicU64,
}

impl IdleDetector {
    /// Counts a caller as present until the returned value is dropped.
    pub fn busy(&self) -> watch::Receiver<()> {
        let presence = self.present.subscribe();
        self.arrivals.fetch_add(1, Ordering::SeqCst);
        presence
    }

    /// Waits until no caller has been present for [`GRACE`].
    pub async fn until_idle(&self) {
        loop {
            let arrivals = self.arrivals.load(Ordering::SeqCst);
            self.present.closed().await;
            sleep(GRACE).await;
            if self.arrivals.load(Ordering::SeqCst) == arrivals {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test]
    async fn the_host_is_not_idle_while_a_caller_is_present() {
        let detector = IdleDetector::default();
        let (present, mut idle) = (detector.busy(), pin!(detector.until_idle()));
        assert!(timeout(GRACE * 3, &mut idle).await.is_err());

        let gone = Instant::now();
        drop(present);
        idle.await;
        assert!(gone.elapsed() >= GRACE);
    }

    #[tokio::test]
    async fn a_caller_who_comes_and_goes_starts_the_grace_again() {
        let detector = IdleDetector::default();
        let mut idle = pin!(detector.until_idle());
        assert!((&mut idle).now_or_never().is_none());
        sleep(GRACE).await;

        let gone = Instant::now();
        drop(detector.busy());
        idle.await;
        assert!(gone.elapsed() >= GRACE);
    }
}
