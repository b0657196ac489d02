//! Tools that run commands.

use std::time::Duration;

use futures_util::stream;
use sandlot_api::executions::{
    ExecRequest, Execution, ExecutionQuery, ExecutionStatus, OutputQuery, OutputStream, StdinQuery,
};
use sandlot_api::files::Encoding;
use sandlot_api::{ErrorKind, ExecutionId, SandboxId};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::SANDBOX_ID;
use crate::error::ApiError;
use crate::mcp::arguments::{Arguments, Kind, optional, required};
use crate::mcp::excerpt::{self, MAX_OUTPUT_BYTES};
use crate::mcp::tool::{Call, Effect, Outcome, Tool, pick, reply};

/// Clients give up on a call at 60 s.
pub(super) const ANSWER_AFTER_MS: u64 = 50_000;
/// For a command that may be answered early.
const DEFAULT_TIMEOUT_MS: u64 = 600_000;
/// The REST API's message blames `timeout_ms`, which a model may never have set.
const TIMED_OUT: &str = "it ran past its time limit, and all its processes were killed";

pub(super) const RUN: Tool = Tool {
    name: "run_command",
    title: "Run a command",
    description: "Run a shell command in a sandbox and return exit_code, stdout and stderr. Each call is a fresh shell \
        with no terminal: files persist, but cd and export do not. There is no sudo; pass user=root for apt-get. For a \
        server, a job of over 10 minutes or a program that asks for input, pass background=true. If status is \
        `running`, wait with get_execution and do not run it again.",
    effect: Effect::Runs,
    parameters: &[
        SANDBOX_ID,
        optional("command", Kind::Text, "A shell command line. Give this or argv."),
        optional("argv", Kind::TextList, "A program and its arguments, which no shell parses. Safe for any text."),
        optional("cwd", Kind::Text, "The directory to run in."),
        optional("env", Kind::TextMap, "Variables for this command."),
        optional("stdin", Kind::Content, "Its input; none by default."),
        optional("user", Kind::Text, "Whom to run as, such as root."),
        optional("background", Kind::Boolean, "Answer at once and leave it running, with no time limit by default."),
        optional(
            "timeout_ms",
            Kind::Integer,
            "Wait this long, then kill it: 1000 to 600000. Best left out: the call then answers within 50 s.",
        ),
    ],
    run: |call, arguments| Box::pin(run(call, arguments)),
};

async fn run(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    let mut request: ExecRequest = arguments.into_request()?;
    request.open_stdin = request.background && request.stdin.is_none();
    let may_answer_early = !request.background && request.timeout_ms.is_none();
    if may_answer_early {
        request.timeout_ms = Some(DEFAULT_TIMEOUT_MS);
    }
    let early = sleep(Duration::from_millis(ANSWER_AFTER_MS));
    // A command that is answered as running goes on; one whose call is dropped is stopped.
    let give_up = async {
        tokio::select! {
            () = early, if may_answer_early => {}
            () = call.state.shutdown.cancelled() => {}
        }
    };
    reply(describe(&control.executions.start_execution(caller, &id, request, None).await?.wait(give_up).await))
}

pub(super) const GET_EXECUTION: Tool = Tool {
    name: "get_execution",
    title: "Check or stop a command",
    description: "Show a command's status and its output so far. It can also send input, wait for the end, page through \
        output that was cut, or kill the command.",
    effect: Effect::Runs,
    parameters: &[
        required("execution_id", Kind::Text, "From run_command."),
        optional("sandbox_id", Kind::Text, "Not needed."),
        optional("stdin", Kind::Content, "Input for a background command. End a line with a newline."),
        optional("close_stdin", Kind::Boolean, "End its input."),
        optional("wait_ms", Kind::Integer, "Wait up to this long for it to finish. Stay at 50000 or less."),
        optional("offset", Kind::Integer, "Read up to 20 KB of one stream, from this byte on."),
        optional("stream", Kind::Choice(&["stdout", "stderr"]), "Which stream to page; stdout by default."),
        optional("stop", Kind::Boolean, "Kill the command."),
    ],
    run: |call, arguments| Box::pin(get_execution(call, arguments)),
};

