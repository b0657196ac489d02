//! `read_file` by line numbers.

use futures_util::TryStreamExt;
use sandlot_api::SandboxId;
use sandlot_api::files::{Encoding, FileQuery, PathQuery};
use sandlot_core::utf8::MAX_CHARACTER_BYTES;
use serde_json::json;

use crate::error::{ApiError, ApiResult};
use crate::mcp::tool::{Call, Outcome, reply};

/// How far into a file lines are counted.
const MAX_SEARCHED_BYTES: u64 = 256 << 20;

/// The bytes that some whole lines take.
struct Span {
    offset: u64,
    /// More than the page only if the first line alone is.
    length: u64,
    last_line: u64,
    /// Lines that were asked for follow it.
    is_cut: bool,
}

/// Reads lines `first` to `last`, counted from 1, or as many of them as fit in a page.
pub(super) async fn read(call: &Call, id: &SandboxId, query: FileQuery, first: u64, last: u64, page: u64) -> Outcome {
    let (control, caller) = call.authorised()?;
    if first == 0 || last < first {
        return Err(ApiError::invalid("start_line: must be at least 1, and at most end_line"));
    } else if query.offset > 0 || query.encoding != Encoding::Utf8 {
        return Err(ApiError::invalid("start_line and end_line cannot go with offset or base64"));
    }
    let span = find(call, id, &query, first, last, page).await?;
    let limit = Some(span.length.min(page).max(MAX_CHARACTER_BYTES as u64));
    let mut file = control.files.read_file(caller, id, FileQuery { offset: span.offset, limit, ..query }).await?;
    file.content.truncate(file.content.floor_char_boundary(span.length as usize));
    let bytes = file.content.len() as u64;
    let mut result = json!({
        "object": file.object, "path": file.path, "content": file.content, "bytes": bytes,
        "start_line": first, "end_line": span.last_line, "truncated": span.is_cut || bytes < span.length,
    });
    if bytes < span.length {
        result["hint"] =
            format!("The line is cut. Call read_file with offset={} to read on.", span.offset + bytes).into();
    } else if span.is_cut {
        result["hint"] = format!("Call read_file with start_line={} to read on.", span.last_line + 1).into();
    }
    reply(result)
}

async fn find(call: &Call, id: &SandboxId, query: &FileQuery, first: u64, last: u64, page: u64) -> ApiResult<Span> {
    let (control, caller) = call.authorised()?;
    let path = PathQuery { path: query.path.clone().unwrap_or_default(), user: query.user.clone() };
    let mut chunks = control.files.download_file(caller, id, path).await?;
    let mut span = Span { offset: 0, length: 0, last_line: 0, is_cut: false };
    // The line that the next byte is in, how many bytes came before that, and whether the line has begun.
    let (mut line, mut position, mut has_begun) = (1, 0, false);
    while let Some(chunk) = chunks.try_next().await? {
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            position += piece.len() as u64;
            has_begun = !piece.ends_with(b"\n");
            if line < first {
                span.offset = position;
            } else if position - span.offset > page {
                let is_first = line == first;
                let (length, last_line) = if is_first { (page + 1, first) } else { (span.length, line - 1) };
                return Ok(Span { length, last_line, is_cut: true, ..span });
            } else if !has_begun {
                (span.length, span.last_line) = (position - span.offset, line);
                if line == last {
                    return Ok(span);
                }
            }
            line += u64::from(!has_begun);
        }
        if position > MAX_SEARCHED_BYTES {
            let mib = MAX_SEARCHED_BYTES >> 20;
            return Err(ApiError::invalid(format!("start_line: not in the first {mib} MiB; use offset, or run sed")));
        }
    }
    let lines = line - u64::from(!has_begun);
    if first > lines.max(1) {
        return Err(ApiError::invalid(format!("start_line: the file has {lines} lines")));
    }
    Ok(Span { length: position - span.offset, last_line: lines, ..span })
}
