//! Reads a reply as server-sent events.

use bytes::BytesMut;
use reqwest::Response;
use serde::de::DeserializeOwned;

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
pub struct Events {
    response: Response,
    parser: Parser,
}

impl Events {
    pub fn new(response: Response) -> Self {
        Self { response, parser: Parser::default() }
    }

    /// The next event that has data, or `None` at the end of the reply. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>, ClientError> {
        loop {
            if let Some(event) = self.parser.next() {
                return Ok(Some(event));
            }
            if self.parser.unread.len() + self.parser.event.data.len() > MAX_EVENT_BYTES {
                return Err(ClientError::Protocol("an event is too large"));
            }
            match self.response.chunk().await.map_err(ClientError::interrupted)? {
                Some(chunk) => self.parser.unread.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}

#[derive(Default)]
struct Parser {
    unread: BytesMut,
    /// How much of `unread` is known to hold no line end, so that a long line is searched once.
    searched: usize,
    event: Event,
}

impl Parser {
    fn next(&mut self) -> Option<Event> {
        while let Some(line) = self.next_line() {
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_end_matches(['\r', '\n']);
            if line.is_empty() {
                let mut event = std::mem::take(&mut self.event);
                event.data.pop();
                if !event.data.is_empty() {
                    return Some(event);
                }
                continue;
            }
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                "event" => value.clone_into(&mut self.event.name),
                "data" => self.event.data.extend([value, "\n"]),
                _ => {}
            }
        }
        None
    }

    fn next_line(&mut self) -> Option<BytesMut> {
        let from = std::mem::replace(&mut self.searched, self.unread.len());
        let end = from + self.unread[from..].iter().position(|&byte| byte == b'\n')?;
        self.searched = 0;
        Some(self.unread.split_to(end + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_stream_is_cut() {
        let stream =
            ": ping\n\nid: 0\ndata: \n\nevent: stdout\r\ndata: 雪\r\ndata:  b\r\n\r\ndata:{}\n\ndata: unfinished";
        let expected =
            [Event { name: "stdout".into(), data: "雪\n b".into() }, Event { name: String::new(), data: "{}".into() }];
        for size in 1..=stream.len() {
            let mut parser = Parser::default();
            let mut events = Vec::new();
            for chunk in stream.as_bytes().chunks(size) {
                parser.unread.extend_from_slice(chunk);
                events.extend(std::iter::from_fn(|| parser.next()));
            }
            assert_eq!(events, expected);
        }
    }
}
