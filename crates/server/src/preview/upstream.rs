//! HTTP/1.1 connections to the apps behind previews, kept alive between requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use http::request::Parts;
use http::{Request, Response, StatusCode, header};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::{Mutex, MutexGuard};
use sandlot_control::previews::{Connected, Visit};

use super::page::Refusal;

const MAX_IDLE_PER_PREVIEW: usize = 32;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Many servers drop an idle connection after 2 or 5 s. A request that cannot be sent twice must
/// not race with that, so it takes only a connection that was in use just now.
const SURELY_OPEN: Duration = Duration::from_secs(1);

struct Idle {
    sender: SendRequest<Body>,
    since: Instant,
}

/// Idle connections by the name of their preview, the most recently used last.
#[derive(Default)]
pub(super) struct Pool(Mutex<HashMap<Arc<str>, Vec<Idle>>>);

impl Pool {
    pub fn new() -> Arc<Self> {
        let pool = Arc::new(Self::default());
        let weak = Arc::downgrade(&pool);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(IDLE_TIMEOUT / 2).await;
                let Some(pool) = weak.upgrade() else { return };
                pool.lock().retain(|_, idle| {
                    idle.retain(|idle| idle.since.elapsed() < IDLE_TIMEOUT && !idle.sender.is_closed());
                    !idle.is_empty()
                });
            }
        });
        pool
    }

    /// A request is sent once more if its connection dies before the reply begins, as it does at a
    /// snapshot, provided that it never left or is safe to repeat.
    pub async fn send(self: &Arc<Self>, visit: &Visit, head: Parts, body: Body) -> Result<Response<Incoming>, Refusal> {
        let name = visit.port().name();
        let repeat = (head.method.is_safe() && body.is_end_stream()).then(|| head.clone());
        let is_upgrade = head.headers.contains_key(header::UPGRADE);
        let max_age = if repeat.is_some() { IDLE_TIMEOUT } else { SURELY_OPEN };
        let mut sender = match (!is_upgrade).then(|| self.take(name, max_age)).flatten() {
            Some(sender) => sender,
            None => connect(visit, is_upgrade).await?,
        };
        let response = match sender.try_send_request(Request::from_parts(head, body)).await {
            Ok(response) => response,
            Err(mut failed) => {
                let again = failed.take_message().or(repeat.map(|head| Request::from_parts(head, Body::empty())));
                let again = again.filter(|_| !failed.error().is_parse()).ok_or(Refusal::BadReply)?;
                sender = connect(visit, is_upgrade).await?;
                sender.send_request(again).await.map_err(|_| Refusal::BadReply)?
            }
        };
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(self.clone().keep_when_free(name.clone(), sender));
        }
        Ok(response)
    }

    fn take(&self, name: &str, max_age: Duration) -> Option<SendRequest<Body>> {
        let mut pool = self.lock();
        let idle = pool.get_mut(name)?;
        idle.retain(|idle| idle.sender.is_ready());
        idle.pop_if(|idle| idle.since.elapsed() < max_age).map(|idle| idle.sender)
    }

    async fn keep_when_free(self: Arc<Self>, name: Arc<str>, mut sender: SendRequest<Body>) {
        if sender.ready().await.is_ok() {
            let mut pool = self.lock();
            let idle = pool.entry(name).or_default();
            if idle.len() == MAX_IDLE_PER_PREVIEW {
                idle.remove(0);
            }
            idle.push(Idle { sender, since: Instant::now() });
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Arc<str>, Vec<Idle>>> {
        self.0.lock()
    }
}

async fn connect(visit: &Visit, is_upgrade: bool) -> Result<SendRequest<Body>, Refusal> {
    let tunnel = match visit.connect(is_upgrade).await? {
        Connected::Tunnel(tunnel) => tunnel,
        Connected::NotListening { listening } => {
            return Err(Refusal::NotListening { port: visit.port().number(), listening });
        }
    };
    // Hand-written servers often look for `Host` and `Content-Length` in exactly that case.
    let handshake = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(tunnel));
    let (sender, driver) = handshake.await.map_err(|_| Refusal::BadReply)?;
    tokio::spawn(visit.port().closed().clone().run_until_cancelled_owned(driver.with_upgrades()));
    Ok(sender)
}
