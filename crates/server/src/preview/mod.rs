//! The preview door: a reverse proxy to one port of one sandbox, chosen by the request's host.
//!
//! `gate` lets the visitor in and removes our credentials, `headers` makes the request look local,
//! and `upstream` carries it. Bodies and upgraded connections are passed through as they come, with
//! no deadline. Each holds a [`Visit`], which keeps the sandbox awake, and ends when the port closes
//! or the key that let the visitor in is revoked.

mod body;
mod gate;
mod headers;
mod page;
mod upstream;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, StatusCode, Version, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use sandlot_control::previews::{OpenPort, Visit};

use self::body::Reply;
use self::gate::Admission;
use self::headers::Origins;
use self::page::Refusal;
use self::upstream::Pool;
use crate::AppState;

const TUNNEL_BUFFER_BYTES: usize = 32 << 10;

/// In a request's extensions: the `Host` that the app is sent, in place of its local one.
#[derive(Clone)]
pub(crate) struct AppHost(pub HeaderValue);

pub(crate) struct Previews {
    state: AppState,
    pool: Arc<Pool>,
}

impl Previews {
    pub(crate) fn new(state: AppState) -> Arc<Self> {
        Arc::new(Self { state, pool: Pool::new() })
    }

    pub(crate) async fn handle(&self, name: &str, request: Request, peer: SocketAddr) -> Response {
        let wants_html = headers::wants_html(request.headers());
        let has_body = request.version() <= Version::HTTP_11 && !request.body().is_end_stream();
        self.forward(name, request, peer).await.unwrap_or_else(|refusal| {
            let mut page = refusal.page(wants_html);
            // The unread body ends the connection, and the visitor must not try to use it again.
            if has_body {
                page.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            page
        })
    }

    async fn forward(&self, name: &str, request: Request, peer: SocketAddr) -> Result<Response, Refusal> {
        let control = &self.state.control;
        // Another door may have let the visitor in to a port of its own.
        let admitted = request.extensions().get::<Arc<OpenPort>>().cloned();
        let port = admitted.or_else(|| control.previews.find_preview(name)).ok_or(Refusal::Unknown)?;
        let (mut head, body) = request.into_parts();
        if head.method == Method::CONNECT {
            return Err(Refusal::Connect);
        }
        let origins = Origins::new(&self.state.urls, name, port.number(), &head.headers);
        let mut withdrawn = match gate::admit(&control.previews, &port, &origins, &mut head).await? {
            Admission::Public => std::future::pending().boxed(),
            Admission::Private(permit) => permit.withdrawn().boxed(),
            Admission::Redirect(redirect) => return Ok(redirect),
        };
        let visit = control.previews.visit(port).await?;

        let visitor = head.extensions.remove::<OnUpgrade>();
        let looks_local = origins.rewrite_request(&mut head.headers, peer.ip());
        if let Some(AppHost(host)) = head.extensions.remove() {
            head.headers.insert(header::HOST, host);
        }
        head.version = Version::HTTP_11;
        head.uri = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
        let mut response = tokio::select! {
            biased;
            () = &mut withdrawn => return Err(Refusal::Private),
            response = self.pool.send(&visit, head, body) => response?,
        };

        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        origins.rewrite_response(response.headers_mut(), is_upgrade, looks_local);
        // The app may speak HTTP/1.0, which must not cost the visitor its connection.
        *response.version_mut() = Version::HTTP_11;
        if is_upgrade {
            let app = hyper::upgrade::on(&mut response);
            tokio::spawn(splice(visitor.ok_or(Refusal::BadReply)?, app, visit, withdrawn));
            return Ok(response.map(|_| Body::empty()));
        }
        Ok(response.map(|body| Body::new(Reply { body, withdrawn, _visit: visit })))
    }
}

async fn splice(visitor: OnUpgrade, app: OnUpgrade, visit: Visit, withdrawn: BoxFuture<'static, ()>) {
    let copy = async {
        let Ok((visitor, app)) = tokio::try_join!(visitor, app) else { return };
        let (mut visitor, mut app) = (TokioIo::new(visitor), TokioIo::new(app));
        // A reset from either side is an ordinary way for a tunnel to end.
        let _ =
            tokio::io::copy_bidirectional_with_sizes(&mut visitor, &mut app, TUNNEL_BUFFER_BYTES, TUNNEL_BUFFER_BYTES)
                .await;
    };
    tokio::select! {
        biased;
        () = withdrawn => {}
        _ = visit.port().closed().run_until_cancelled(copy) => {}
    }
}
