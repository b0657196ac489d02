//! The tool that runs cells of code.

use rmcp::model::ContentBlock;
use sandlot_api::SandboxId;
use sandlot_api::files::Encoding;
use sandlot_api::interpreter::{CellResult, RunCode};
use serde_json::{Value, json};

use super::SANDBOX_ID;
use super::commands::ANSWER_AFTER_MS;
use super::files::{MAX_IMAGE_BYTES, image_type};
use crate::error::ApiError;
use crate::mcp::arguments::{Arguments, Kind, optional, required};
use crate::mcp::excerpt;
use crate::mcp::tool::{Call, Effect, Outcome, Tool, reply};

/// A cell's last results are the ones that are shown.
const MAX_RESULTS: usize = 20;
const MAX_IMAGES: usize = 8;
/// For the text of all results together, and again for an error's value and for its traceback.
const MAX_TEXT_BYTES: usize = 8000;

pub(super) const RUN: Tool = Tool {
    name: "run_code",
    title: "Run code",
    description: "Run a cell as in a notebook: variables, cd and export carry over to later calls. Returns the output, \
        the last expression's value and any error; charts come as images. Python and JavaScript need a sandbox created \
        with image=interpreter; bash works in any.",
    effect: Effect::Runs,
    parameters: &[
        SANDBOX_ID,
        required("code", Kind::Content, "The cell."),
        optional("language", Kind::Choice(&["python", "javascript", "bash"]), "python by default."),
        optional("context", Kind::Text, "A name, for a separate set of variables."),
        optional("timeout_ms", Kind::Integer, "Then it is interrupted, keeping the variables; 50000 by default."),
    ],
    run: |call, arguments| Box::pin(run(call, arguments)),
};

async fn run(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    let mut request: RunCode = arguments.into_request()?;
    request.timeout_ms.get_or_insert(ANSWER_AFTER_MS);
    let cell = call.state.shutdown.run_until_cancelled(control.interpreter.run_code(caller, &id, request)).await;
    let cell = cell.ok_or_else(|| ApiError::from(sandlot_core::Error::unavailable("the server is stopping")))??;

    let mut truncated = cell.truncated || cell.results.len() > MAX_RESULTS;
    let [stdout, stderr] = excerpt::cut_both([&cell.stdout, &cell.stderr].map(|it| (it.as_str(), it.len() as u64)));
    truncated |= stdout.gap.is_some() || stderr.gap.is_some();
    let mut cut = |text: &str, room| {
        let excerpt = excerpt::cut(text, text.len() as u64, room);
        truncated |= excerpt.gap.is_some();
        excerpt.text
    };
    let error = cell.error.map(|error| {
        let [name, value, traceback] = [error.name, error.value, error.traceback].map(|it| cut(&it, MAX_TEXT_BYTES));
        json!({"name": name, "value": value, "traceback": traceback})
    });
    let shown = &cell.results[cell.results.len().saturating_sub(MAX_RESULTS)..];
    let (mut results, mut images) = (Vec::new(), Vec::new());
    for CellResult(data) in shown {
        let text = |media_type: &str| data.get(media_type).and_then(Value::as_str);
        let mut result = json!({});
        if let Some(name) = ["text/markdown", "text/plain", "text/html"].into_iter().find(|name| text(name).is_some()) {
            result[name] = cut(text(name).unwrap_or_default(), MAX_TEXT_BYTES / shown.len()).into();
        }
        if let Some(name) = ["image/png", "image/jpeg"].into_iter().find(|name| text(name).is_some()) {
            result[name] = attach(text(name).unwrap_or_default(), &mut images).into();
        }
        results.push(result);
    }
    let mut outcome = reply(json!({
        "context": cell.context, "stdout": stdout.text, "stderr": stderr.text, "results": results, "error": error,
        "truncated": truncated,
    }))?;
    outcome.content.extend(images);
    Ok(outcome)
}

/// Adds an image that a model can take. Returns what stands in the result in place of its bytes.
fn attach(base64: &str, images: &mut Vec<ContentBlock>) -> String {
    let bytes = Encoding::Base64.decode(base64.to_owned()).unwrap_or_default();
    let base64 = Encoding::Base64.encode(&bytes);
    match image_type(&base64) {
        None => "left out: it is not an image".to_owned(),
        Some(_) if bytes.len() as u64 > MAX_IMAGE_BYTES => format!("left out: it is over {MAX_IMAGE_BYTES} bytes"),
        Some(_) if images.len() == MAX_IMAGES => format!("left out: a call shows {MAX_IMAGES} images"),
        Some(media_type) => {
            images.push(ContentBlock::image(base64, media_type));
            format!("attached as image {}", images.len())
        }
    }
}
