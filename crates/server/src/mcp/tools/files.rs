//! Tools for files.

use rmcp::model::ContentBlock;
use sandlot_api::files::{Encoding, FileContent, FileQuery};
use sandlot_api::{ErrorKind, SandboxId};
use serde_json::json;

use super::SANDBOX_ID;
use crate::error::ApiError;
use crate::mcp::arguments::{Arguments, Kind, Parameter, optional, required};
use crate::mcp::tool::{Call, Effect, Outcome, Tool, pick, reply};

/// A multiple of three, so that base64 pages can be joined.
const PAGE_BYTES: u64 = 48_000;
/// 5 MB in base64, which is the most that model APIs take.
const MAX_IMAGE_BYTES: u64 = 3_750_000;
const MAX_LISTED_ENTRIES: usize = 300;

pub(super) const PATH: Parameter =
    required("path", Kind::Text, "Absolute, or relative to the working directory (/workspace in the default image).");
pub(super) const CONTENT: Parameter = required("content", Kind::Content, "The whole file, exactly as it should be.");
const ENCODING: Kind = Kind::Choice(&["utf8", "base64"]);
const USER: Parameter = optional("user", Kind::Text, "Whose rights apply, such as root.");

pub(super) const WRITE: Tool = Tool {
    name: "write_file",
    title: "Write a file",
    description: "Create or replace a file in a sandbox, making missing directories. Prefer it to echo and heredocs, since \
        nothing needs quoting. For large or many files, download them in the sandbox with git or curl.",
    effect: Effect::Replaces,
    parameters: &[
        SANDBOX_ID,
        PATH,
        CONTENT,
        optional("encoding", ENCODING, "How content is written: utf8 by default, base64 for binary files."),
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
    description: "Read a file in a sandbox. Text comes in pages of 48 KB: if next_offset is set, pass it as offset to \
        read on. A PNG, JPEG, GIF or WebP file comes as an image that you can look at, such as a plot or a screenshot. \
        Other binary files need encoding=base64.",
    effect: Effect::Reads,
    parameters: &[
        SANDBOX_ID,
        PATH,
        optional("encoding", ENCODING, "utf8 by default; base64 gives the exact bytes of any file."),
        optional("offset", Kind::Integer, "The byte to start at."),
        optional("limit", Kind::Integer, "The most bytes to read; 48000 by default."),
        USER,
    ],
    run: |call, arguments| Box::pin(read(call, arguments)),
};

async fn read(call: Call, mut arguments: Arguments) -> Outcome {
    let id: SandboxId = arguments.take("sandbox_id")?;
    let mut query: FileQuery = arguments.into_request()?;
    query.limit.get_or_insert(PAGE_BYTES);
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
    let media_type = image_type(&file).ok_or(as_text)?;
    if file.next_offset.is_some() {
        let message = format!("the image is larger than {MAX_IMAGE_BYTES} bytes; scale it down in the sandbox first");
        return Err(ApiError::new(ErrorKind::PayloadTooLarge, message));
    }
    let mut result = reply(json!({"object": "file", "path": file.path, "bytes": file.bytes, "mime_type": media_type}))?;
    result.content.push(ContentBlock::image(file.content, media_type));
    Ok(result)
}

/// By its first bytes: a wrong type makes a model API refuse the whole conversation.
fn image_type(file: &FileContent) -> Option<&'static str> {
    match Encoding::Base64.decode(file.content.get(..16)?.to_owned()).ok()?.as_slice() {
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
    description: "List a directory of a sandbox, with each entry's type and size. At most 300 entries are shown; to \
        search a large tree, run find or grep with run_command.",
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
