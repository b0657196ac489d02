//! MCP servers on stdio, each one child that all its clients share.
//!
//! A [`board::Board`] decides everything and a task in [`supervise`] does its I/O. Both last as long
//! as the agent, so a server, its requests in flight and the record are all part of a snapshot.

mod board;
mod feed;
mod record;
mod supervise;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use sandlot_protocol::hosted::{
    Answer, Batch, Cancel, Greet, Json, Launch, Listen, Poll, ReadLog, ReadRecord, RecordPage, Request, WAIT_SECONDS,
};
use sandlot_protocol::{Failure, FailureKind, Ticket};
use tokio::sync::Notify;

use self::board::Board;
use self::record::Record;
use crate::lock;
use crate::refusal::Result;
use crate::server::Agent;
use crate::wire::Serve;

const MAX_INSTANCES: usize = 48;

pub fn routes() -> Router<Arc<Agent>> {
    let hosted = Arc::new(Hosted::default());
    macro_rules! serve {
        ($($handler:ident),*) => {
            Router::new()$(.call({
                let hosted = hosted.clone();
                move |agent, call| hosted.clone().$handler(agent, call)
            }))*
        };
    }
    serve!(greet, request, poll, listen, answer, cancel, log, record)
}

#[derive(Default)]
struct Hosted {
    instances: Mutex<BTreeMap<String, Arc<Instance>>>,
    record: Arc<Mutex<Record>>,
}

struct Instance {
    launch: Launch,
    board: Mutex<Board>,
    changed: Notify,
}

impl Instance {
    fn change<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        let outcome = change(&mut lock(&self.board));
        self.changed.notify_waiters();
        outcome
    }

    /// What `look` changes wakes nobody.
    async fn until<T>(&self, mut look: impl FnMut(&mut Board) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut lock(&self.board)) {
                return found;
            }
            changed.await;
        }
    }

    async fn long_poll<T>(&self, look: impl FnMut(&mut Board) -> Option<T>) -> Option<T> {
        tokio::time::timeout(Duration::from_secs(WAIT_SECONDS), self.until(look)).await.ok()
    }

    async fn events(&self, ticket: Ticket, from: u64) -> Result<Batch> {
        let look = |board: &mut Board| Some(board.read(ticket, from)).filter(|read| !read.as_ref().is_ok_and(is_empty));
        self.long_poll(look).await.unwrap_or(Ok(Batch { events: Vec::new(), next: from }))
    }
}

fn is_empty(batch: &Batch) -> bool {
    batch.events.is_empty()
}

impl Hosted {
    fn find(&self, instance: &str) -> Option<Arc<Instance>> {
        lock(&self.instances).get(instance).cloned()
    }

    fn find_or_start(&self, agent: Arc<Agent>, launch: &Launch) -> Result<Arc<Instance>> {
        let mut instances = lock(&self.instances);
        if let Some(instance) = instances.get(&launch.instance) {
            return Ok(instance.clone());
        }
        if instances.len() >= MAX_INSTANCES {
            let message = format!("the sandbox is at its limit of {MAX_INSTANCES} servers and mailboxes");
            return Err(Failure::new(FailureKind::Busy, message));
        }
        let board = Mutex::new(Board::new(launch.name.clone(), launch.serial, self.record.clone()));
        let instance = Arc::new(Instance { launch: launch.clone(), board, changed: Notify::new() });
        instances.insert(launch.instance.clone(), instance.clone());
        tokio::spawn(supervise::run(agent, instance.clone()));
        Ok(instance)
    }

    async fn greet(self: Arc<Self>, agent: Arc<Agent>, call: Greet) -> Result<Option<Json>> {
        let instance = self.find_or_start(agent, &call.server)?;
        instance.change(Board::retry);
        if call.wait { instance.long_poll(|board| board.greeting()).await.transpose() } else { Ok(None) }
    }

    async fn request(self: Arc<Self>, agent: Arc<Agent>, call: Request) -> Result<Batch> {
        let (instance, ticket) = (self.find_or_start(agent, &call.server)?, call.ticket);
        instance.change(|board| board.submit(call))?;
        instance.events(ticket, 0).await
    }

    async fn poll(self: Arc<Self>, _: Arc<Agent>, call: Poll) -> Result<Batch> {
        let gone = || Failure::new(FailureKind::NotFound, "the server no longer holds this request");
        self.find(&call.instance).ok_or_else(gone)?.events(call.ticket, call.from).await
    }

    async fn listen(self: Arc<Self>, agent: Arc<Agent>, call: Listen) -> Result<Batch> {
        let instance = self.find_or_start(agent, &call.server)?;
        let next = lock(&instance.board).broadcast.next();
        // A listener from beyond the end has lived through a reset.
        let Some(from) = call.from.map(|from| from.min(next)) else { return Ok(Batch { events: Vec::new(), next }) };
        let news = instance.long_poll(|board| Some(board.broadcast.read(from)).filter(|batch| !is_empty(batch))).await;
        Ok(news.unwrap_or(Batch { events: Vec::new(), next: from }))
    }

    async fn answer(self: Arc<Self>, _: Arc<Agent>, call: Answer) -> Result<()> {
        if let Some(instance) = self.find(&call.instance) {
            instance.change(|board| board.answer(call.ticket, &call.key, &call.outcome));
        }
        Ok(())
    }

    async fn cancel(self: Arc<Self>, _: Arc<Agent>, call: Cancel) -> Result<()> {
        if let Some(instance) = self.find(&call.instance) {
            instance.change(|board| board.cancel(&call.alias));
        }
        Ok(())
    }

    async fn log(self: Arc<Self>, _: Arc<Agent>, call: ReadLog) -> Result<String> {
        let instances = lock(&self.instances);
        let named = instances.values().filter(|instance| instance.launch.name == call.name);
        Ok(named.map(|instance| lock(&instance.board).log.tail(usize::MAX)).collect())
    }

    async fn record(self: Arc<Self>, _: Arc<Agent>, call: ReadRecord) -> Result<RecordPage> {
        Ok(lock(&self.record).page(call.from))
    }
}
