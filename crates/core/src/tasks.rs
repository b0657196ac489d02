//! The server's background work, which a shutdown waits for or stops.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::{Error, Result};

const CLEAN_UP_EVERY: Duration = Duration::from_mins(1);

#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    shutdown: CancellationToken,
}

impl Tasks {
    /// A shutdown waits for the task.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.tracker.spawn(task.in_current_span())
    }

    /// Runs `operation` in a task of its own, so that a caller who hangs up does not stop it halfway.
    pub fn detach<T, F>(&self, operation: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = self.spawn(operation);
        async { task.await.map_err(|cause| Error::internal("running an operation", cause))? }
    }

    /// Runs `step` again and again until shutdown, which drops it wherever it is.
    pub fn repeat<S, F>(&self, service: &Arc<S>, step: impl Fn(Arc<S>) -> F + Send + 'static)
    where
        S: Send + Sync + 'static,
        F: Future<Output = ()> + Send,
    {
        let service = service.clone();
        self.spawn(self.shutdown.clone().run_until_cancelled_owned(async move {
            loop {
                step(service.clone()).await;
            }
        }));
    }

    /// Runs `step` now and then each minute. Each has a task of its own, so one that fails or hangs stops no other.
    /// `what` completes "the server could not".
    pub fn every_minute<S, F>(&self, what: &'static str, service: &Arc<S>, step: impl Fn(Arc<S>) -> F + Send + 'static)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send,
    {
        self.repeat(service, move |service| {
            let step = step(service);
            async move {
                if let Err(error) = step.await {
                    tracing::warn!(%error, "the server could not {what}; will try again");
                }
                tokio::time::sleep(CLEAN_UP_EVERY).await;
            }
        });
    }

    /// Drops `work` when shutdown begins.
    pub async fn until_shutdown<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.shutdown.run_until_cancelled(work).await.ok_or_else(shutting_down)
    }

    /// Returns false if shutdown came first.
    pub async fn sleep(&self, time: Duration) -> bool {
        self.until_shutdown(tokio::time::sleep(time)).await.is_ok()
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.is_cancelled()
    }

    /// Call it before starting a guest: one that started during a shutdown would escape `--on-shutdown`.
    pub fn check_not_shutting_down(&self) -> Result<()> {
        if self.is_shutting_down() { Err(shutting_down()) } else { Ok(()) }
    }

    pub fn begin_shutdown(&self) {
        self.shutdown.cancel();
        self.tracker.close();
    }

    /// After [`Self::begin_shutdown`], waits at most `patience` for every task.
    pub async fn finish(&self, patience: Duration) {
        if tokio::time::timeout(patience, self.tracker.wait()).await.is_err() {
            tracing::warn!("stopping with {} operations unfinished", self.tracker.len());
        }
    }
}

fn shutting_down() -> Error {
    Error::unavailable("the server is shutting down")
}
