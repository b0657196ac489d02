//! What a request is about, as far as that decides its node. Nothing is checked here: the node does that.

use std::collections::BTreeMap;

use http::request::Parts;
use percent_encoding::percent_decode_str;
use sandlot_api::e2b::{E2B_KEY_PREFIX, KEY_PREFIX};
use sandlot_control::cluster::Subject;
use sandlot_control::e2b::templates::BASE_TEMPLATE;
use sandlot_control::volumes::VolumeSubject;
use sandlot_environments::sandbox_in_token;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::extract::key_of;
use crate::routes::Rule;
use crate::{Routing, Urls, e2b};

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
        /// If a node has a part of this group, only that node will do.
        group: Option<Subject>,
        /// Otherwise only this volume's node will.
        volume: Option<VolumeSubject>,
    },
    /// For the node that has the volume. `seed` chooses one for a project that has none yet.
    Volume {
        subject: VolumeSubject,
        /// Otherwise another node can stand in.
        needs_disk: bool,
        seed: u64,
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
    group: Value,
    volumes: Value,
    project_id: Value,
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

/// In the spelling whose digest is stored.
fn key(head: &Parts) -> String {
    let key = key_of(&head.headers).unwrap_or_default();
    key.strip_prefix(E2B_KEY_PREFIX).map_or_else(|| key.to_owned(), |hex| format!("{KEY_PREFIX}{hex}"))
}

fn parameter(head: &Parts, wanted: &str) -> Option<String> {
    let mut query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    query.find(|(name, _)| name == wanted).map(|(_, value)| value.into())
}

/// The doors' routes, by path.
pub(super) struct RouteTable(matchit::Router<Vec<Rule>>);

impl RouteTable {
    pub fn new() -> Self {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for rule in crate::router::routes().into_rules() {
            by_path.entry(rule.path.clone()).or_default().push(rule);
        }
        let mut router = matchit::Router::new();
        for (path, rules) in by_path {
            router.insert(path, rules).expect("axum takes the same paths");
        }
        Self(router)
    }

    /// Also returns the first parameter of the path. Any node can say that there is no such route.
    pub fn find(&self, head: &Parts) -> (Routing, String) {
        let Ok(found) = self.0.at(head.uri.path()) else { return (Routing::AnyNode, String::new()) };
        let rule = found.value.iter().find(|rule| rule.method.as_ref().is_none_or(|method| *method == head.method));
        let parameter = found.params.iter().next().map_or("", |(_, value)| value);
        (rule.map_or(Routing::AnyNode, |rule| rule.routing), percent_decode_str(parameter).decode_utf8_lossy().into())
    }
}

impl Target {
    pub(super) fn of_preview(head: &Parts, urls: &Urls) -> Option<Self> {
        let name = urls.preview_name(head.headers.get(http::header::HOST)?.to_str().ok()?)?;
        let port = e2b::PortAddress::parse(&name).map(|address| Subject::Sandbox(address.sandbox.to_string()));
        Some(Self::Sandbox { subject: port.unwrap_or(Subject::Preview(name)), wakes: true })
    }

    pub(super) fn of(routing: Routing, id: String, head: &Parts, body: Option<&[u8]>) -> Self {
        let body = body.unwrap_or_default();
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let own =
            |subject: Option<Subject>, wakes| subject.map_or(Self::Any, |subject| Self::Sandbox { subject, wakes });
        let in_token = || sandbox_in_token(&id).map(|id| Subject::Sandbox(id.to_string()));
        let group = || Subject::of_group(&key(head), parameter(head, "project_id"), id.clone());
        let volume = |name: &str, project: &Value, needs_disk| {
            let key = &key(head);
            Self::Volume { subject: VolumeSubject::new(key, name, text(project)), needs_disk, seed: hash(key) }
        };
        let fields = || serde_json::from_slice::<Fields>(body).unwrap_or_default();
        match routing {
            Routing::AnyNode => Self::Any,
            Routing::Create => Self::of_create(&fields(), head),
            // The body of a call on a volume may be anyone's file.
            Routing::Volume if id.is_empty() => volume("", &fields().project_id, true),
            Routing::Volume => volume(&id, &Value::Null, true),
            Routing::VolumeRecord => volume(&id, &Value::Null, false),
            Routing::Group => own(Some(group()), true),
            Routing::GroupAtRest => own(Some(group()), false),
            Routing::Sandbox => own(Some(Subject::Sandbox(id)), true),
            Routing::SandboxAtRest => own(Some(Subject::Sandbox(id)), false),
            Routing::Execution => own(Subject::of_execution(&id), true),
            Routing::HostedServer => own(Some(Subject::Server(id)), true),
            Routing::Token => own(in_token(), true),
            Routing::TokenAtRest => own(in_token(), false),
            Routing::ToolCall => serde_json::from_slice(body).map_or(Self::Any, |call| Self::of_tool(call, head)),
            Routing::SameNodeForKey => Self::Steady(hash(&key(head))),
            Routing::SameNodeForName => Self::Steady(hash(&id.to_lowercase())),
            Routing::E2bCreate => {
                let request: Value = serde_json::from_slice(body).unwrap_or_default();
                let volume = text(&request["volumeMounts"][0]["name"]);
                let template = text(&request["templateID"]).filter(|name| *name != BASE_TEMPLATE);
                let snapshot = template.filter(|name| name.starts_with(sandlot_api::SnapshotId::PREFIX));
                Self::New {
                    template: template.filter(|_| volume.is_none()).map(hash),
                    snapshot: snapshot.map(str::to_owned),
                    group: None,
                    volume: volume.map(|name| VolumeSubject::new(&key(head), name, None)),
                }
            }
            Routing::E2bSandbox => own(Some(Subject::Sandbox(e2b::own_id(&id).to_string())), true),
            Routing::E2bSandboxAtRest => own(Some(Subject::Sandbox(e2b::own_id(&id).to_string())), false),
            Routing::E2bEnvd => own(e2b::envd_subject(head), true),
            Routing::E2bVolumeFiles => Self::Volume { subject: VolumeSubject::of_id(&id), needs_disk: true, seed: 0 },
            Routing::OneNode => Self::Steady(0),
            Routing::NamedNode => parameter(head, "node").map_or(Self::Steady(0), Self::Node),
        }
    }

    fn of_create(fields: &Fields, head: &Parts) -> Self {
        let Fields { snapshot_id, image, size, cpus, memory_mib, disk_gib, server_names, benchmark, .. } = fields;
        let choices = [snapshot_id, image, size, cpus, memory_mib, disk_gib, server_names, benchmark];
        let template = choices.iter().any(|choice| !choice.is_null()).then(|| hash(&json!(choices).to_string()));
        let project = text(&fields.project_id);
        let volume = text(&fields.volumes[0]["name"]).map(|name| VolumeSubject::new(&key(head), name, project));
        let group =
            text(&fields.group).map(|name| Subject::of_group(&key(head), project.map(str::to_owned), name.to_owned()));
        // A guest with volumes may have a template of its own, which is of no use to other creates.
        let template = template.filter(|_| volume.is_none());
        Self::New { template, snapshot: text(snapshot_id).map(str::to_owned), group, volume }
    }

    fn of_tool(Message { params }: Message, head: &Parts) -> Self {
        let fields = params.arguments.unwrap_or_default();
        if params.name == "create_sandbox" {
            return Self::of_create(&fields, head);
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
        let (routing, id) = RouteTable::new().find(&head);
        Target::of(routing, id, &head, Some(body.as_bytes()))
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
    fn no_route_under_a_sandbox_goes_to_a_node_that_may_not_have_it() {
        let rules = crate::router::routes().into_rules();
        let under = ["/v1/sandboxes/{", "/v1/executions/{", "/local-sandbox/"];
        let rules: Vec<_> = rules.iter().filter(|rule| under.iter().any(|path| rule.path.starts_with(path))).collect();
        assert!(rules.len() > 40);
        for Rule { path, method, .. } in rules {
            let line =
                format!("{} {}", method.clone().unwrap_or_default(), path.replace('{', "exec_0af_").replace('}', ""));
            assert!(matches!(target(&line, ""), Target::Sandbox { .. }), "{line}");
        }
    }

    #[test]
    fn a_template_is_named_by_what_it_depends_on_alone() {
        let create = |body| target("POST /v1/sandboxes", body);
        assert_eq!(
            create(r#"{"name": "a"}"#),
            Target::New { template: None, snapshot: None, group: None, volume: None }
        );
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
