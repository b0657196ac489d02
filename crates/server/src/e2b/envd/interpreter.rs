//! The code interpreter, which E2B serves on a port of its own: cells, with their output as lines of JSON, and contexts.

use std::collections::BTreeMap;
use std::io;

use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{StatusCode, header};
use sandlot_api::Timestamp;
use sandlot_api::executions::OutputStream;
use sandlot_api::interpreter::{
    CHART_MEDIA_TYPE, CodeContext, CreateContext, Language, ResultEvent, RunCode, TABLE_MEDIA_TYPE,
};
use sandlot_control::e2b::Proof;
use sandlot_control::interpreter::{Event, MAX_TIMEOUT_MS};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::connect::KEEPALIVE;
use super::{Session, access_token, from_home};
use crate::AppState;
use crate::e2b::address::{TRAFFIC_TOKEN_HEADER, header_text};
use crate::e2b::errors::{OtherFields, is_sandbox_gone, refuse_others, unsupported};
use crate::error::{ApiError, ApiResult};
use crate::extract::{Json, Path};

/// The field of a result for each media type. Any other goes in `extra`.
const FORMATS: [(&str, &str); 12] = [
    ("text", "text/plain"),
    ("html", "text/html"),
    ("markdown", "text/markdown"),
    ("svg", "image/svg+xml"),
    ("png", "image/png"),
    ("jpeg", "image/jpeg"),
    ("pdf", "application/pdf"),
    ("latex", "text/latex"),
    ("json", "application/json"),
    ("javascript", "application/javascript"),
    ("data", TABLE_MEDIA_TYPE),
    ("chart", CHART_MEDIA_TYPE),
];
/// E2B always has a context for each of these. Here the first cell makes it.
const ALWAYS_THERE: [Language; 2] = [Language::Python, Language::Javascript];

/// Clients send no access token when they manage contexts, so these calls are open as the sandbox's ports are.
pub(super) struct Visitor(Session);

impl FromRequestParts<AppState> for Visitor {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &AppState) -> ApiResult<Self> {
        let visitor = Proof::Visitor(header_text(&head.headers, TRAFFIC_TOKEN_HEADER).map(str::to_owned));
        Session::admit(head, state, access_token(head).unwrap_or(visitor)).await.map(Self)
    }
}

fn language(name: Option<&str>) -> ApiResult<Option<Language>> {
    Ok(match name.unwrap_or_default().trim().to_lowercase().as_str() {
        "" => None,
        "python" => Some(Language::Python),
        "javascript" | "js" | "typescript" | "ts" => Some(Language::Javascript),
        "bash" => Some(Language::Bash),
        other => {
            return Err(unsupported(&format!("kernel for {other:.40}: use python, javascript, typescript or bash")));
        }
    })
}

fn describe(context: &CodeContext) -> Value {
    json!({ "id": context.name, "language": context.language, "cwd": context.cwd })
}

async fn contexts(state: &AppState, session: &Session) -> ApiResult<Vec<CodeContext>> {
    Ok(state.control.interpreter.list_contexts(&session.caller, &session.id).await?.data)
}

/// Fails for a context that does not exist. Returns false for a default one that no cell has made yet.
async fn check_context(state: &AppState, session: &Session, id: &str) -> ApiResult<bool> {
    match contexts(state, session).await?.iter().any(|context| context.name == id) {
        false if !ALWAYS_THERE.iter().any(|language| language.name() == id) => {
            Err(ApiError::not_found(format!("Context {id:.80} not found")))
        }
        has_begun => Ok(has_begun),
    }
}

#[derive(Deserialize)]
pub(super) struct Execute {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    others: OtherFields,
}

