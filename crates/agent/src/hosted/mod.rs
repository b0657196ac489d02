//! MCP servers on stdio, each one child that all its clients share.
//!
//! A [`multiplexer::Multiplexer`] decides everything and a task in [`supervise`] does its I/O. Both last as long
//! as the agent, so a server, its requests in flight and the history are all part of a snapshot.

mod feed;
mod history;
mod multiplexer;
mod supervise;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use parking_lot::Mutex;
use sandlot_protocol::hosted::{
    Answer, Batch, Cancel, Greet, Json, Launch, Listen, Poll, ReadLog, ReadToolCalls, Request, ToolCallPage,
    WAIT_SECONDS,
};
use sandlot_protocol::{Failure, FailureKind, Ticket};
use tokio::sync::Notify;

use self::history::CallHistory;
use self::multiplexer::Multiplexer;
use crate::error::Result;
use crate::processes::Processes;
use crate::wire::Serve;

const MAX_INSTANCES: usize = 48;

pub fn routes(processes: Arc<Processes>) -> Router {
    Router::new()
        .call(Hosted::greet)
        .call(Hosted::request)
        .call(Hosted::poll)
        .call(Hosted::listen)
        .call(Hosted::answer)
        .call(Hosted::cancel)
        .call(Hosted::log)
        .call(Hosted::tool_calls)
        .with_state(Arc::new(Hosted { processes, instances: Mutex::default(), history: Arc::default() }))
}

struct Hosted {
    processes: Arc<Processes>,
    instances: Mutex<BTreeMap<String, Arc<Instance>>>,
    history: Arc<Mutex<CallHistory>>,
}

struct Instance {
    launch: Launch,
    multiplexer: Mutex<Multiplexer>,
    changed: Notify,
}

impl Instance {
    fn change<T>(&self, change: impl FnOnce(&mut Multiplexer) -> T) -> T {
        let outcome = change(&mut self.multiplexer.lock());
        self.changed.notify_waiters();
        outcome
    }

    /// Waits until `look` finds something. Unlike [`Self::change`], it tells no other waiter of what `look` changes.
    async fn until<T>(&self, mut look: impl FnMut(&mut Multiplexer) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.multiplexer.lock()) {
                return found;
            }
            changed.await;
        }
    }

    async fn long_poll<T>(&self, look: impl FnMut(&mut Multiplexer) -> Option<T>) -> Option<T> {
        tokio::time::timeout(Duration::from_secs(WAIT_SECONDS), self.until(look)).await.ok()
    }

    async fn events(&self, ticket: Ticket, from: u64) -> Result<Batch> {
        let look = |multiplexer: &mut Multiplexer| {
            Some(multiplexer.read(ticket, from)).filter(|read| !read.as_ref().is_ok_and(is_empty))
        };
        self.long_poll(look).await.unwrap_or(Ok(Batch { events: Vec::new(), next: from }))
    }
}

fn is_empty(batch: &Batch) -> bool {
    batch.events.is_empty()
}

impl Hosted {
    fn find(&self, instance: &str) -> Option<Arc<Instance>> {
        self.instances.lock().get(instance).cloned()
    }

    fn find_or_start(&self, launch: &Launch) -> Result<Arc<Instance>> {
        let mut instances = self.instances.lock();
        if let Some(instance) = instances.get(&launch.instance) {
            return Ok(instance.clone());
        }
        if instances.len() >= MAX_INSTANCES {
            let message = format!("the sandbox is at its limit of {MAX_INSTANCES} servers and mailboxes");
            return Err(Failure::new(FailureKind::Busy, message));
        }
        let multiplexer = Mutex::new(Multiplexer::new(launch.name.clone(), launch.serial, self.history.clone()));
        let instance = Arc::new(Instance { launch: launch.clone(), multiplexer, changed: Notify::new() });
        instances.insert(launch.instance.clone(), instance.clone());
        tokio::spawn(supervise::run(self.processes.clone(), instance.clone()));
        Ok(instance)
    }

    async fn greet(self: Arc<Self>, call: Greet) -> Result<Option<Json>> {
        let instance = self.find_or_start(&call.server)?;
        instance.change(Multiplexer::retry);
        if call.wait { instance.long_poll(|multiplexer| multiplexer.greeting()).await.transpose() } else { Ok(None) }
    }

    async fn request(self: Arc<Self>, call: Request) -> Result<Batch> {
        let (instance, ticket) = (self.find_or_start(&call.server)?, call.ticket);
        instance.change(|multiplexer| multiplexer.submit(call))?;
        instance.events(ticket, 0).await
    }

    async fn poll(self: Arc<Self>, call: Poll) -> Result<Batch> {
        let gone = || Failure::new(FailureKind::NotFound, "the server no longer holds this request");
        self.find(&call.instance).ok_or_else(gone)?.events(call.ticket, call.from).await
    }

    async fn listen(self: Arc<Self>, call: Listen) -> Result<Batch> {
        let instance = self.find_or_start(&call.server)?;
        let next = instance.multiplexer.lock().broadcast.next();
        // A position past the end is from before the sandbox was reset, so the listener goes on from the end.
        let Some(from) = call.from.map(|from| from.min(next)) else { return Ok(Batch { events: Vec::new(), next }) };
        let news = instance
            .long_poll(|multiplexer| Some(multiplexer.broadcast.read(from)).filter(|batch| !is_empty(batch)))
            .await;
        Ok(news.unwrap_or(Batch { events: Vec::new(), next: from }))
    }

    async fn answer(self: Arc<Self>, call: Answer) -> Result<()> {
        if let Some(instance) = self.find(&call.instance) {
            instance.change(|multiplexer| multiplexer.answer(call.ticket, &call.key, &call.outcome));
        }
        Ok(())
    }

    async fn cancel(self: Arc<Self>, call: Cancel) -> Result<()> {
        if let Some(instance) = self.find(&call.instance) {
            instance.change(|multiplexer| multiplexer.cancel(&call.alias));
        }
        Ok(())
    }

    async fn log(self: Arc<Self>, call: ReadLog) -> Result<String> {
        let instances = self.instances.lock();
        let named = instances.values().filter(|instance| instance.launch.name == call.name);
        Ok(named.map(|instance| instance.multiplexer.lock().log.tail(usize::MAX)).collect())
    }

    async fn tool_calls(self: Arc<Self>, call: ReadToolCalls) -> Result<ToolCallPage> {
        Ok(self.history.lock().page(call.from))
    }
}
