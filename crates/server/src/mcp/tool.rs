//! What a tool is made of, and the shape of its result.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rmcp::model::{self, CallToolResult, ToolAnnotations};
use sandlot_api::ProjectId;
use sandlot_control::{Caller, Control, Progress};
use serde::Serialize;
use serde_json::{Value, json};

use super::arguments::{self, Arguments, Parameter};
use crate::AppState;
use crate::error::{ApiError, ApiResult};

pub(super) struct Tool {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    /// Written for a model: when to use the tool, and what tends to go wrong.
    pub(super) description: &'static str,
    pub(super) effect: Effect,
    pub(super) parameters: &'static [Parameter],
    pub(super) run: fn(Call, Arguments) -> BoxFuture<'static, Outcome>,
}

/// What a client may assume when it decides whether to ask its user first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Reads,
    /// Each call adds something and takes nothing away.
    Adds,
    /// Makes something reachable from outside; a second call changes nothing.
    Publishes,
    /// Overwrites or removes; a second call changes nothing.
    Replaces,
    /// Overwrites, and a second call may overwrite more.
    Changes,
    /// Runs code, which may change the sandbox and use the network.
    Runs,
}

impl Tool {
    pub(super) fn describe(&self) -> model::Tool {
        let annotations = ToolAnnotations::with_title(self.title)
            .read_only(self.effect == Effect::Reads)
            .destructive(matches!(self.effect, Effect::Replaces | Effect::Changes | Effect::Runs))
            .idempotent(matches!(self.effect, Effect::Reads | Effect::Publishes | Effect::Replaces))
            .open_world(matches!(self.effect, Effect::Publishes | Effect::Runs));
        model::Tool::new(self.name, self.description, Arc::new(arguments::schema(self.parameters)))
            .with_title(self.title)
            .with_annotations(annotations)
    }
}

/// Who calls a tool, and where.
pub(super) struct Call {
    pub(super) state: AppState,
    /// The error is the answer of every tool that needs a key.
    pub(super) caller: ApiResult<Caller>,
    pub(super) project: Option<ProjectId>,
    pub(super) progress: Progress,
}

impl Call {
    pub(super) fn authorised(&self) -> ApiResult<(&Arc<Control>, &Caller)> {
        Ok((&self.state.control, self.caller.as_ref().map_err(ApiError::clone)?))
    }
}

pub(super) type Outcome = ApiResult<CallToolResult>;

/// An object, given as `structuredContent` and as text.
pub(super) fn reply(object: Value) -> Outcome {
    Ok(CallToolResult::structured(object))
}

/// A failure is a result and not a protocol error, so that the model reads it.
pub(super) fn failure(error: &ApiError) -> CallToolResult {
    CallToolResult::structured_error(json!({"error": {"type": error.kind, "message": error.message}}))
}

/// The named fields of a REST reply, less those that are null.
pub(super) fn pick(reply: &impl Serialize, names: &[&str]) -> Value {
    let mut whole = json!(reply);
    names.iter().map(|&name| (name, whole[name].take())).filter(|(_, value)| !value.is_null()).collect()
}
