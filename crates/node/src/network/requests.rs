//! Passing on a guest's HTTP/1 requests one by one, where copying bytes would not do: to fill in
//! secrets, to hold every request to one host, or to address the host's proxy.
//!
//! One connection of the guest has one to the server, and both are driven by the caller's task, so
//! dropping that future ends everything. Bodies stream, and a WebSocket becomes a tunnel. What a
//! secret's host sends back passes through [`redact`] first.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::{CONNECTION, CONTENT_TYPE, HOST, PROXY_AUTHORIZATION, UPGRADE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{client, server, upgrade};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use super::egress::Egress;
use super::log::{LiveEntry, Verdict};
use super::opening::name_in_host;
use super::policy::Refusal;
use super::redact::{self, Body, Exchange};
use super::rule::Name;
use super::stop::Stop;
use super::upstream::{Duplex, Stream, ViaProxy, copy};

/// Also the most that a request's or a response's head may take.
const HTTP_BUFFER_BYTES: usize = 128 * 1024;

pub struct Relay {
    /// The only host that requests may name.
    pub host: Option<Name>,
    /// Set when the server is verified to be `host`: its secrets for this port are filled in.
    pub secrets_port: Option<u16>,
    pub via_proxy: Option<ViaProxy>,
}

impl Relay {
    pub async fn run(
        &self,
        egress: &Egress,
        log_entry: &LiveEntry,
        guest: impl Duplex + 'static,
        server: Stream,
    ) -> io::Result<()> {
        let (sender, to_server) = client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .max_buf_size(HTTP_BUFFER_BYTES)
            .handshake(TokioIo::new(server))
            .await
            .map_err(io::Error::other)?;
        let sender = tokio::sync::Mutex::new(sender);
        let is_upgrading = AtomicBool::new(false);
        let upgrades = Mutex::new(None);

        let pass_on = async |mut request: Request<Incoming>| {
            self.prepare(&mut request)?;
            let exchange = self.fill_in_secrets(egress, &mut request)?;
            is_upgrading.store(request.headers().contains_key(UPGRADE), Ordering::Relaxed);
            let guest_side = upgrade::on(&mut request);
            let mut sender = sender.lock().await;
            sender.ready().await.map_err(io::Error::other)?;
            let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                let redactor = exchange.as_ref().map(|exchange| exchange.redactor.clone());
                *upgrades.lock() = Some((guest_side, upgrade::on(&mut response), redactor));
            }
            Ok::<_, Stop>(match exchange {
                Some(exchange) => exchange.redact(response).await?,
                None => response.map(redact::unchanged),
            })
        };
        let pass_on = &pass_on;
        let service = service_fn(|request| async move {
            io::Result::Ok(pass_on(request).await.unwrap_or_else(|stop| {
                stop.log_to(log_entry);
                explanation(&stop)
            }))
        });
        let to_guest = server::conn::http1::Builder::new()
            .preserve_header_case(true)
            .auto_date_header(false)
            .max_buf_size(HTTP_BUFFER_BYTES)
            .serve_connection(TokioIo::new(guest), service);

        let mut to_guest = pin!(to_guest.with_upgrades());
        let outcome = tokio::select! {
            outcome = &mut to_guest => outcome,
            _ = to_server.with_upgrades() => {
                // The guest should learn that the server has hung up before it sends another request.
                if !is_upgrading.load(Ordering::Relaxed) {
                    to_guest.as_mut().graceful_shutdown();
                }
                to_guest.await
            }
        };
        if outcome.as_ref().is_err_and(hyper::Error::is_parse) {
            log_entry
                .end_as(Verdict::Failed, "the gateway must read this host's requests, and one was not valid HTTP/1");
        }
        outcome.map_err(io::Error::other)?;
        let Some((guest, server, redactor)) = upgrades.lock().take() else { return Ok(()) };
        let (guest, server) = tokio::try_join!(guest, server).map_err(io::Error::other)?;
        match redactor {
            Some(redactor) => redact::websocket(TokioIo::new(guest), TokioIo::new(server), redactor).await,
            None => copy(TokioIo::new(guest), TokioIo::new(server)).await,
        }
    }

    /// `None` if the host has no secrets.
    fn fill_in_secrets<B>(&self, egress: &Egress, request: &mut Request<B>) -> io::Result<Option<Exchange>> {
        let Some((host, port)) = self.host.as_ref().zip(self.secrets_port) else { return Ok(None) };
        let policy = egress.policy();
        let secrets: Vec<_> = policy.secrets.iter().filter(|secret| secret.is_for(host, port)).collect();
        (!secrets.is_empty()).then(|| Exchange::begin(request, &secrets)).transpose()
    }

    fn prepare<B>(&self, request: &mut Request<B>) -> Result<(), Stop> {
        // One would open a tunnel past these checks, and the other asks the server to echo the secrets.
        if matches!(*request.method(), Method::CONNECT | Method::TRACE) {
            return Err(Refusal::Method(request.method().clone()).into());
        }
        if let Some(host) = self.host.as_ref().filter(|host| !names_only(request, host)) {
            return Err(Refusal::WrongName(host.clone()).into());
        }
        // After an upgrade to HTTP/2 the guest could name any host.
        if request.headers().get_all(UPGRADE).iter().any(|to| !to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            request.headers_mut().remove(UPGRADE);
        }
        if let Some(proxy) = &self.via_proxy {
            let path = request.uri().path_and_query().map(|path| path.as_str()).filter(|path| path.starts_with('/'));
            let uri = format!("http://{}{}", proxy.authority, path.unwrap_or("/"));
            *request.uri_mut() = uri.parse().map_err(io::Error::other)?;
            if let Some(authorization) = &proxy.authorization {
                request.headers_mut().insert(PROXY_AUTHORIZATION, authorization.clone());
            }
        }
        Ok(())
    }
}

/// Whether the request has one `Host`, and names no other in its target.
fn names_only<B>(request: &Request<B>, host: &Name) -> bool {
    let is_host = |text: &[u8]| name_in_host(text).as_ref() == Some(host);
    let mut headers = request.headers().get_all(HOST).iter();
    headers.next().is_some_and(|header| is_host(header.as_bytes()))
        && headers.next().is_none()
        && request.uri().authority().is_none_or(|authority| is_host(authority.as_str().as_bytes()))
}

fn explanation(stop: &Stop) -> Response<Body> {
    let mut response = Response::new(redact::whole(format!("Sandlot's gateway stopped this request: {stop}\n")));
    *response.status_mut() =
        if matches!(stop, Stop::Refused(_)) { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
