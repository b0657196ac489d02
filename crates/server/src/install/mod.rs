//! How users get a client from this server: `/install.sh`, the binary behind it, and `/mcp.tgz`.
//!
//! None of these needs a key. The binary is the running one, so a client always matches its server.

mod binary;
mod npm;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{HeaderMap, header};
use url::{Host, Url};

use crate::error::ApiResult;
use crate::{AppState, Routes, Routing, Urls};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .add_undocumented(Routing::AnyNode, "/install.sh", get(script))
        .add_undocumented(Routing::AnyNode, "/download/sandlot", get(binary::download))
        .add_undocumented(Routing::AnyNode, "/download/sandlot.json", get(binary::describe))
        .add_undocumented(Routing::AnyNode, "/mcp.tgz", get(package))
}

async fn script(State(state): State<AppState>, headers: HeaderMap) -> ApiResult<Response> {
    let release = binary::release().await?;
    // The server's address goes in last, so that nothing in it is taken for a placeholder.
    let script = include_str!("install.sh")
        .replacen("@PLATFORM@", &quote(&release.platform), 1)
        .replacen("@SHA256@", &quote(&release.sha256), 1)
        .replacen("@SERVER@", &quote(&origin(&state.urls, &headers)), 1);
    Ok(uncached("text/x-shellscript; charset=utf-8", script))
}

async fn package(State(state): State<AppState>, headers: HeaderMap) -> ApiResult<Response> {
    let package = npm::package(&origin(&state.urls, &headers)).map_err(binary::unavailable)?;
    Ok(uncached("application/gzip", package))
}

/// These replies depend on the request's host and change with the server's version.
fn uncached(content_type: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "no-store")], body).into_response()
}

/// The public URL, unless that only works on this machine; then the address by which this request came.
fn origin(urls: &Urls, headers: &HeaderMap) -> String {
    let is_local = match Host::parse(urls.public_host()) {
        Ok(Host::Domain(name)) => name == "localhost",
        Ok(Host::Ipv4(address)) => address.is_loopback(),
        Ok(Host::Ipv6(address)) => address.is_loopback(),
        Err(_) => false,
    };
    let is_plain = |host: &&str| host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte));
    let scheme = if urls.is_https() { "https" } else { "http" };
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).filter(|host| is_local && is_plain(host));
    host.and_then(|host| Url::parse(&format!("{scheme}://{host}")).ok())
        .map_or_else(|| urls.public().to_owned(), |url| url.origin().ascii_serialization())
}

/// One word for `sh`, whatever the text holds.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_reaches_the_shell_unchanged() {
        let text = r#"http://a'b$(echo c)`echo d`"\ e"#;
        let script = format!("printf %s {}", quote(text));
        assert_eq!(std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout, text.as_bytes());
    }
}
