//! Commands and terminals. A command is a background execution, and a terminal is one that is kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_PAD_INDIFFERENT};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use sandlot_api::executions::{ExecRequest, ExecutionStatus, OutputStream, TerminalQuery};
use sandlot_api::files::Encoding;
use sandlot_api::processes::{SendSignal, Signal};
use sandlot_control::executions::Event;
use sandlot_control::processes::{Process, ProcessEvent, ProcessExit};
use sandlot_control::terminals::TerminalOptions;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{self as protocol, Failure};
use super::{Session, from_home};
use crate::AppState;
use crate::e2b::address::header_text;
use crate::e2b::errors::unsupported;
use crate::error::{ApiError, ApiResult};
use crate::extract::Json;

const SHORTEST_TIMEOUT_MS: u64 = 1000;
const LONGEST_TIMEOUT_MS: u64 = 86_400_000;

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pty {
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: Option<u16>,
    rows: Option<u16>,
}

/// The request of every call on a running process. Each reads the fields that it needs.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Call {
    process: Selector,
    pty: Pty,
    input: Input,
    signal: Option<Signal>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    pid: u32,
    tag: Option<String>,
}

/// In base64.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Input {
    stdin: Option<String>,
    pty: Option<String>,
}

impl Call {
    fn pid(&self) -> ApiResult<u32> {
        if self.process.tag.is_some() { Err(unsupported("process tags")) } else { Ok(self.process.pid) }
    }

    async fn find(&self, state: &AppState, session: &Session) -> ApiResult<Process> {
        Ok(state.control.processes.find_process(&session.caller, &session.id, self.pid()?).await?)
    }
}

impl Input {
    async fn send_to(self, process: &Process) -> ApiResult<()> {
        let text = self.stdin.or(self.pty).unwrap_or_default();
        let bytes = URL_SAFE_PAD_INDIFFERENT.decode(&text).or_else(|_| Encoding::Base64.decode(text));
        Ok(process.send_input(bytes.map_err(|_| ApiError::invalid("input is not base64"))?.into(), false).await?)
    }
}

fn event(kind: &str, fields: Value) -> Value {
    json!({ "event": { kind: fields } })
}

fn data(stream: OutputStream, is_terminal: bool, base64: String) -> Value {
    let name = match stream {
        _ if is_terminal => "pty",
        OutputStream::Stdout => "stdout",
        OutputStream::Stderr => "stderr",
    };
    event("data", json!({ name: base64 }))
}

fn gap(stream: OutputStream, is_terminal: bool, bytes: u64) -> Value {
    data(stream, is_terminal, STANDARD.encode(format!("\n[... {bytes} bytes omitted ...]\n")))
}

/// In the words of Go, which envd is written in.
fn end(exit: ProcessExit) -> Result<Value, Failure> {
    if exit.has_timed_out {
        return Err(Failure { code: "deadline_exceeded", message: "the command ran past its timeout".to_owned() });
    }
    let (code, status) = match exit.signal.as_deref() {
        None => (exit.code, format!("exit status {}", exit.code)),
        Some("SIGKILL") => (-1, "signal: killed".to_owned()),
        Some("SIGTERM") => (-1, "signal: terminated".to_owned()),
        Some(other) => (-1, format!("signal: {other}")),
    };
    let error = (code != 0).then_some(&status);
    Ok(event("end", json!({ "exitCode": code, "exited": exit.signal.is_none(), "status": status, "error": error })))
}

pub(super) async fn start(
    State(state): State<AppState>,
    session: Session,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    let Start { process, pty, tag, stdin } = protocol::only_message(body).await?;
    if tag.is_some() {
        return Err(unsupported("process tags"));
    }
    let env = session.env(process.envs);
    let Session { caller, id, user, cwd, .. } = session;
    // As in E2B, the call's deadline is the command's too, whether or not the client stays.
    let timeout_ms = header_text(&headers, "connect-timeout-ms").and_then(|text| text.parse::<u64>().ok());
    let timeout_ms =
        timeout_ms.filter(|ms| (1..=LONGEST_TIMEOUT_MS).contains(ms)).map(|ms| ms.max(SHORTEST_TIMEOUT_MS));
    let argv = Some([vec![process.cmd], process.args].concat());
    let cwd = process.cwd.filter(|cwd| !cwd.is_empty()).map(|cwd| from_home(&cwd)).or(cwd);

    if let Some(Pty { size: Size { cols, rows } }) = pty {
        let query = TerminalQuery { cols, rows, cwd, user, keep: Some(true), ..TerminalQuery::default() };
        let options = TerminalOptions { argv, env, timeout_ms };
        let terminal = state.control.terminals.open_terminal(&caller, &id, query, options).await?;
        return Ok(follow(&state, terminal.process.clone()));
    }
    let request = ExecRequest {
        argv,
        env,
        cwd,
        user,
        timeout_ms,
        open_stdin: stdin.unwrap_or(true),
        stream: true,
        background: true,
        encoding: Encoding::Base64,
        ..ExecRequest::default()
    };
    let attached = state.control.executions.start_execution(&caller, &id, request, None).await?;
    let messages = attached.events(state.shutdown.cancelled_owned()).flat_map(|event| stream::iter(translate(event)));
    Ok(protocol::reply(messages, event("keepalive", json!({}))))
}

