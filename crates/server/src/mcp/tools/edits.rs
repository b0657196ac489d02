//! The tool that changes part of a file.

use std::sync::LazyLock;

use sandlot_api::files::{Encoding, FileContent, FileQuery, WriteFile};
use sandlot_api::{ErrorKind, SandboxId};
use sandlot_core::KeyedLock;
use serde_json::json;

use super::SANDBOX_ID;
use super::files::{PATH, USER};
use crate::error::ApiError;
use crate::mcp::arguments::{Arguments, Kind, optional, required};
use crate::mcp::replacement::replace;
use crate::mcp::tool::{Call, Effect, Outcome, Tool, reply};

const MAX_FILE_BYTES: usize = 4 << 20;

/// By sandbox. Models send several edits of one file at once, and each must see the one before.
static EDITING: LazyLock<KeyedLock> = LazyLock::new(KeyedLock::default);

pub(super) const EDIT: Tool = Tool {
    name: "edit_file",
    title: "Edit a file",
    description: "Replace text in a file. Nothing changes unless old_text matches exactly once, or replace_all is set. \
        The file keeps its line ends and encoding.",
    effect: Effect::Changes,
    parameters: &[
        SANDBOX_ID,
        PATH,
        required("old_text", Kind::Content, "The exact text, with its indentation."),
        required("new_text", Kind::Content, "What takes its place."),
        optional("replace_all", Kind::Boolean, "Replace every match."),
        USER,
    ],
    run: |call, arguments| Box::pin(edit(call, arguments)),
};

async fn edit(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    let (old, new): (String, String) = (arguments.take("old_text")?, arguments.take("new_text")?);
    let all = arguments.take::<Option<bool>>("replace_all")?.unwrap_or(false);
    let (encoding, limit) = (Encoding::Base64, Some(MAX_FILE_BYTES as u64));
    let query = FileQuery { encoding, limit, ..arguments.into_request()? };
    let user = query.user.clone();

    let _editing = EDITING.lock(id.as_str()).await;
    let FileContent { path, content, next_offset, .. } = control.files.read_file(caller, &id, query).await?;
    let unchanged = |kind, problem: String| ApiError::new(kind, format!("{path} is unchanged: {problem}"));
    if next_offset.is_some() {
        let problem = format!("it is over {} MiB, so edit it with run_command", MAX_FILE_BYTES >> 20);
        return Err(unchanged(ErrorKind::PayloadTooLarge, problem));
    }
    let bytes = encoding.decode(content).map_err(|cause| sandlot_core::Error::internal("reading a file", cause))?;
    let replaced = tokio::task::spawn_blocking(move || replace(&bytes, &old, &new, all, MAX_FILE_BYTES)).await;
    let replaced = replaced.map_err(|cause| sandlot_core::Error::internal("editing a file", cause))?;
    let replaced = replaced.map_err(|problem| unchanged(ErrorKind::InvalidRequest, problem))?;
    let write = WriteFile { path, content: encoding.encode(&replaced.bytes), encoding, mode: None, user };
    let mut result = json!(control.files.write_file(caller, &id, write).await?);
    result["replacements"] = replaced.count.into();
    result["line"] = replaced.line.into();
    reply(result)
}
