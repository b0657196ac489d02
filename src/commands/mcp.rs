//! `sandlot mcp`.

use std::io::IsTerminal;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandlot_server::mcp::{self, Profile};

use super::{output, settings};

#[derive(clap::Args)]
#[command(version, args_override_self = true, after_help = "Example:\n  claude mcp add sandlot -- sandlot mcp")]
pub struct Args {
    /// The set of tools to offer
    #[arg(long, default_value = "default", value_parser = PossibleValuesParser::new(["default", "cps"]).map(profile))]
    profile: Profile,
}

fn profile(name: String) -> Profile {
    if name == "cps" { Profile::Cps } else { Profile::Default }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if std::io::stdin().is_terminal() {
        output::remark("This is an MCP server, for an MCP client to start. It reads JSON-RPC until Ctrl-D.");
    }
    Ok(mcp::serve_stdio(settings::connect()?, args.profile, settings::project()).await?)
}
