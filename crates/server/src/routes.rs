//! A door's routes. Each is added with its [`Routing`], so a cluster knows where to send every one.

use axum::routing::MethodRouter;
use http::Method;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::AppState;

/// Which node of a cluster serves a route. An id or a token is the first parameter of its path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Routing {
    AnyNode,
    /// A node with room for the sandbox that the body asks for.
    Create,
    /// The sandbox's node. If it is paused, the call wakes it, and so needs a node with room.
    Sandbox,
    /// The same for a call that leaves a paused sandbox paused.
    SandboxAtRest,
    /// The node that has the group, which needs room for a copy of it.
    Group,
    GroupAtRest,
    /// As `Sandbox`, by the id of one of its executions.
    Execution,
    /// As `Sandbox`, by its id or that of one of its MCP servers.
    HostedServer,
    /// As `Sandbox`, by a signed token.
    Token,
    TokenAtRest,
    /// The node that has the volume, or the other volumes of the project in the body.
    Volume,
    /// The same, or any node while that one is away.
    VolumeRecord,
    /// By the arguments of an MCP tool.
    ToolCall,
    /// The same node for all calls with one key, which has the pull in progress or the build cache.
    SameNodeForKey,
    /// The same node for all calls with one first parameter, which has a build's uploads and its log.
    SameNodeForName,
    /// The same node for everyone.
    OneNode,
    /// The node that `?node=` names, or else as `OneNode`.
    NamedNode,
    /// As `Create`, `Sandbox` and `SandboxAtRest`, with E2B's fields and ids.
    E2bCreate,
    E2bSandbox,
    E2bSandboxAtRest,
    /// As `Sandbox`, by the host, a header or a URL's signature.
    E2bEnvd,
    /// As `Volume`, by its id alone, since the call has no key.
    E2bVolumeFiles,
}

pub(crate) struct Rule {
    pub path: String,
    /// `None` for all of them.
    pub method: Option<Method>,
    pub routing: Routing,
}

/// Handlers with their part of the OpenAPI document. Paths are written in full.
pub(crate) struct Routes {
    router: OpenApiRouter<AppState>,
    rules: Vec<Rule>,
}

impl Routes {
    pub fn new() -> Self {
        Self { router: OpenApiRouter::new(), rules: Vec::new() }
    }

    /// `handlers` comes from `routes!`.
    pub fn add(mut self, routing: Routing, handlers: UtoipaMethodRouter<AppState>) -> Self {
        for (path, item) in &handlers.1.paths {
            let operations = [
                (Method::GET, &item.get),
                (Method::HEAD, &item.get),
                (Method::POST, &item.post),
                (Method::PUT, &item.put),
                (Method::PATCH, &item.patch),
                (Method::DELETE, &item.delete),
            ];
            let methods = operations.into_iter().filter(|(_, operation)| operation.is_some());
            self.rules.extend(methods.map(|(method, _)| Rule { path: path.clone(), method: Some(method), routing }));
        }
        Self { router: self.router.routes(handlers), ..self }
    }

    /// For a route that is left out of the OpenAPI document.
    pub fn add_undocumented(mut self, routing: Routing, path: &str, handlers: MethodRouter<AppState>) -> Self {
        self.rules.push(Rule { path: path.to_owned(), method: None, routing });
        Self { router: self.router.route(path, handlers), ..self }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.rules.extend(other.rules);
        Self { router: self.router.merge(other.router), ..self }
    }

    pub fn into_router(self) -> OpenApiRouter<AppState> {
        self.router
    }

    pub fn into_rules(self) -> Vec<Rule> {
        self.rules
    }
}
