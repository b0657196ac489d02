//! Lets work that nobody waits for stand back for callers.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

/// How long after the last caller the host counts as free, so that a sandbox's first command has the CPU.
const GRACE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Precedence {
    /// Each caller holds a receiver.
    present: watch::Sender<()>,
    arrivals: AtomicU64,
}

impl Precedence {
    /// A caller is present until this is dropped.
    pub fn caller(&self) -> watch::Receiver<()> {
        let presence = self.present.subscribe();
        self.arrivals.fetch_add(1, Ordering::SeqCst);
        presence
    }

    /// Waits until no caller has been present for [`GRACE`].
    pub async fn lull(&self) {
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
    async fn there_is_no_lull_while_a_caller_is_present() {
        let precedence = Precedence::default();
        let (present, mut lull) = (precedence.caller(), pin!(precedence.lull()));
        assert!(timeout(GRACE * 3, &mut lull).await.is_err());

        let gone = Instant::now();
        drop(present);
        lull.await;
        assert!(gone.elapsed() >= GRACE);
    }

    #[tokio::test]
    async fn a_caller_who_comes_and_goes_starts_the_grace_again() {
        let precedence = Precedence::default();
        let mut lull = pin!(precedence.lull());
        assert!((&mut lull).now_or_never().is_none());
        sleep(GRACE).await;

        let gone = Instant::now();
        drop(precedence.caller());
        lull.await;
        assert!(gone.elapsed() >= GRACE);
    }
}
