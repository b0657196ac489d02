//! The calls that a node of a cluster has let in to a sandbox, which should not move from under them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Default)]
struct State {
    inside: usize,
    is_shut: bool,
}

#[derive(Clone, Default)]
pub(super) struct Doorway(Arc<Mutex<State>>);

/// One call, until dropped.
pub(super) struct Inside(Doorway);

/// Keeps new calls out, until dropped.
pub(super) struct Shut(Doorway);

impl Doorway {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn enter(&self) -> Option<Inside> {
        let mut state = self.state();
        (!state.is_shut).then(|| {
            state.inside += 1;
            Inside(self.clone())
        })
    }

    /// `None` if it is shut already.
    pub(super) fn shut(&self) -> Option<Shut> {
        (!std::mem::replace(&mut self.state().is_shut, true)).then(|| Shut(self.clone()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state().inside == 0
    }

    pub(super) async fn wait_until_empty(&self, patience: Duration) {
        let _ = tokio::time::timeout(patience, async {
            while !self.is_empty() {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        })
        .await;
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        self.0.state().inside -= 1;
    }
}

impl Drop for Shut {
    fn drop(&mut self) {
        self.0.state().is_shut = false;
    }
}
