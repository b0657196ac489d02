//! The dashboard: static files, built into the binary, that use only the public API.
//!
//! xterm.js is the exception: it comes from Debian's signed package, into a directory of the cache.

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header;
use include_dir::{Dir, include_dir};

use crate::error::{ApiError, ApiResult};
use crate::{AppState, Routes, Routing};

static ASSETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/dashboard/assets");

/// What the terminal's page asks for, and where each is in the package.
pub const XTERM_FILES: [(&str, &str); 3] = [
    ("xterm.js", "usr/share/nodejs/xterm/lib/xterm.js"),
    ("xterm.css", "usr/share/nodejs/xterm/css/xterm.css"),
    ("fit.js", "usr/share/nodejs/xterm-addon-fit/lib/xterm-addon-fit.js"),
];

/// Nothing inline, nothing from elsewhere, and no string may become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    frame-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
/// xterm.js writes style elements, so it runs in a frame that allows those and still no inline script.
const TERMINAL_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    connect-src 'self'; frame-ancestors 'self'; base-uri 'none'; form-action 'none'";

const OPENER_POLICY: &str = "cross-origin-opener-policy";

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add_undocumented(Routing::AnyNode, "/", get(|| asset(Path("index.html".to_owned()))))
        .add_undocumented(Routing::AnyNode, "/dashboard/xterm/{name}", get(xterm))
        .add_undocumented(Routing::AnyNode, "/dashboard/{*path}", get(asset))
}

/// The dashboard, which sees from its address that it should ask for consent.
pub(crate) fn consent_page() -> ApiResult<Response> {
    let mut page = reply("index.html", ASSETS.get_file("index.html").ok_or_else(no_such_file)?.contents())?;
    // An app may open it in a pop-up, and must not lose hold of that window before the redirect back.
    page.headers_mut().remove(OPENER_POLICY);
    Ok(page)
}

async fn asset(Path(path): Path<String>) -> ApiResult<Response> {
    reply(&path, ASSETS.get_file(&path).ok_or_else(no_such_file)?.contents())
}

async fn xterm(State(state): State<AppState>, Path(name): Path<String>) -> ApiResult<Response> {
    let (name, _) = XTERM_FILES.iter().find(|(known, _)| *known == name).ok_or_else(no_such_file)?;
    let contents = tokio::fs::read(state.xterm_dir.join(name)).await;
    reply(name, contents.map_err(|_| ApiError::not_found("xterm.js has not been fetched; see the server's log"))?)
}

fn reply(path: &str, contents: impl IntoResponse) -> ApiResult<Response> {
    let content_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Err(no_such_file()),
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, if path == "terminal.html" { TERMINAL_POLICY } else { POLICY }),
        (header::REFERRER_POLICY, "no-referrer"),
        // They change with the binary, under the same names.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, [(OPENER_POLICY, "same-origin")], contents).into_response())
}

fn no_such_file() -> ApiError {
    ApiError::not_found("the dashboard has no such file")
}
