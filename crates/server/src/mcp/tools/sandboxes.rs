//! Tools for a sandbox's life and its previews.

use sandlot_api::SandboxId;
use sandlot_api::sandboxes::{CreateSandbox, ListSandboxes, Sandbox};
use serde_json::{Value, json};

use super::SANDBOX_ID;
use crate::mcp::arguments::{Arguments, Kind, Parameter, optional, required};
use crate::mcp::tool::{Call, Effect, Outcome, Tool, pick, reply};

const NETWORK: &[Parameter] = &[
    optional("default", Kind::Choice(&["allow", "deny"]), "For hosts on neither list; deny if `allow` is given."),
    optional("allow", Kind::TextList, "Host names, such as example.com or *.example.com."),
    optional("deny", Kind::TextList, "Host names that are refused."),
];

pub(super) const CREATE: Tool = Tool {
    name: "create_sandbox",
    title: "Create a sandbox",
    description: "Create an isolated Linux machine and return its sandbox_id once it is ready. No argument is needed: \
        the default is Debian with Python, pip, Node, npm, git, curl and a C compiler, with internet access, working \
        in /workspace as an unprivileged user. It is deleted with all its files at expires_at. Reuse one for a \
        whole task, and call destroy_sandbox when done.",
    effect: Effect::Adds,
    parameters: &[
        optional("name", Kind::Text, "To recognise it by."),
        optional("size", Kind::Text, "small (the default), medium or large."),
        optional("timeout_minutes", Kind::Integer, "Its lifetime: 1 to 43200, and 15 by default."),
        optional("ttl_seconds", Kind::Integer, "Its lifetime in seconds, in place of timeout_minutes."),
        optional("image", Kind::Text, "interpreter (for run_code, with pandas and matplotlib), or a container image."),
        optional("snapshot_id", Kind::Text, "Start from this snapshot, with its processes running."),
        optional("cpus", Kind::Integer, "In place of the size's."),
        optional("memory_mib", Kind::Integer, "In place of the size's."),
        optional("disk_gib", Kind::Integer, "In place of the size's."),
        optional("user", Kind::Text, "Whom commands and file calls run as, such as root."),
        optional("env", Kind::TextMap, "Variables for every command."),
        optional("labels", Kind::TextMap, "Tags to filter list_sandboxes by."),
        optional("network", Kind::Object(NETWORK), "Limits what it can reach. The default is the public internet."),
        optional("idle_pause_seconds", Kind::Integer, "Pause it after this long unused. Any call wakes it."),
        optional("project_id", Kind::Text, "A project's id or name."),
    ],
    run: |call, arguments| Box::pin(create(call, arguments)),
};

async fn create(call: Call, arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let mut request: CreateSandbox = arguments.into_request()?;
    request.project_id = request.project_id.or_else(|| call.project.clone());
    reply(whole(&control.creation.create_sandbox(caller, request, None, &call.progress).await?.value))
}

pub(super) const GET: Tool = Tool {
    name: "get_sandbox",
    title: "Show a sandbox",
    description: "Show a sandbox's status, resources and deadline, or why it ended. Any command wakes a paused one.",
    effect: Effect::Reads,
    parameters: &[SANDBOX_ID],
    run: |call, arguments| Box::pin(get(call, arguments)),
};

async fn get(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    reply(whole(&control.sandboxes.get_sandbox(caller, &arguments.take("sandbox_id")?).await?))
}

pub(super) const LIST: Tool = Tool {
    name: "list_sandboxes",
    title: "List sandboxes",
    description: "List sandboxes, newest first. Leave alone those that you did not create.",
    effect: Effect::Reads,
    parameters: &[
        optional("limit", Kind::Integer, "1 to 100; 20 by default."),
        optional("starting_after", Kind::Text, "The next_cursor of the page before."),
        optional("include_deleted", Kind::Boolean, "List ended sandboxes too."),
        optional("label", Kind::Text, "Only those with this key=value label."),
        optional("status", Kind::Text, "Only those with this status, such as running or paused."),
    ],
    run: |call, arguments| Box::pin(list(call, arguments)),
};

async fn list(call: Call, arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let query = ListSandboxes { project_id: call.project.clone(), ..arguments.into_request()? };
    let page = control.sandboxes.list_sandboxes(caller, query).await?;
    reply(json!({"data": summaries(&page.data), "has_more": page.has_more, "next_cursor": page.next_cursor}))
}

