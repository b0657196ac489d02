//! Tools about the server and the account.

use serde_json::json;

use super::sandboxes::summaries;
use crate::mcp::arguments::{Arguments, Kind, optional};
use crate::mcp::tool::{Call, Effect, Outcome, Tool, reply};

pub(super) const INFO: Tool = Tool {
    name: "get_service_info",
    title: "About this server",
    description: "Show this server's sandbox sizes and prices, and how to get an API key. It needs no key.",
    effect: Effect::Reads,
    parameters: &[],
    run: |call, _| Box::pin(async move { info(&call) }),
};

fn info(call: &Call) -> Outcome {
    let url = call.state.urls.public();
    reply(json!({
        "name": "Sandlot",
        "version": env!("CARGO_PKG_VERSION"),
        "description": "Isolated Linux sandboxes that run commands, serve previews and can be forked while they run.",
        "sizes": call.state.control.sandboxes.sizes(),
        "authenticated": call.caller.is_ok(),
        "authentication": "Send `Authorization: Bearer KEY`. The server prints an admin key at its first start, and \
            `sandlot token create` makes more.",
        "api_url": format!("{url}/v1"),
        "openapi_url": format!("{url}/openapi.json"),
        "guide_url": format!("{url}/llms.txt"),
        "install_url": format!("{url}/install.sh"),
    }))
}

pub(super) const USAGE: Tool = Tool {
    name: "get_usage",
    title: "Show usage",
    description: "Show the account's credit (null if it is unmetered), what it has spent, and its latest sandboxes.",
    effect: Effect::Reads,
    parameters: &[optional("days", Kind::Integer, "How many days to cover; 30 by default.")],
    run: |call, arguments| Box::pin(usage(call, arguments)),
};

async fn usage(call: Call, arguments: Arguments) -> Outcome {
    let (control, caller) = call.authorised()?;
    let mut usage = control.reports.usage(caller, arguments.into_request()?).await?;
    usage.daily.retain(|day| day.sandbox_seconds > 0);
    let mut result = json!(usage);
    result["recent"] = summaries(&usage.recent);
    reply(result)
}
