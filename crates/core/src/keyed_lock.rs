//! An async lock for each key, which takes memory only while it is held or waited for.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

/// Each key's lock, and how many hold it or wait for it.
type Locks = HashMap<String, (Arc<tokio::sync::Mutex<()>>, usize)>;

/// Waiters on one key get the lock in the order in which they came.
#[derive(Default)]
pub struct KeyedLock(Arc<Mutex<Locks>>);

pub struct KeyGuard {
    _held: OwnedMutexGuard<()>,
    _user: User,
}

/// Counts one holder or waiter. It exists apart from the guard so that a wait that is cancelled is counted off too.
struct User {
    locks: Arc<Mutex<Locks>>,
    key: String,
}

impl KeyedLock {
    pub async fn lock(&self, key: &str) -> KeyGuard {
        let lock = {
            let mut locks = self.0.lock();
            let (lock, users) = locks.entry(key.to_owned()).or_default();
            *users += 1;
            lock.clone()
        };
        let user = User { locks: self.0.clone(), key: key.to_owned() };
        KeyGuard { _held: lock.lock_owned().await, _user: user }
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let mut locks = self.locks.lock();
        match locks.get_mut(&self.key) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => drop(locks.remove(&self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn only_the_same_key_waits_and_nothing_is_kept_afterwards() {
        let locks = KeyedLock::default();
        let held = locks.lock("a").await;
        drop(locks.lock("b").await);
        for _ in 0..2 {
            assert!(tokio::time::timeout(Duration::ZERO, locks.lock("a")).await.is_err());
        }
        drop(held);
        drop(locks.lock("a").await);
        assert!(locks.0.lock().is_empty());
    }
}
