//! Offers a profile's tools to one client, reporting progress while a call runs and dropping a cancelled one.

use std::convert::Infallible;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use sandlot_control::Progress;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::http::Direct;
use super::tool::{Tool, failure};
use super::{Options, Profile, sign_in, tools};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Handler {
    pub(super) options: Options,
    pub(super) runner: Direct,
    /// Not where the reply must be one JSON object.
    pub(super) reports_progress: bool,
}

pub(super) fn server_info(profile: Profile) -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new("sandlot", env!("CARGO_PKG_VERSION")).with_title("Sandlot"))
        .with_instructions(tools::instructions(profile))
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        server_info(self.options.profile)
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let describe = |tool: &Tool| tool.describe().with_meta(sign_in::security_schemes(tool));
        Ok(ListToolsResult::with_all_items(tools::offered(&self.options).map(describe).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = tools::offered(&self.options).find(|tool| tool.name == request.name) else {
            let names: Vec<_> = tools::offered(&self.options).map(|tool| tool.name).collect();
            let message = format!("there is no tool {:.100}; the tools are: {}", request.name, names.join(", "));
            return Err(ErrorData::invalid_params(message, None));
        };
        let (step, latest_step) = watch::channel(tool.title.to_owned());
        let progress = Progress::new(move |line| _ = step.send_replace(line.to_owned()));
        let result: CallToolResult = tokio::select! {
            outcome = self.runner.run(tool, request.arguments.unwrap_or_default(), progress) => {
                outcome.unwrap_or_else(|error| failure(&error))
            }
            never = report_progress(latest_step, &context), if self.reports_progress => match never {},
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("the call was cancelled", None)),
        };
        Ok(result.into())
    }
}

/// Counts seconds, with the latest step as the message. Many clients start their time limit anew at each report.
async fn report_progress(latest_step: watch::Receiver<String>, context: &RequestContext<RoleServer>) -> Infallible {
    let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
    let began = Instant::now();
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let step = latest_step.borrow().clone();
        let report = ProgressNotificationParam::new(token.clone(), began.elapsed().as_secs() as f64).with_message(step);
        // If the client is gone, the call is about to be cancelled.
        let _ = context.peer.notify_progress(report).await;
    }
}
