//! Tools for files.

use rmcp::model::ContentBlock;
use sandlot_api::files::{Encoding, FileQuery};
use sandlot_api::{ErrorKind, SandboxId};
use serde_json::json;

use super::{SANDBOX_ID, lines};
use crate::error::ApiError;
use crate::mcp::arguments::{Arguments, Kind, Parameter, optional, required};
use crate::mcp::tool::{Call, Effect, Outcome, Tool, pick, reply};

/// A multiple of three, so that base64 pages can be joined.
const PAGE_BYTES: u64 = 48_000;
/// 5 MB in base64, which is the most that model APIs take.
pub(super) const MAX_IMAGE_BYTES: u64 = 3_750_000;
const MAX_LISTED_ENTRIES: usize = 300;

pub(super) const PATH: Parameter = required("path", Kind::Text, "Absolute, or relative to the working directory.");
pub(super) const CONTENT: Parameter = required("content", Kind::Content, "The whole file, exactly as it should be.");
const ENCODING: Kind = Kind::Choice(&["utf8", "base64"]);
pub(super) const USER: Parameter = optional("user", Kind::Text, "Whose rights apply, such as root.");

pub(super) const WRITE: Tool = Tool {
    name: "write_file",
    title: "Write a file",
    description: "Create or replace a file, making missing directories. Prefer it to echo: nothing needs quoting. To \
        change part of a file, use edit_file.",
    effect: Effect::Replaces,
    parameters: &[
        SANDBOX_ID,
        PATH,
        CONTENT,
        optional("encoding", ENCODING, "base64 for binary content."),
        optional("mode", Kind::Text, "Permission bits in octal, such as 755 for a script."),
        USER,
    ],
    run: |call, arguments| Box::pin(write(call, arguments)),
};

async fn write(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    reply(json!(control.files.write_file(caller, &id, arguments.into_request()?).await?))
}

pub(super) const READ: Tool = Tool {
    name: "read_file",
    title: "Read a file",
    description: "Read a file, or some of its lines. Text comes in pages of 48 KB. A PNG, JPEG, GIF or WebP file comes \
        as an image that you can look at.",
    effect: Effect::Reads,
    parameters: &[
        SANDBOX_ID,
        PATH,
        optional("start_line", Kind::Integer, "The first line, from 1."),
        optional("end_line", Kind::Integer, "The last line."),
        optional("encoding", ENCODING, "base64 for other binary files."),
        optional("offset", Kind::Integer, "The byte to start at."),
        optional("limit", Kind::Integer, "The most bytes to read."),
        USER,
    ],
    run: |call, arguments| Box::pin(read(call, arguments)),
};

async fn read(call: Call, mut arguments: Arguments) -> Outcome {
    let id: SandboxId = arguments.take("sandbox_id")?;
    let (first, last): (Option<u64>, Option<u64>) = (arguments.take("start_line")?, arguments.take("end_line")?);
    let mut query: FileQuery = arguments.into_request()?;
    let page = *query.limit.get_or_insert(PAGE_BYTES);
    if first.is_some() || last.is_some() {
        return lines::read(&call, &id, query, first.unwrap_or(1), last.unwrap_or(u64::MAX), page).await;
    }
    read_or_show(&call, &id, query, |offset| format!("Call read_file with offset={offset} to read on.")).await
}

/// Reads as `query` asks, except that an image which was asked for as text is shown. `hint` says how to get the rest.
pub(super) async fn read_or_show(call: &Call, id: &SandboxId, query: FileQuery, hint: fn(u64) -> String) -> Outcome {
    let (control, caller) = call.authorised()?;
    let as_text = match control.files.read_file(caller, id, query.clone()).await.map_err(ApiError::from) {
        Ok(file) => {
            let mut result = json!(file);
            result["truncated"] = file.next_offset.is_some().into();
            if let Some(offset) = file.next_offset {
                result["hint"] = hint(offset).into();
            }
            return reply(result);
        }
        Err(error) => error,
    };
    if as_text.kind != ErrorKind::InvalidRequest || query.encoding != Encoding::Utf8 || query.offset > 0 {
        return Err(as_text);
    }
    let whole = FileQuery { encoding: Encoding::Base64, limit: Some(MAX_IMAGE_BYTES), ..query };
    let file = control.files.read_file(caller, id, whole).await?;
    let media_type = image_type(&file.content).ok_or(as_text)?;
    if file.next_offset.is_some() {
        let message = format!("the image is larger than {MAX_IMAGE_BYTES} bytes; scale it down in the sandbox first");
        return Err(ApiError::new(ErrorKind::PayloadTooLarge, message));
    }
    let mut result = reply(json!({"object": "file", "path": file.path, "bytes": file.bytes, "mime_type": media_type}))?;
    result.content.push(ContentBlock::image(file.content, media_type));
    Ok(result)
}

/// By its first bytes: a wrong type makes a model API refuse the whole conversation.
pub(super) fn image_type(base64: &str) -> Option<&'static str> {
    match Encoding::Base64.decode(base64.get(..16)?.to_owned()).ok()?.as_slice() {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P'] => Some("image/webp"),
        _ => None,
    }
}

pub(super) const LIST: Tool = Tool {
    name: "list_files",
    title: "List files",
    description: "List up to 300 entries of a directory, with types and sizes. To search, run find or grep.",
    effect: Effect::Reads,
    parameters: &[
        SANDBOX_ID,
        optional("path", Kind::Text, "The directory; the working directory by default."),
        optional("recursive", Kind::Boolean, "List its subdirectories too."),
        USER,
    ],
    run: |call, arguments| Box::pin(list(call, arguments)),
};

async fn list(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    let mut listing =
        control.files.list_files(caller, &id, FileQuery { list: true, ..arguments.into_request()? }).await?;
    let truncated = listing.truncated || listing.entries.len() > MAX_LISTED_ENTRIES;
    if truncated {
        // The top of the tree tells more than the depths of its first directory.
        listing.entries.sort_by_cached_key(|entry| entry.name.matches('/').count());
        listing.entries.truncate(MAX_LISTED_ENTRIES);
    }
    let entries: Vec<_> =
        listing.entries.iter().map(|it| pick(it, &["name", "type", "size_bytes", "target"])).collect();
    reply(json!({"path": listing.path, "entries": entries, "truncated": truncated}))
}
