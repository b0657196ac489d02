//! What a request is about, as far as that decides its node. Nothing is checked here: the node does that.

use http::Method;
use http::request::Parts;
use sandlot_control::cluster::Subject;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::Urls;
use crate::extract::key_of;

/// Parts of a sandbox that can be used while it stays paused.
const AT_REST: [&str; 7] = ["executions", "extend", "fork", "metrics", "network", "pause", "ports"];
const TOOLS_AT_REST: [&str; 5] = ["get_sandbox", "extend_sandbox", "fork_sandbox", "destroy_sandbox", "destroy"];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Target {
    /// For the node that has the sandbox.
    Sandbox {
        subject: Subject,
        wakes: bool,
    },
    /// For a node with room. Every node has the default template, which has no name.
    New {
        template: Option<u64>,
        snapshot: Option<String>,
    },
    /// For the node that the operator named.
    Node(String),
    /// For the same node each time, which has the pull in progress or the build cache.
    Steady(u64),
    Any,
}

/// The fields of a body, or of a tool's arguments, that matter here.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    sandbox_id: Value,
    id: Value,
    execution_id: Value,
    snapshot_id: Value,
    image: Value,
    size: Value,
    cpus: Value,
    memory_mib: Value,
    disk_gib: Value,
    server_names: Value,
    benchmark: Value,
}

#[derive(Deserialize)]
struct Message {
    params: ToolCall,
}

#[derive(Deserialize)]
struct ToolCall {
    name: String,
    arguments: Option<Fields>,
}

fn hash(text: &str) -> u64 {
    Sha256::digest(text).first_chunk().copied().map_or(0, u64::from_le_bytes)
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}

fn decode(segment: &str) -> String {
    url::form_urlencoded::parse(segment.as_bytes()).next().map(|(text, _)| text.into_owned()).unwrap_or_default()
}

impl Target {
    pub(super) fn of_preview(head: &Parts, urls: &Urls) -> Option<Self> {
        let name = urls.preview_name(head.headers.get(http::header::HOST)?.to_str().ok()?)?;
        Some(Self::Sandbox { subject: Subject::Preview(name), wakes: true })
    }

    pub(super) fn of(head: &Parts, body: Option<&[u8]>) -> Self {
        let body = body.unwrap_or_default();
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let own =
            |subject: Option<Subject>, wakes| subject.map_or(Self::Any, |subject| Self::Sandbox { subject, wakes });
        let sandbox = |id| Some(Subject::Sandbox(decode(id)));
        match head.uri.path().split('/').skip(1).collect::<Vec<_>>()[..] {
            ["v1", "sandboxes"] | ["local-sandbox"] if head.method == Method::POST => {
                Self::of_create(&serde_json::from_slice(body).unwrap_or_default())
            }
            ["v1", "sandboxes", id] | ["local-sandbox", id] => own(sandbox(id), false),
            ["v1", "sandboxes", id, part, ..] => own(sandbox(id), !AT_REST.contains(&part)),
            ["v1", "executions", id, ..] => own(Subject::of_execution(&decode(id)), true),
            ["local-sandbox", "poste_email_toolathlon", id, ..] => own(Some(Subject::Server(decode(id))), true),
            ["local-sandbox", id, ..] => own(sandbox(id), true),
            ["hosted", token, ..] => own(Subject::of_token(&decode(token)), true),
            ["transfers", token] => own(Subject::of_token(&decode(token)), false),
            ["v1", "mcp"] => serde_json::from_slice(body).map_or(Self::Any, Self::of_tool),
            ["v1", "images", ..] => Self::Steady(hash(key_of(&head.headers).unwrap_or_default())),
            // Changes to one account take turns within a node.
            ["v1", "admin", "accounts", ..] => Self::Steady(0),
            ["metrics"] | ["v1", "admin", "host"] | ["v1", "catalogue", "prepare"] => {
                let mut query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
                query.find(|(name, _)| name == "node").map_or(Self::Steady(0), |(_, node)| Self::Node(node.into()))
            }
            _ => Self::Any,
        }
    }

    fn of_create(fields: &Fields) -> Self {
        let Fields { snapshot_id, image, size, cpus, memory_mib, disk_gib, server_names, benchmark, .. } = fields;
        let choices = [snapshot_id, image, size, cpus, memory_mib, disk_gib, server_names, benchmark];
        let template = choices.iter().any(|choice| !choice.is_null()).then(|| hash(&json!(choices).to_string()));
        Self::New { template, snapshot: text(snapshot_id).map(str::to_owned) }
    }

    fn of_tool(Message { params }: Message) -> Self {
        let fields = params.arguments.unwrap_or_default();
        if params.name == "create_sandbox" {
            return Self::of_create(&fields);
        }
        let ids = [&fields.execution_id, &fields.sandbox_id, &fields.id].map(text);
        let named = ids[1].or(ids[2]).map(|id| Subject::Sandbox(id.to_owned()));
        match ids.into_iter().flatten().find_map(Subject::of_execution).or(named) {
            Some(subject) => Self::Sandbox { subject, wakes: !TOOLS_AT_REST.contains(&params.name.as_str()) },
            None => Self::Any,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(line: &str, body: &str) -> Target {
        let (method, path) = line.split_once(' ').unwrap();
        let (head, ()) = http::Request::builder().method(method).uri(path).body(()).unwrap().into_parts();
        Target::of(&head, Some(body.as_bytes()))
    }

    fn tool(name: &str, arguments: Value) -> Target {
        target("POST /v1/mcp", &json!({"params": {"name": name, "arguments": arguments}}).to_string())
    }

    #[test]
    fn every_way_of_naming_a_sandbox_leads_to_it() {
        let own = |wakes| Target::Sandbox { subject: Subject::Sandbox("sbx_1".into()), wakes };
        assert_eq!(target("GET /v1/sandboxes/sbx_1", ""), own(false));
        assert_eq!(target("POST /v1/sandboxes/%73bx_1/exec", ""), own(true));
        assert_eq!(target("DELETE /v1/sandboxes/sbx_1/ports/80", ""), own(false));
        assert_eq!(target("GET /v1/executions/exec_0af_sbx_1/output?offset=1", ""), own(true));
        assert_eq!(target("POST /local-sandbox/sbx_1/reset", ""), own(true));
        assert_eq!(tool("run_command", json!({"sandbox_id": "sbx_1", "command": "true"})), own(true));
        assert_eq!(tool("destroy", json!({"id": "sbx_1"})), own(false));
        assert_eq!(tool("get_execution", json!({"execution_id": "exec_0af_sbx_1", "sandbox_id": "other"})), own(true));
    }

    #[test]
    fn a_template_is_named_by_what_it_depends_on_alone() {
        let create = |body| target("POST /v1/sandboxes", body);
        assert_eq!(create(r#"{"name": "a"}"#), Target::New { template: None, snapshot: None });
        assert_eq!(create(r#"{"image": "x", "name": "a"}"#), tool("create_sandbox", json!({"image": "x"})));
        assert_ne!(create(r#"{"image": "x"}"#), create(r#"{"image": "x", "size": "large"}"#));
    }

    #[test]
    fn what_cannot_be_read_goes_to_any_node_to_be_refused() {
        for (line, body) in [("POST /v1/mcp", "{"), ("GET /hosted/junk/mcp", ""), ("GET /v1/executions/x", "")] {
            assert_eq!(target(line, body), Target::Any, "{line}");
        }
    }
}
