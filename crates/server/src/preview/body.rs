//! The body of an app's reply, on its way to the visitor.

use std::pin::Pin;
use std::task::{Context, Poll};

use axum::BoxError;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use sandlot_control::previews::Visit;

pub(super) struct Reply {
    pub body: Incoming,
    /// Resolves when the visitor may no longer read on.
    pub withdrawn: BoxFuture<'static, ()>,
    /// Keeps the sandbox awake until the last byte.
    pub _visit: Visit,
}

impl Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.withdrawn.poll_unpin(context).is_ready() {
            // A finished future must not be polled again.
            self.withdrawn = std::future::ready(()).boxed();
            return Poll::Ready(Some(Err("the visitor's key or link was revoked".into())));
        }
        Pin::new(&mut self.body).poll_frame(context).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