pub(super) const EXTEND: Tool = Tool {
    name: "extend_sandbox",
    title: "Extend a sandbox",
    description: "Add time to a sandbox's deadline. Call it before expires_at: an expired sandbox cannot be brought back.",
    effect: Effect::Adds,
    parameters: &[SANDBOX_ID, optional("additional_minutes", Kind::Integer, "1 to 43200; 15 by default.")],
    run: |call, arguments| Box::pin(extend(call, arguments)),
};

async fn extend(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    reply(whole(&control.sandboxes.extend_sandbox(caller, &id, arguments.into_request()?).await?))
}

pub(super) const FORK: Tool = Tool {
    name: "fork_sandbox",
    title: "Fork a sandbox",
    description: "Copy a running sandbox with its files, memory and processes; the original goes on unchanged. Set up \
        once, then try approaches side by side. Each copy must be destroyed on its own. Secrets are copied; URLs are not.",
    effect: Effect::Adds,
    parameters: &[
        SANDBOX_ID,
        optional("count", Kind::Integer, "How many copies: 1 to 100, and 1 by default."),
        optional("memory", Kind::Boolean, "With false, only the files are copied and no process runs."),
        optional("ttl_seconds", Kind::Integer, "Each copy's lifetime; 900 by default."),
    ],
    run: |call, arguments| Box::pin(fork(call, arguments)),
};

async fn fork(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    let children = control.sandboxes.fork_sandbox(caller, &id, arguments.into_request()?, None).await?.value;
    let mut result = json!({"data": summaries(&children)});
    if let [only] = children.as_slice() {
        result["sandbox_id"] = only.id.as_str().into();
    }
    reply(result)
}

pub(super) const DESTROY: Tool = Tool {
    name: "destroy_sandbox",
    title: "Destroy a sandbox",
    description: "Destroy a sandbox with its files, processes and preview URLs, and stop paying for it. This cannot be \
        undone, so read out what you need first. Its forks are not affected.",
    effect: Effect::Replaces,
    parameters: &[SANDBOX_ID],
    run: |call, arguments| Box::pin(destroy(call, arguments)),
};

pub(super) async fn destroy(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    reply(summary(&control.sandboxes.destroy_sandbox(caller, &arguments.take("sandbox_id")?).await?))
}

pub(super) const PORT: Parameter = required("port", Kind::Integer, "The port that the server listens on.");

pub(super) const EXPOSE: Tool = Tool {
    name: "expose_port",
    title: "Expose a port",
    description: "Get a URL at which the user can open a web server that runs in the sandbox. Start the server \
        first, with background=true; it may listen on localhost. Anyone who has the URL can use it.",
    effect: Effect::Publishes,
    parameters: &[SANDBOX_ID, PORT],
    run: |call, arguments| Box::pin(expose(call, arguments)),
};

pub(super) async fn expose(call: Call, mut arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let id: SandboxId = arguments.take("sandbox_id")?;
    reply(json!(control.previews.expose_port(caller, &id, arguments.into_request()?, &*call.state.urls).await?))
}

/// The REST reply, with the id also under the name that the other tools ask for.
fn whole(sandbox: &Sandbox) -> Value {
    with_id(sandbox, json!(sandbox))
}

/// What is worth a model's attention in a list.
pub(super) fn summary(sandbox: &Sandbox) -> Value {
    const FIELDS: &[&str] =
        &["id", "name", "status", "size", "image", "labels", "parent_id", "created_at", "expires_at", "end_reason"];
    let mut fields = pick(sandbox, FIELDS);
    if let Some(reason) = sandbox.pause_reason {
        fields["pause_reason"] = json!(reason);
        fields["kept_until"] = json!(sandbox.kept_until);
    }
    if sandbox.memory_lost {
        fields["memory_lost"] = true.into();
    }
    with_id(sandbox, fields)
}

pub(super) fn summaries(sandboxes: &[Sandbox]) -> Value {
    sandboxes.iter().map(summary).collect()
}

fn with_id(sandbox: &Sandbox, mut fields: Value) -> Value {
    if let Value::Object(fields) = &mut fields {
        fields.shift_insert(0, "sandbox_id".to_owned(), sandbox.id.as_str().into());
    }
    fields
}
