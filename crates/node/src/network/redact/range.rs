//! Requests for part of a body. A guest could read an echo in parts too short to hold a whole value,
//! so the host is asked for a margin on each side, which is searched and then cut off.

use std::io;

use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};

/// What the guest asked for.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    From { first: u64, last: Option<u64> },
    Suffix(u64),
}

/// The part of the host's body that the guest gets.
pub(super) struct Window {
    skip: u64,
    length: u64,
}

/// APIs count other things than bytes with these headers, such as rows.
fn is_in_bytes(range: &HeaderValue) -> bool {
    range.as_bytes().to_ascii_lowercase().starts_with(b"bytes")
}

pub(super) fn counts_bytes(reply: &HeaderMap) -> bool {
    reply.get(CONTENT_RANGE).is_some_and(is_in_bytes)
}

/// A list of ranges, or one that cannot be read, is dropped: a host may always answer with the whole body.
pub(super) fn widen(request: &mut HeaderMap, margin: u64) -> Option<Wanted> {
    if !request.get_all(RANGE).iter().any(is_in_bytes) {
        return None;
    }
    let range = request.remove(RANGE)?;
    let wanted = match range.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')? {
        ("", length) => Wanted::Suffix(length.parse().ok()?),
        (first, "") => Wanted::From { first: first.parse().ok()?, last: None },
        (first, last) => Wanted::From { first: first.parse().ok()?, last: Some(last.parse().ok()?) },
    };
    let widened = match wanted {
        Wanted::Suffix(length) => format!("bytes=-{}", length.saturating_add(margin)),
        Wanted::From { first, last } => {
            let last = last.map(|last| last.saturating_add(margin).to_string()).unwrap_or_default();
            format!("bytes={}-{last}", first.saturating_sub(margin))
        }
    };
    request.insert(RANGE, widened.try_into().ok()?);
    Some(wanted)
}

/// Makes the head of a 206 describe what the guest asked for.
pub(super) fn narrow(reply: &mut Parts, wanted: Wanted) -> io::Result<Window> {
    let invalid = || io::Error::other("the host's Content-Range does not fit the request");
    let (start, end, total) = content_range(&reply.headers).ok_or_else(invalid)?;
    let (first, last) = match wanted {
        Wanted::From { first, last } => (first, last.map_or(end, |last| last.min(end))),
        Wanted::Suffix(length) => (end.saturating_add(1).saturating_sub(length), end),
    };
    let skip = first.checked_sub(start).ok_or_else(invalid)?;
    let (range, length) = match last.checked_sub(first) {
        Some(distance) => (format!("bytes {first}-{last}/{total}"), distance.saturating_add(1)),
        // Only the margin was within the body.
        None => {
            reply.status = StatusCode::RANGE_NOT_SATISFIABLE;
            (format!("bytes */{total}"), 0)
        }
    };
    reply.headers.insert(CONTENT_RANGE, range.try_into().map_err(io::Error::other)?);
    reply.headers.insert(CONTENT_LENGTH, length.into());
    Ok(Window { skip, length })
}

/// The first and last byte, and the size of the whole, which may be `*`.
fn content_range(reply: &HeaderMap) -> Option<(u64, u64, String)> {
    let (range, total) = reply.get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?.split_once('/')?;
    let (start, end) = range.split_once('-')?;
    Some((start.parse().ok()?, end.parse().ok()?, total.to_owned()))
}

impl Window {
    /// Takes each piece of the body in turn.
    pub fn cut(&mut self, piece: &mut Vec<u8>) {
        let skipped = self.skip.min(piece.len() as u64);
        piece.drain(..skipped as usize);
        self.skip -= skipped;
        let kept = self.length.min(piece.len() as u64);
        piece.truncate(kept as usize);
        self.length -= kept;
    }
}
