//! The MCP door.
//!
//! Each tool is one constant in `tools`, with its arguments and the function that runs it. `handler` offers a profile's
//! tools through rmcp, which speaks both protocol eras. `http` makes a handler for each request and keeps nothing
//! between them. `sandlot mcp` runs in the client's process: it lists the same tools, and relays each call to `http`.

mod arguments;
mod excerpt;
mod handler;
mod http;
mod replacement;
mod sign_in;
mod tool;
mod tools;

use rmcp::model::{self, ServerConfig};
use serde::{Deserialize, Serialize};

pub(crate) use self::http::routes;
use self::tool::Tool;

/// A set of tools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    #[default]
    Default,
    /// Eight tools that run as root, for clients of cps.
    Cps,
}

/// What a stdio server says of itself, and the tools that it lists.
pub fn describe_for_stdio(profile: Profile) -> (ServerConfig, Vec<model::Tool>) {
    let options = Options { profile, transport: Transport::Stdio, ..Options::default() };
    (handler::server_info(profile), tools::offered(&options).map(Tool::describe).collect())
}

/// How the client is connected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Transport {
    #[default]
    Http,
    Stdio,
}

/// Whether discovery needs a key or token too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Authentication {
    #[default]
    Optional,
    Required,
}

/// The query of `/v1/mcp`: all that the server knows of a client, besides its key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    profile: Profile,
    /// A stdio server names itself, so that its client is told of variables and not of headers.
    transport: Transport,
    /// Where new sandboxes go, and which are listed.
    project: Option<String>,
    auth: Authentication,
}
