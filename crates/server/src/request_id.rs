//! The id that ties a reply to the server's log.

use std::sync::Arc;

tokio::task_local! {
    static CURRENT: Arc<str>;
}

pub(crate) fn generate() -> Arc<str> {
    format!("req_{}", hex::encode(rand::random::<[u8; 10]>())).into()
}

pub(crate) async fn scope<T>(id: Arc<str>, work: impl Future<Output = T>) -> T {
    CURRENT.scope(id, work).await
}

/// The id of the request being handled. A streamed body runs after its handler, so ask beforehand.
pub(crate) fn current() -> Arc<str> {
    CURRENT.try_with(Arc::clone).unwrap_or_else(|_| generate())
}
