//! Putting the placeholders back into what a secret's host sends, so that a host that echoes a header
//! does not give the value to the guest.
//!
//! `search` finds the values in a stream of bytes, `compression`, `range` and `websocket` let it see
//! through the ways in which HTTP cuts up or encodes them. This file applies them to one request.

mod compression;
mod range;
mod search;
mod websocket;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, RANGE, SEC_WEBSOCKET_EXTENSIONS, TE, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::ext::ReasonPhrase;

use self::compression::Codec;
use self::range::{Wanted, Window};
use self::search::{Redactor, Search};
pub use self::websocket::websocket;
use super::secret::Secret;

/// A body up to this size is read whole, so that it keeps a `Content-Length`. The length of a larger
/// one is not known until its end, so it is sent in chunks.
const MAX_WHOLE_BYTES: u64 = 64 * 1024;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn unchanged(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// One request to a host that has secrets, and its reply.
pub struct Exchange {
    pub redactor: Arc<Redactor>,
    range: Option<Wanted>,
}

impl Exchange {
    /// Fills in the secrets, and makes the request ask for a reply that can be searched.
    pub fn begin<B>(request: &mut Request<B>, secrets: &[&Secret]) -> io::Result<Self> {
        // In a PUT, a range may say where to write.
        let reads = matches!(*request.method(), Method::GET | Method::POST);
        let headers = request.headers_mut();
        let written = headers.clone();
        secrets.iter().for_each(|secret| secret.fill_in(headers));
        let redactor = Arc::new(Redactor::new(secrets, &written, headers)?);

        // Otherwise the guest could choose a compression that the gateway cannot read.
        if headers.contains_key(ACCEPT_ENCODING) {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        headers.remove(TE);
        headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        // Azure's clients ask for ranges under this name, and Azure takes the standard one too.
        if reads && let Some(range) = headers.remove("x-ms-range") {
            headers.insert(RANGE, range);
        }
        let range = if reads { range::widen(headers, redactor.longest() as u64) } else { None };
        Ok(Self { redactor, range })
    }

    pub async fn redact(self, response: Response<Incoming>) -> io::Result<Response<Body>> {
        let (mut head, body) = response.into_parts();
        // The text after the status code could hold a value too.
        head.extensions.remove::<ReasonPhrase>();
        let codec = if body.is_end_stream() { None } else { Codec::for_reply(&head.headers)? };
        let (mut redactor, mut window) = (self.redactor.clone(), None);
        let has_bytes = range::counts_bytes(&head.headers) && !body.is_end_stream();
        if head.status == StatusCode::PARTIAL_CONTENT && (self.range.is_some() || has_bytes) {
            let unwidened =
                || io::Error::other("a range can be checked for secrets only if a GET or POST asks for it with Range");
            let wanted = self.range.ok_or_else(unwidened)?;
            if codec.is_some() {
                return Err(io::Error::other("a range of a compressed reply cannot be checked for secrets"));
            }
            window = Some(range::narrow(&mut head, wanted)?);
            redactor = Arc::new(redactor.keeping_lengths());
        }
        head.headers = self.redactor.headers(&head.headers);

        if body.is_end_stream() {
            return Ok(Response::from_parts(head, unchanged(body)));
        }
        if codec.is_none() && body.size_hint().exact().is_some_and(|length| length <= MAX_WHOLE_BYTES) {
            let mut bytes = redactor.replace(&body.collect().await.map_err(io::Error::other)?.to_bytes());
            window.iter_mut().for_each(|window| window.cut(&mut bytes));
            head.headers.insert(CONTENT_LENGTH, bytes.len().into());
            return Ok(Response::from_parts(head, whole(bytes)));
        }
        if window.is_none() {
            head.headers.remove(CONTENT_LENGTH);
        } else {
            head.headers.remove(TRANSFER_ENCODING);
        }
        let search = Search::new(redactor);
        let streamed = Streamed { body, unread: Bytes::new(), codec, search, window, has_ended: false };
        let frames = stream::try_unfold(streamed, |mut streamed| async move {
            io::Result::Ok(streamed.next().await?.map(|bytes| (Frame::data(bytes.into()), streamed)))
        });
        Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
    }
}

/// A body that is passed on as it arrives. Its trailers are dropped.
struct Streamed {
    body: Incoming,
    /// Received, and not yet decompressed.
    unread: Bytes,
    codec: Option<Codec>,
    search: Search,
    window: Option<Window>,
    has_ended: bool,
}

impl Streamed {
    async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        while !self.has_ended {
            let mut plain = self.next_plain().await?;
            self.window.iter_mut().for_each(|window| window.cut(&mut plain));
            let bytes = match &mut self.codec {
                Some(codec) => codec.compress(&plain, self.has_ended)?,
                None => plain,
            };
            if !bytes.is_empty() {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    /// The next bytes that are safe to pass on, which may be none.
    async fn next_plain(&mut self) -> io::Result<Vec<u8>> {
        if self.unread.is_empty() {
            let Some(frame) = self.body.frame().await else {
                self.has_ended = true;
                let last = self.codec.as_mut().map(Codec::finish_decompressing).transpose()?;
                return Ok(self.search.finish(&last.unwrap_or_default()));
            };
            self.unread = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        Ok(match &mut self.codec {
            Some(codec) => {
                // A few bytes can expand to a great deal of work, which must not keep the thread from other tasks.
                tokio::task::yield_now().await;
                self.search.push(&codec.decompress(&mut self.unread)?)
            }
            None => self.search.push(&std::mem::take(&mut self.unread)),
        })
    }
}
