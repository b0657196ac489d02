//! Watches: each keeps the changes in a directory until they are read.
//!
//! A watch has a task that takes in the kernel's events as they come, so that new directories are watched at once. It
//! ends when it is stopped or nobody reads it, as after a crash of the server or in a fork's child.

mod tree;

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use parking_lot::Mutex;
use sandlot_protocol::executions::MAX_WAIT_MS;
use sandlot_protocol::watches::{Change, ReadWatch, StartWatch, StopWatch};
use sandlot_protocol::{Failure, FailureKind, Ticket};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use self::tree::WatchedTree;
use super::absolute;
use crate::error::{About, Result, off_thread};
use crate::users::User;
use crate::wire::Serve;

const MAX_WATCHES: usize = 64;
const UNREAD_LIFETIME: Duration = Duration::from_secs(3600);
/// Lets a burst of changes be taken in together.
const BATCH_PAUSE: Duration = Duration::from_millis(5);

type Watches = Arc<Mutex<HashMap<Ticket, Arc<Watch>>>>;

struct Watch {
    /// Locked only on threads that may block.
    tree: Mutex<WatchedTree>,
    changed: Notify,
    was_read: Notify,
    stopped: CancellationToken,
}

pub fn routes() -> Router {
    Router::<Watches>::new()
        .call(start)
        .call(read)
        .call(|watches, StopWatch { id }| async move {
            watches.lock().remove(&id).inspect(|watch| watch.stopped.cancel());
            Ok(())
        })
        .with_state(Watches::default())
}

async fn start(watches: Watches, StartWatch { id, actor, path, recursive }: StartWatch) -> Result<()> {
    if watches.lock().contains_key(&id) {
        return Ok(());
    }
    let tree = off_thread(move || WatchedTree::open(User::of(&actor)?, absolute(&actor, &path)?, recursive)).await?;
    let events = tree.as_fd().try_clone_to_owned().and_then(Receiver::from_owned_fd_unchecked).about("watching")?;
    let mut all = watches.lock();
    if all.len() >= MAX_WATCHES {
        let message = format!("the sandbox has {MAX_WATCHES} watches, which is its limit");
        return Err(Failure::new(FailureKind::Busy, message));
    }
    let (changed, was_read, stopped) = Default::default();
    let watch = Arc::new(Watch { tree: Mutex::new(tree), changed, was_read, stopped });
    all.insert(id, watch.clone());
    let watches = watches.clone();
    tokio::spawn(async move {
        tokio::select! {
            () = take_in_events(&watch, &events) => {}
            () = async { while timeout(UNREAD_LIFETIME, watch.was_read.notified()).await.is_ok() {} } => {}
            () = watch.stopped.cancelled() => {}
        }
        watches.lock().remove(&id);
    });
    Ok(())
}

async fn take_in_events(watch: &Arc<Watch>, events: &Receiver) {
    while events.readable().await.is_ok() {
        // Only a read of tokio's own that finds nothing renews its interest in the descriptor.
        let (reader, shared) = (|buffer: &mut [u8]| events.try_read(buffer), watch.clone());
        if let Some(mut tree) = watch.tree.try_lock() {
            tree.receive(reader);
        }
        let _ = off_thread(move || shared.tree.lock().catch_up()).await;
        watch.changed.notify_waiters();
        sleep(BATCH_PAUSE).await;
    }
}

async fn read(watches: Watches, ReadWatch { id, ticket, wait_ms }: ReadWatch) -> Result<Vec<Change>> {
    let gone = || Failure::new(FailureKind::NotFound, "the sandbox does not have this watch, or no longer");
    let watch = watches.lock().get(&id).cloned().ok_or_else(gone)?;
    watch.was_read.notify_one();
    let deadline = Instant::now() + Duration::from_millis(wait_ms.min(MAX_WAIT_MS));
    loop {
        let (changed, shared) = (watch.changed.notified(), watch.clone());
        let changes = off_thread(move || shared.tree.lock().take(ticket)).await?;
        if !changes.is_empty() || timeout_at(deadline, changed).await.is_err() {
            return Ok(changes);
        }
    }
}
