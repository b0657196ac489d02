//! What one sandbox's connections and look-ups share: its policy, names, log and limits.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::gateway::Gateway;
use super::log::Log;
use super::meter::Bandwidth;
use super::names::Names;
use super::policy::Policy;
use super::resolver::Unresolved;
use super::rule::Name;

/// Long enough that a look-up and the connections after it ask the host's resolver once.
pub const ANSWER_LIFETIME: Duration = Duration::from_secs(5);
const MAX_CACHED_ANSWERS: usize = 256;
/// A sandbox's share of the host's resolver threads.
const MAX_LOOKUPS: usize = 16;
const LOOKUP_DEADLINE: Duration = Duration::from_secs(8);
/// Behind a proxy the host may have no DNS for the outside, and the guest must not wait to learn that.
const PROXIED_LOOKUP_DEADLINE: Duration = Duration::from_secs(2);

pub struct Egress {
    pub gateway: Arc<Gateway>,
    pub log: Log,
    pub connections: Arc<Semaphore>,
    pub sending: Arc<Bandwidth>,
    pub receiving: Arc<Bandwidth>,
    policy: watch::Sender<Arc<Policy>>,
    names: Mutex<Names>,
    answers: Mutex<HashMap<Name, (Instant, Vec<IpAddr>)>>,
    lookups: Arc<Semaphore>,
    closed: CancellationToken,
    /// A child of `closed` that the open connections run under.
    generation: Mutex<CancellationToken>,
}

impl Egress {
    pub fn new(gateway: Arc<Gateway>, dir: &Path) -> Self {
        let closed = CancellationToken::new();
        Self {
            log: Log::default(),
            connections: Arc::new(Semaphore::new(gateway.settings.max_connections as usize)),
            sending: Bandwidth::new(gateway.settings.bandwidth_mbit),
            receiving: Bandwidth::new(gateway.settings.bandwidth_mbit),
            policy: watch::Sender::new(Arc::new(Policy::closed())),
            names: Mutex::new(Names::new(dir)),
            answers: Mutex::default(),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            generation: Mutex::new(closed.child_token()),
            closed,
            gateway,
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    pub fn watch_policy(&self) -> watch::Receiver<Arc<Policy>> {
        self.policy.subscribe()
    }

    pub fn set_policy(&self, policy: Policy) {
        self.policy.send_replace(Arc::new(policy));
    }

    pub fn names(&self) -> MutexGuard<'_, Names> {
        self.names.lock()
    }

    /// Fires when the connections that are open now must end.
    pub fn generation(&self) -> CancellationToken {
        self.generation.lock().clone()
    }

    pub fn cut_connections(&self) {
        std::mem::replace(&mut *self.generation.lock(), self.closed.child_token()).cancel();
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    /// The name's addresses, or none if it is left to the host's proxy. The caller has asked the policy.
    pub async fn resolve(&self, name: &Name) -> Result<Vec<IpAddr>, Unresolved> {
        if let Some((_, addresses)) = self.answers.lock().get(name).filter(|(at, _)| at.elapsed() < ANSWER_LIFETIME) {
            return Ok(addresses.clone());
        }
        let is_proxied = self.gateway.upstream.can_resolve(name);
        let deadline = if is_proxied { PROXIED_LOOKUP_DEADLINE } else { LOOKUP_DEADLINE };
        let lookup = async {
            let share = self.lookups.clone().acquire_owned().await;
            self.gateway.resolver.addresses(name, share).await
        };
        let addresses = match tokio::time::timeout(deadline, lookup).await.unwrap_or(Err(Unresolved::NoAnswer)) {
            Err(_) if is_proxied => Vec::new(),
            addresses => addresses?,
        };
        let mut answers = self.answers.lock();
        if answers.len() >= MAX_CACHED_ANSWERS {
            answers.clear();
        }
        answers.insert(name.clone(), (Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}