fn translate(happened: sandlot_control::Result<Event>) -> Vec<Result<Value, Failure>> {
    match happened {
        Err(error) => vec![Err(error.into())],
        Ok(Event::Start(execution)) => vec![Ok(event("start", json!({ "pid": execution.pid })))],
        Ok(Event::Output(stream, chunk)) => {
            let gap = chunk.skipped.map(|bytes| gap(stream, false, bytes));
            gap.into_iter().chain([data(stream, false, chunk.data)]).map(Ok).collect()
        }
        Ok(Event::Exit(execution)) => vec![match execution.exit_code {
            Some(code) => end(ProcessExit {
                code,
                signal: execution.signal,
                has_timed_out: execution.status == ExecutionStatus::Timeout,
            }),
            None => Err(Failure { code: "unavailable", message: execution.message.unwrap_or_default() }),
        }],
    }
}

fn follow(state: &AppState, process: Arc<Process>) -> Response {
    let (start, is_terminal) = (event("start", json!({ "pid": process.pid })), process.is_terminal);
    let rest = state.until_shutdown(process.events()).map(move |happened| match happened? {
        ProcessEvent::Output(stream, bytes) => Ok(data(stream, is_terminal, STANDARD.encode(bytes))),
        ProcessEvent::Skipped(stream, bytes) => Ok(gap(stream, is_terminal, bytes)),
        ProcessEvent::Exit(exit) => end(exit),
    });
    protocol::reply(stream::iter([Ok(start)]).chain(rest), event("keepalive", json!({})))
}

pub(super) async fn connect(State(state): State<AppState>, session: Session, body: Body) -> ApiResult<Response> {
    let call: Call = protocol::only_message(body).await?;
    Ok(follow(&state, Arc::new(call.find(&state, &session).await?)))
}

pub(super) async fn list(State(state): State<AppState>, session: Session) -> ApiResult<Json<Value>> {
    let all = state.control.processes.list_processes(&session.caller, &session.id).await?;
    let processes = all.into_iter().map(|process| {
        let mut argv = process.argv.unwrap_or_else(|| Vec::from_iter(process.command)).into_iter();
        let (cmd, args) = (argv.next().unwrap_or_default(), Vec::from_iter(argv));
        json!({ "pid": process.pid, "config": { "cmd": cmd, "args": args, "cwd": process.cwd } })
    });
    Ok(Json(json!({ "processes": Vec::from_iter(processes) })))
}

pub(super) async fn update(
    State(state): State<AppState>,
    session: Session,
    Json(call): Json<Call>,
) -> ApiResult<Json<Value>> {
    let Size { cols, rows } = call.pty.size;
    call.find(&state, &session).await?.resize(cols.unwrap_or_default(), rows.unwrap_or_default()).await?;
    Ok(Json(json!({})))
}

pub(super) async fn send_input(
    State(state): State<AppState>,
    session: Session,
    Json(call): Json<Call>,
) -> ApiResult<Json<Value>> {
    let process = call.find(&state, &session).await?;
    call.input.send_to(&process).await?;
    Ok(Json(json!({})))
}

/// A keepalive has neither field.
#[derive(Deserialize)]
struct InputEvent {
    start: Option<Call>,
    data: Option<Call>,
}

pub(super) async fn stream_input(State(state): State<AppState>, session: Session, body: Body) -> ApiResult<Response> {
    let (mut events, mut process) = (protocol::messages::<InputEvent>(body), None);
    while let Some(InputEvent { start, data }) = events.try_next().await? {
        if let Some(start) = start {
            process = Some(start.find(&state, &session).await?);
        }
        if let Some(data) = data {
            let process = process.as_ref().ok_or_else(|| ApiError::invalid("the first message must be a start"))?;
            data.input.send_to(process).await?;
        }
    }
    Ok(protocol::reply(stream::iter([Ok(json!({}))]), Value::Null))
}

pub(super) async fn close_stdin(
    State(state): State<AppState>,
    session: Session,
    Json(call): Json<Call>,
) -> ApiResult<Json<Value>> {
    let process = call.find(&state, &session).await?;
    if process.is_terminal {
        return Err(ApiError::invalid("a terminal's input cannot be closed: send Ctrl-D"));
    }
    process.send_input(Default::default(), true).await?;
    Ok(Json(json!({})))
}

pub(super) async fn send_signal(
    State(state): State<AppState>,
    session: Session,
    Json(call): Json<Call>,
) -> ApiResult<Json<Value>> {
    let pid = call.pid()?;
    let signal = match call.signal.ok_or_else(|| ApiError::invalid("signal is required"))? {
        Signal::Name(name) => Signal::Name(name.trim_start_matches("SIGNAL_").to_owned()),
        number => number,
    };
    state.control.processes.signal_process(&session.caller, &session.id, pid, SendSignal { signal }).await?;
    Ok(Json(json!({})))
}
