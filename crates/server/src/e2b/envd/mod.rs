//! The routes of envd, the daemon that E2B runs in each guest, and of the code interpreter beside it.

mod connect;
mod filesystem;
mod interpreter;
mod process;
mod transfer;

use std::collections::BTreeMap;

use axum::extract::{FromRequestParts, State};
use axum::middleware::map_response;
use axum::routing::{MethodRouter, delete, get, post};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use sandlot_api::SandboxId;
use sandlot_control::Caller;
use sandlot_control::e2b::{Admitted, Proof};

pub(super) use self::filesystem::{cleaned, to_depth};
use super::address::{e2b_id, envd_sandbox, header_text, signed_url};
use super::errors::reword_from_sandbox;
use crate::error::{ApiError, ApiResult};
use crate::{AppState, Routes, Routing, audit};

pub(super) fn routes() -> Routes {
    let plain = |handlers: MethodRouter<AppState>| handlers.layer(map_response(reword_from_sandbox));
    let unary = |handlers: MethodRouter<AppState>| handlers.layer(map_response(connect::reword_unary));
    let streamed = |handlers: MethodRouter<AppState>| handlers.layer(map_response(connect::reword_streamed));
    let all = [
        ("/health", plain(get(health))),
        ("/files", plain(get(transfer::download).post(transfer::upload))),
        ("/execute", plain(post(interpreter::execute))),
        ("/contexts", plain(get(interpreter::list_contexts).post(interpreter::create_context))),
        ("/contexts/{id}", plain(delete(interpreter::delete_context))),
        ("/contexts/{id}/restart", plain(post(interpreter::restart_context))),
        ("/process.Process/Start", streamed(post(process::start))),
        ("/process.Process/Connect", streamed(post(process::connect))),
        ("/process.Process/StreamInput", streamed(post(process::stream_input))),
        ("/process.Process/List", unary(post(process::list))),
        ("/process.Process/Update", unary(post(process::update))),
        ("/process.Process/SendInput", unary(post(process::send_input))),
        ("/process.Process/SendSignal", unary(post(process::send_signal))),
        ("/process.Process/CloseStdin", unary(post(process::close_stdin))),
        ("/filesystem.Filesystem/Stat", unary(post(filesystem::stat))),
        ("/filesystem.Filesystem/MakeDir", unary(post(filesystem::make_directory))),
        ("/filesystem.Filesystem/Move", unary(post(filesystem::move_entry))),
        ("/filesystem.Filesystem/ListDir", unary(post(filesystem::list))),
        ("/filesystem.Filesystem/Remove", unary(post(filesystem::remove))),
        ("/filesystem.Filesystem/WatchDir", streamed(post(filesystem::watch))),
        ("/filesystem.Filesystem/CreateWatcher", unary(post(filesystem::create_watcher))),
        ("/filesystem.Filesystem/GetWatcherEvents", unary(post(filesystem::poll_watcher))),
        ("/filesystem.Filesystem/RemoveWatcher", unary(post(filesystem::remove_watcher))),
    ];
    all.into_iter()
        .fold(Routes::new(), |routes, (path, handlers)| routes.add_undocumented(Routing::E2bEnvd, path, handlers))
}

/// Every call of Connect is a `POST`. Those that change nothing are left out of the audit trail, as a `GET` is.
pub(crate) fn only_reads(route: &str) -> bool {
    match route.strip_prefix("/filesystem.Filesystem/") {
        Some(call) => !["MakeDir", "Move", "Remove"].contains(&call),
        None => route == "/process.Process/List",
    }
}

async fn health(State(state): State<AppState>, headers: HeaderMap) -> ApiResult<StatusCode> {
    let id = envd_sandbox(&headers)
        .ok_or_else(|| ApiError::not_found("no sandbox is named; the server's own is /healthz"))?;
    state.control.e2b_sandboxes.check_running(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A call that has shown its sandbox's token, or a URL signed with it.
#[derive(Clone)]
struct Session {
    caller: Caller,
    id: SandboxId,
    template: String,
    /// From Basic credentials with no password.
    user: Option<String>,
    /// Where commands start unless they say otherwise. `None` is the image's working directory.
    cwd: Option<String>,
}

impl FromRequestParts<AppState> for Session {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &AppState) -> ApiResult<Self> {
        let proof = access_token(head).or_else(|| signed_url(head).map(Proof::SignedUrl));
        Self::admit(head, state, proof.unwrap_or(Proof::None)).await
    }
}

impl Session {
    async fn admit(head: &Parts, state: &AppState, proof: Proof) -> ApiResult<Self> {
        let named = envd_sandbox(&head.headers);
        let Admitted { caller, id, template, starts_at_home } =
            state.control.e2b_sandboxes.admit(named.as_ref(), proof).await?;
        audit::identify(&caller);
        Ok(Self { caller, id, template, user: basic_user(&head.headers), cwd: starts_at_home.then(|| "~".to_owned()) })
    }

    /// The variables that E2B gives every command and cell, under the call's own.
    fn env(&self, own: BTreeMap<String, String>) -> BTreeMap<String, String> {
        let all = [("E2B_SANDBOX", "true"), ("E2B_SANDBOX_ID", e2b_id(&self.id)), ("E2B_TEMPLATE_ID", &self.template)];
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).into_iter().chain(own).collect()
    }
}

fn access_token(head: &Parts) -> Option<Proof> {
    header_text(&head.headers, "x-access-token").map(|token| Proof::Token(token.to_owned()))
}

fn basic_user(headers: &HeaderMap) -> Option<String> {
    let credentials = STANDARD.decode(header_text(headers, "authorization")?.strip_prefix("Basic ")?).ok()?;
    Some(String::from_utf8_lossy(&credentials).split(':').next()?.to_owned()).filter(|user| !user.is_empty())
}

/// In E2B a relative path starts in the user's home.
fn from_home(path: &str) -> String {
    match path {
        "" | "." | "~" => "~".to_owned(),
        _ if path.starts_with('/') || path.starts_with("~/") => path.to_owned(),
        _ => format!("~/{}", path.trim_start_matches("./")),
    }
}
