//! `sandlot mcp`.

mod relay;

use std::io::IsTerminal;

use self::relay::{Endpoint, Relay};
use super::{output, settings};

#[derive(clap::Args)]
#[command(version, args_override_self = true, after_help = "Example:\n  claude mcp add sandlot -- sandlot mcp")]
pub struct Args {
    /// The set of tools to offer
    #[arg(long, default_value = "default", value_parser = ["default", "cps"])]
    profile: String,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if std::io::stdin().is_terminal() {
        output::remark("This is an MCP server, for an MCP client to start. It reads JSON-RPC until Ctrl-D.");
    }
    let endpoint = Endpoint { client: settings::connect()?, profile: args.profile, project: settings::project() };
    // With the server's code at hand, an MCP client can start even while the server is down.
    #[cfg(server)]
    let (info, tools) = {
        use sandlot_server::mcp::{Profile, describe_for_stdio};
        describe_for_stdio(if endpoint.profile == "cps" { Profile::Cps } else { Profile::Default })
    };
    #[cfg(not(server))]
    let (info, tools) = endpoint.discover().await?;
    Relay { endpoint, info, tools }.serve_stdio().await
}