async fn get_execution(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: ExecutionId = arguments.take("execution_id")?;
    if let Some(sandbox) = arguments.take::<Option<SandboxId>>("sandbox_id")?
        && control.executions.execution(caller, &id, ExecutionQuery::default()).await?.sandbox_id != sandbox
    {
        return Err(ApiError::invalid("sandbox_id: the execution belongs to another sandbox"));
    }
    let (stdin, close): (Option<String>, Option<bool>) = (arguments.take("stdin")?, arguments.take("close_stdin")?);
    if stdin.is_some() || close == Some(true) {
        let (query, input) = (StdinQuery { close: close == Some(true) }, stream::iter(stdin.map(|it| Ok(it.into()))));
        control.executions.write_stdin(caller, &id, query, input).await.map_err(|error| match error.kind() {
            ErrorKind::Conflict => error.context("stdin: only a running command with background=true takes input"),
            _ => error,
        })?;
    }
    let (offset, stream): (Option<u64>, Option<OutputStream>) = (arguments.take("offset")?, arguments.take("stream")?);
    let execution = match arguments.take("stop")? {
        Some(true) => control.executions.stop_execution(caller, &id).await?,
        _ => control.executions.execution(caller, &id, arguments.into_request()?).await?,
    };
    if offset.is_none() && stream.is_none() {
        return reply(describe(&execution));
    }
    let query = OutputQuery {
        stream: stream.unwrap_or_default(),
        offset: offset.unwrap_or(0),
        limit: Some(MAX_OUTPUT_BYTES as u64),
        encoding: Some(Encoding::Utf8),
        ..OutputQuery::default()
    };
    let mut page = json!(control.executions.execution_output(caller, &id, query).await?.encode(Encoding::Utf8));
    page["stream"] = json!(query.stream);
    page["status"] = json!(execution.status);
    page["exit_code"] = json!(execution.exit_code);
    reply(page)
}

fn describe(execution: &Execution) -> Value {
    let (mut result, gaps) = outcome(execution);
    result["execution_id"] = execution.id.as_str().into();
    result["id"] = execution.id.as_str().into();
    let mut hints: Vec<_> = gaps
        .into_iter()
        .map(|(stream, offset)| {
            format!("For more {stream}, call get_execution with stream={stream} and offset={offset}.")
        })
        .collect();
    if execution.status == ExecutionStatus::Running {
        hints.push(format!(
            "It is still running. Call get_execution with this execution_id to see its output, with \
             wait_ms={ANSWER_AFTER_MS} to wait for its end, or with stop=true to kill it."
        ));
    }
    if execution.status == ExecutionStatus::Timeout && !execution.background {
        result["message"] = format!("{TIMED_OUT}. For a long job, pass background=true, which has no limit").into();
    }
    if !hints.is_empty() {
        result["hint"] = hints.join(" ").into();
    }
    result
}

/// How a command ended and what it printed, with the name and the offset of each stream that was cut.
pub(super) fn outcome(execution: &Execution) -> (Value, Vec<(&'static str, usize)>) {
    let mut result = pick(execution, &["status", "signal", "message", "duration_ms"]);
    result["exit_code"] = execution.exit_code.into();
    if execution.status == ExecutionStatus::Timeout {
        result["message"] = TIMED_OUT.into();
    }
    let streams = [(&*execution.stdout, execution.stdout_bytes), (&*execution.stderr, execution.stderr_bytes)];
    let mut gaps = Vec::new();
    for (name, excerpt) in ["stdout", "stderr"].into_iter().zip(excerpt::cut_both(streams)) {
        result[name] = excerpt.text.into();
        gaps.extend(excerpt.gap.map(|offset| (name, offset)));
    }
    result["truncated"] = (execution.truncated || !gaps.is_empty()).into();
    for (name, _) in [("out_of_memory", execution.out_of_memory), ("lossy", execution.lossy)].iter().filter(|it| it.1) {
        result[name] = true.into();
    }
    (result, gaps)
}
