//! The cps profile: eight tools with fixed names and arguments, all acting as the sandbox's root.

use std::ops::RangeInclusive;

use sandlot_api::SandboxId;
use sandlot_api::executions::ExecRequest;
use sandlot_api::files::{FileQuery, WriteFile};
use sandlot_api::sandboxes::{CreateSandbox, ForkSandbox, ListSandboxes};
use serde_json::json;

use super::sandboxes::{self, summary};
use super::{SANDBOX_ID, commands, files};
use crate::error::ApiError;
use crate::mcp::arguments::{Arguments, Kind, Parameter, optional, required};
use crate::mcp::tool::{Call, Outcome, Tool, reply};

const TIMEOUT_SECONDS: RangeInclusive<u64> = 1..=600;
const DEFAULT_TIMEOUT_SECONDS: u64 = 60;
/// Larger than a page of the default profile, because this `read_file` has no offset.
const MAX_READ_BYTES: u64 = 1 << 20;
const LIST_PAGE_SIZE: u32 = 100;

const TTL: Parameter = optional("ttl_seconds", Kind::Integer, "Its lifetime: 1 to 2592000, and 900 by default.");

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        description: "Create an isolated Linux machine in which you are root, and return its sandbox_id once it is \
            ready. The default image is Debian with Python, Node, git, curl and a C compiler, with internet access. It \
            is deleted with all its files after ttl_seconds. Reuse one sandbox for a task, and call destroy when done.",
        parameters: &[optional("image", Kind::Text, "A container image, such as python:3.13."), TTL],
        run: |call, arguments| Box::pin(create(call, arguments)),
        ..sandboxes::CREATE
    },
    Tool {
        name: "run",
        description: "Run a program as root, wait for it, and return exit_code, stdout and stderr. No shell parses the \
            arguments: for pipes, variables or cd, use [\"sh\", \"-c\", \"...\"]. Start a server with [\"sh\", \"-c\", \
            \"CMD >/tmp/log 2>&1 &\"]. Nothing can answer a prompt. Output beyond 20 KB is cut to its start and end.",
        parameters: &[
            SANDBOX_ID,
            required("command", Kind::TextList, "The program and its arguments, such as [\"python3\", \"app.py\"]."),
            optional("timeout_secs", Kind::Integer, "Then it is killed, with exit_code 124: 1 to 600; 60 by default."),
        ],
        run: |call, arguments| Box::pin(run(call, arguments)),
        ..commands::RUN
    },
    Tool {
        description: "Create or replace a text file, making missing directories. Prefer it to echo: nothing needs quoting.",
        parameters: &[SANDBOX_ID, files::PATH, files::CONTENT],
        run: |call, arguments| Box::pin(write(call, arguments)),
        ..files::WRITE
    },
    Tool {
        description: "Read a text file, up to 1 MiB; for part of a large one, run head, tail or sed. A PNG, JPEG, GIF \
            or WebP file comes as an image. For other binary files, run base64.",
        parameters: &[SANDBOX_ID, files::PATH],
        run: |call, arguments| Box::pin(read(call, arguments)),
        ..files::READ
    },
    Tool {
        name: "expose",
        description: "Get a URL at which the user can open a web server that runs in the sandbox. Start the server \
            first; it may listen on localhost. Anyone who has the URL can use it until the sandbox ends.",
        ..sandboxes::EXPOSE
    },
    Tool {
        description: "Copy a sandbox's disk into a new sandbox and return its sandbox_id. Processes and URLs are not \
            copied, and the original goes on unchanged. Fork before a risky step, or to try several approaches.",
        parameters: &[SANDBOX_ID, TTL],
        run: |call, arguments| Box::pin(fork(call, arguments)),
        ..sandboxes::FORK
    },
    Tool { name: "destroy", ..sandboxes::DESTROY },
    Tool {
        description: "List the project's sandboxes. Leave alone those that you did not create.",
        parameters: &[],
        run: |call, _| Box::pin(list(call)),
        ..sandboxes::LIST
    },
];

fn root() -> Option<String> {
    Some("root".to_owned())
}

async fn create(call: Call, arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let request = CreateSandbox { user: root(), project_id: call.project.clone(), ..arguments.into_request()? };
    reply(summary(&control.creation.create_sandbox(caller, request, None, &call.progress).await?.value))
}

async fn run(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    // Checked here too, so that the errors name this profile's arguments.
    let seconds = arguments.take::<Option<u64>>("timeout_secs")?.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    if !TIMEOUT_SECONDS.contains(&seconds) {
        let (least, most) = TIMEOUT_SECONDS.into_inner();
        return Err(ApiError::invalid(format!("timeout_secs: must be from {least} to {most}")));
    }
    let argv: Vec<String> = arguments.take("command")?;
    if argv.is_empty() {
        return Err(ApiError::invalid("command: must name a program"));
    }
    let request =
        ExecRequest { argv: Some(argv), timeout_ms: Some(seconds * 1000), user: root(), ..Default::default() };
    let (mut result, gaps) = commands::outcome(&control.executions.exec(caller, &id, request).await?);
    if !gaps.is_empty() {
        result["hint"] = "To see it all, send the output to a file with sh -c, then run grep or sed on that.".into();
    }
    reply(result)
}

async fn write(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    reply(json!(control.files.write_file(caller, &id, WriteFile { user: root(), ..arguments.into_request()? }).await?))
}

async fn read(call: Call, mut arguments: Arguments) -> Outcome {
    let id: SandboxId = arguments.take("sandbox_id")?;
    let query = FileQuery { user: root(), limit: Some(MAX_READ_BYTES), ..arguments.into_request()? };
    files::read_or_show(&call, &id, query, |offset| format!("For the rest, run tail -c +{} PATH.", offset + 1)).await
}

async fn fork(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    let request = ForkSandbox { memory: Some(false), ..arguments.into_request()? };
    reply(
        control
            .sandboxes
            .fork_sandbox(caller, &id, request, None)
            .await?
            .value
            .first()
            .map(summary)
            .unwrap_or_default(),
    )
}

async fn list(call: Call) -> Outcome {
    let (control, caller) = call.authorised()?;
    let project_id = Some(call.project.clone().unwrap_or_else(|| caller.project().clone()));
    let mut query = ListSandboxes { project_id, limit: Some(LIST_PAGE_SIZE), ..ListSandboxes::default() };
    let mut sandboxes = Vec::new();
    loop {
        let page = control.sandboxes.list_sandboxes(caller, query.clone()).await?;
        sandboxes.extend(page.data.iter().map(summary));
        if !page.has_more {
            return reply(json!({ "sandboxes": sandboxes }));
        }
        query.starting_after = page.next_cursor;
    }
}