/// The client keeps the time limit: when it hangs up, the cell is interrupted.
pub(super) async fn execute(
    State(state): State<AppState>,
    session: Session,
    Json(call): Json<Execute>,
) -> ApiResult<Response> {
    refuse_others(&call.others)?;
    if let Some(id) = &call.context_id {
        // A cell would make a context that is missing, and run without the variables that it counts on.
        check_context(&state, &session, id).await?;
    }
    let request = RunCode {
        code: call.code,
        language: language(call.language.as_deref())?,
        context: call.context_id,
        timeout_ms: Some(MAX_TIMEOUT_MS),
        env: session.env(call.env_vars.unwrap_or_default()),
        stream: true,
    };
    let Session { caller, id, cwd, .. } = &session;
    let cell = state.control.interpreter.start_cell_in(caller, id, request, cwd.as_deref()).await?;
    let lines = stream::unfold(state.until_shutdown(cell.events()).boxed(), |mut events| async {
        let messages = match tokio::time::timeout(KEEPALIVE, events.next()).await {
            Err(_) => Ok(vec![json!({ "type": "keepalive" })]),
            Ok(event) => event?.map(translate).or_else(|error| cut_short(error.into())),
        };
        Some((
            messages.map(|messages| String::from_iter(messages.iter().map(|message| format!("{message}\n")))),
            events,
        ))
    });
    let headers = [(header::CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(lines)).into_response())
}

/// Clients learn that a sandbox has ended from a connection that breaks.
fn cut_short(error: ApiError) -> io::Result<Vec<Value>> {
    if is_sandbox_gone(&error) {
        return Err(io::Error::other(error));
    }
    Ok(vec![json!({ "type": "error", "name": "ExecutionAborted", "value": error.message, "traceback": "" })])
}

fn translate(event: Event) -> Vec<Value> {
    match event {
        Event::Output(stream, text) => {
            let kind = if matches!(stream, OutputStream::Stdout) { "stdout" } else { "stderr" };
            vec![json!({ "type": kind, "text": text, "timestamp": Timestamp::now().as_microsecond() * 1000 })]
        }
        Event::Result(result) => vec![describe_result(result)],
        Event::Exit(cell) => {
            let count =
                cell.execution_count.map(|count| json!({ "type": "number_of_executions", "execution_count": count }));
            let error = cell.error.map(
                |error| json!({ "type": "error", "name": error.name, "value": error.value, "traceback": error.traceback }),
            );
            count.into_iter().chain(error).chain([json!({ "type": "end_of_execution" })]).collect()
        }
    }
}

fn describe_result(ResultEvent { data, is_main }: ResultEvent) -> Value {
    let mut others = data.0;
    let known =
        FORMATS.iter().filter_map(|(field, media_type)| Some(((*field).to_owned(), others.remove(*media_type)?)));
    let mut result = Value::from(Map::from_iter(known));
    // E2B shows a string without its quotes.
    let text = result["text"].as_str().unwrap_or_default();
    if let Some(inner) = ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)) {
        result["text"] = inner.into();
    }
    (result["type"], result["is_main_result"]) = (json!("result"), json!(is_main));
    result["extra"] = others.into();
    result
}

#[derive(Deserialize)]
pub(super) struct NewContext {
    language: Option<String>,
    cwd: Option<String>,
    #[serde(flatten)]
    others: OtherFields,
}

pub(super) async fn create_context(
    State(state): State<AppState>,
    Visitor(session): Visitor,
    Json(call): Json<NewContext>,
) -> ApiResult<Json<Value>> {
    refuse_others(&call.others)?;
    let cwd = call.cwd.map(|cwd| from_home(&cwd)).or(session.cwd);
    let request = CreateContext { language: language(call.language.as_deref())?, cwd, ..CreateContext::default() };
    Ok(Json(describe(&state.control.interpreter.create_context(&session.caller, &session.id, request).await?)))
}

pub(super) async fn list_contexts(State(state): State<AppState>, Visitor(session): Visitor) -> ApiResult<Json<Value>> {
    let begun = contexts(&state, &session).await?;
    let waiting = ALWAYS_THERE.iter().filter(|language| !begun.iter().any(|context| context.name == language.name()));
    let cwd = session.cwd.as_deref().unwrap_or(".");
    let waiting = waiting.map(|language| json!({ "id": language, "language": language, "cwd": cwd }));
    Ok(Json(waiting.chain(begun.iter().map(describe)).collect()))
}

pub(super) async fn restart_context(
    State(state): State<AppState>,
    Visitor(session): Visitor,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    if check_context(&state, &session, &id).await? {
        state.control.interpreter.restart_context(&session.caller, &session.id, &id).await?;
    }
    Ok(StatusCode::OK)
}

pub(super) async fn delete_context(
    State(state): State<AppState>,
    Visitor(session): Visitor,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    if check_context(&state, &session, &id).await? {
        state.control.interpreter.delete_context(&session.caller, &session.id, &id).await?;
    }
    Ok(StatusCode::OK)
}
