//! Reads a reply as server-sent events.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::Response;
use serde::de::DeserializeOwned;
use sse_stream::{Sse, SseStream};

use super::ClientError;

/// Above the largest event that the server sends: an image in an MCP result.
const MAX_EVENT_BYTES: usize = 32 * 1024 * 1024;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Event {
    /// Empty if the server gave none.
    pub name: String,
    pub data: String,
}

impl Event {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ClientError> {
        serde_json::from_str(&self.data).map_err(ClientError::Malformed)
    }
}

/// The events of one reply. Dropping it hangs up.
pub struct Events(BoxStream<'static, Result<Sse, sse_stream::Error>>);

impl Events {
    pub fn new(response: Response) -> Self {
        Self::from_chunks(response.bytes_stream().map_err(ClientError::interrupted))
    }

    fn from_chunks(chunks: impl Stream<Item = Result<Bytes, ClientError>> + Send + 'static) -> Self {
        // The parser buffers an unfinished event without a limit, so the bytes since the last event are counted here.
        let unfinished = Arc::new(AtomicUsize::new(0));
        let counted = unfinished.clone();
        let limited = chunks.map(move |chunk| match chunk {
            Ok(chunk) if counted.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_EVENT_BYTES => {
                Err(ClientError::Protocol("an event is too large"))
            }
            chunk => chunk,
        });
        let events = SseStream::from_bytes_stream(limited).inspect_ok(move |_| unfinished.store(0, Ordering::Relaxed));
        Self(events.fuse().boxed())
    }

    /// The next event that has data, or `None` at the end of the reply. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>, ClientError> {
        while let Some(event) = self.0.try_next().await.map_err(client_error)? {
            if let Some(data) = event.data.filter(|data| !data.is_empty()) {
                return Ok(Some(Event { name: event.event.unwrap_or_default(), data }));
            }
        }
        Ok(None)
    }
}

fn client_error(error: sse_stream::Error) -> ClientError {
    let ours = match error {
        sse_stream::Error::Body(cause) => cause.downcast().ok(),
        _ => None,
    };
    ours.map_or(ClientError::Protocol("it is not a stream of server-sent events"), |error| *error)
}

#[cfg(test)]
mod tests {
    use std::task::Poll;

    use futures_util::{FutureExt, stream};

    use super::*;

    /// Each chunk comes only after a wait, and every wait cancels the call to `next`.
    fn read(chunks: Vec<Bytes>) -> Result<Vec<Event>, ClientError> {
        let mut steps = chunks.into_iter().flat_map(|chunk| [Poll::Pending, Poll::Ready(Some(Ok(chunk)))]);
        let mut events = Events::from_chunks(stream::poll_fn(move |_| steps.next().unwrap_or(Poll::Ready(None))));
        std::iter::repeat_with(|| events.next().now_or_never()).flatten().map_while(Result::transpose).collect()
    }

    #[test]
    fn events_are_the_same_wherever_the_stream_is_cut() {
        let stream =
            ": ping\n\nid: 0\ndata: \n\nevent: stdout\r\ndata: 雪\r\ndata:  b\r\n\r\ndata:{}\n\ndata: unfinished";
        let expected =
            [Event { name: "stdout".into(), data: "雪\n b".into() }, Event { name: String::new(), data: "{}".into() }];
        for size in 1..=stream.len() {
            assert_eq!(read(stream.as_bytes().chunks(size).map(Bytes::from_static).collect()).unwrap(), expected);
        }
    }

    #[test]
    fn the_size_limit_is_on_each_event_and_not_on_the_stream() {
        let (line, count) = (format!("data: {}\n", "x".repeat(1 << 20)), (MAX_EVENT_BYTES >> 20) + 2);
        assert_eq!(read(vec![format!("{line}\n").into(); count]).unwrap().len(), count);
        assert!(matches!(read(vec![line.into(); count]), Err(ClientError::Protocol("an event is too large"))));
    }
}
