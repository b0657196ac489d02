//! One request to the agent, sent as often as it takes.

use std::io;
use std::time::Duration;

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use sandlot_protocol::{Call, Failure, Ticket, frame};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Error, Guest, Result};
use crate::link::Lease;

/// How long a busy guest may take to answer, beyond any wait that the request asks for.
pub(super) const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
/// A SYN sent before the guest's network is up is lost, and TCP would wait a second to repeat it.
const FIRST_DIAL_DEADLINE: Duration = Duration::from_millis(200);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(50);
const MAX_IDLE_CONNECTIONS: usize = 8;
const MAX_MESSAGE_BYTES: usize = 8 << 10;

type Body = Full<Chain<Bytes, Bytes>>;
pub(super) type Connection = SendRequest<Body>;

/// Kept connections, each with the epoch that it was made in.
#[derive(Default)]
pub(super) struct Idle(Mutex<Vec<(u64, Connection)>>);

impl Idle {
    fn take(&self, epoch: u64) -> Option<Connection> {
        let mut idle = self.0.lock();
        idle.retain(|(made_in, connection)| *made_in == epoch && !connection.is_closed());
        idle.pop().map(|(_, connection)| connection)
    }

    fn put(&self, epoch: u64, connection: Connection) {
        let mut idle = self.0.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push((epoch, connection));
        }
    }
}

/// Why one attempt failed.
pub(super) enum AttemptError {
    /// The connection failed; another may work.
    Connection,
    Final(Error),
}

impl From<hyper::Error> for AttemptError {
    fn from(error: hyper::Error) -> Self {
        if error.is_parse() { Self::Final(Error::Garbled("something that is not HTTP")) } else { Self::Connection }
    }
}

impl From<io::Error> for AttemptError {
    fn from(_: io::Error) -> Self {
        Self::Connection
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

pub(super) fn new_ticket() -> Ticket {
    Ticket(rand::random())
}

impl Guest {
    /// A call with no payload that the agent answers at once. It must be safe to repeat.
    pub(super) async fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        Ok(self.exchange(call, Bytes::new(), Duration::ZERO).await?.0)
    }

    /// A call with payloads both ways, which the agent may hold for `wait`. It must be safe to repeat.
    pub(super) async fn exchange<C: Call>(
        &self,
        call: &C,
        payload: Bytes,
        wait: Duration,
    ) -> Result<(C::Reply, Bytes)> {
        self.exchange_fresh::<C, _>(|| call, payload, wait).await
    }

    /// Like [`Self::exchange`], with the message made anew for each attempt.
    pub(super) async fn exchange_fresh<C: Call, M: std::borrow::Borrow<C>>(
        &self,
        message: impl Fn() -> M,
        payload: Bytes,
        wait: Duration,
    ) -> Result<(C::Reply, Bytes)> {
        let (message, payload) = (&message, &payload);
        let reply = self
            .with_retries(wait, |lease, mut connection| async move {
                let head = frame::head(message().borrow()).map_err(|cause| host_error("encoding a call", cause))?;
                let request = request(Method::POST, C::ROUTE, &lease, head.into(), payload.clone())?;
                let response = connection.send_request(request).await?;
                self.finish(response, &lease, connection).await
            })
            .await?;
        let (message, payload) = frame::parse(&reply).map_err(|_| Error::Garbled("a malformed reply"))?;
        Ok((message, reply.slice(payload..)))
    }

    /// Runs `attempt` until one gets an answer. Time spent in a snapshot does not count against the guest.
    pub(super) async fn with_retries<T, F>(&self, wait: Duration, attempt: impl Fn(Lease, Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, AttemptError>>,
    {
        loop {
            let lease = self.link.open().await?;
            let deadline = Instant::now() + wait + ANSWER_DEADLINE;
            let attempts = async {
                let mut pause = Duration::from_millis(1);
                loop {
                    let outcome = match self.connection(&lease).await {
                        Ok(connection) => attempt(lease.clone(), connection).await,
                        Err(error) => Err(error),
                    };
                    match outcome {
                        Ok(value) => return Ok(value),
                        Err(AttemptError::Final(error)) => return Err(error),
                        Err(AttemptError::Connection) => sleep(pause).await,
                    }
                    pause = LONGEST_RETRY_PAUSE.min(pause + pause / 4 + Duration::from_millis(1));
                }
            };
            tokio::select! {
                // A severed link is checked first: an answer given after a pause's snapshot would tell of work that is
                // lost.
                biased;
                () = lease.severed.cancelled() => tokio::task::yield_now().await,
                outcome = timeout_at(deadline, attempts) => return outcome.unwrap_or(Err(Error::Unresponsive)),
            }
        }
    }

    /// Reads a reply whole and keeps its connection. A refusal becomes an error.
    pub(super) async fn finish(
        &self,
        response: Response<Incoming>,
        lease: &Lease,
        connection: Connection,
    ) -> Result<Bytes, AttemptError> {
        let status = response.status();
        let body = match Limited::new(response.into_body(), frame::MAX_REPLY_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return Err(Error::Garbled("an oversized reply").into()),
            Err(_) => return Err(AttemptError::Connection),
        };
        self.idle.put(lease.epoch, connection);
        if status == StatusCode::OK {
            return Ok(body);
        }
        let (mut failure, _) = frame::parse::<Failure>(&body).map_err(|_| Error::Garbled("a malformed refusal"))?;
        failure.message.truncate(failure.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Err(Error::Refused(failure).into())
    }

    async fn connection(&self, lease: &Lease) -> Result<Connection, AttemptError> {
        while let Some(mut connection) = self.idle.take(lease.epoch) {
            if connection.ready().await.is_ok() {
                return Ok(connection);
            }
        }
        // The first dial stays in the race, so that a guest which is merely slow still gets through.
        let again = async {
            sleep(FIRST_DIAL_DEADLINE).await;
            loop {
                if let Ok(dialled) = timeout(FIRST_DIAL_DEADLINE, lease.dialer.dial()).await {
                    return dialled;
                }
            }
        };
        let stream = tokio::select! {
            dialled = lease.dialer.dial() => dialled?,
            dialled = again => dialled?,
        };
        stream.set_nodelay(true)?;
        let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(lease.severed.clone().run_until_cancelled_owned(driver.with_upgrades()));
        Ok(connection)
    }
}

pub(super) fn request(
    method: Method,
    route: &str,
    lease: &Lease,
    head: Bytes,
    payload: Bytes,
) -> Result<Request<Body>> {
    Request::builder()
        .method(method)
        .uri(route)
        .header(header::HOST, "agent")
        .header(header::AUTHORIZATION, format!("Bearer {}", lease.token))
        .body(Full::new(head.chain(payload)))
        .map_err(|cause| host_error("building a call", cause))
}

fn host_error(doing: &str, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    crate::Error::host(doing, cause).into()
}
