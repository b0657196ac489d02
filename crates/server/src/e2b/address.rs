//! How E2B's clients name a sandbox: in a path, a host name, a header, or only by a URL's signature.

use axum::extract::Request;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::request::Parts;
use http::{HeaderMap, Method, header};
use sandlot_api::SandboxId;
use sandlot_control::cluster::Subject;
use sandlot_control::e2b::SignedUrl;

use crate::Urls;

/// The ports of envd and of the code interpreter. The server answers on them itself.
const OWN_PORTS: [u16; 2] = [49983, 49999];
pub(super) const TRAFFIC_TOKEN_HEADER: &str = "e2b-traffic-access-token";
const SANDBOX_HEADER: &str = "e2b-sandbox-id";

/// E2B's ids are alphanumeric, since they go in host names: they are ours without the prefix.
pub(crate) fn own_id(e2b_id: &str) -> SandboxId {
    SandboxId::new(format!("{}{e2b_id}", SandboxId::PREFIX))
}

pub(super) fn e2b_id(id: &SandboxId) -> &str {
    id.as_str().trim_start_matches(SandboxId::PREFIX)
}

/// What clients put after `PORT-ID.` and `api.`.
pub(super) fn domain(urls: &Urls) -> String {
    let origin = urls.preview("api");
    origin.split_once("://api.").map_or(&*origin, |(_, domain)| domain).to_owned()
}

/// The first label of `PORT-ID.DOMAIN`.
pub(crate) struct PortAddress {
    pub name: String,
    pub port: u16,
    pub sandbox: SandboxId,
}

impl PortAddress {
    pub fn parse(name: &str) -> Option<Self> {
        let (port, id) = name.split_once('-').filter(|(_, id)| id.bytes().all(|byte| byte.is_ascii_alphanumeric()))?;
        // One spelling for each port, so that there is one origin for it too.
        let port = port.parse().ok().filter(|number: &u16| *number > 0 && number.to_string() == port)?;
        Some(Self { name: name.to_owned(), port, sandbox: own_id(id) })
    }
}

/// Whether this name below the preview domain is served by the server itself, and never by a guest.
pub(crate) fn is_api_name(name: &str) -> bool {
    name == "api" || PortAddress::parse(name).is_some_and(|address| OWN_PORTS.contains(&address.port))
}

pub(super) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The sandbox of a call to envd, unless only a signature tells it.
pub(super) fn envd_sandbox(headers: &HeaderMap) -> Option<SandboxId> {
    let in_host = || PortAddress::parse(header_text(headers, header::HOST.as_str())?.split_once('.')?.0);
    let in_host = in_host().filter(|address| OWN_PORTS.contains(&address.port)).map(|address| address.sandbox);
    in_host.or_else(|| header_text(headers, SANDBOX_HEADER).map(own_id))
}

/// The query of `/files`. It is read in one way for the signature and for the transfer.
#[derive(Default, serde::Deserialize)]
pub(super) struct FileQuery {
    pub path: Option<String>,
    pub username: Option<String>,
    signature: Option<String>,
    signature_expiration: Option<i64>,
}

pub(super) fn signed_url(head: &Parts) -> Option<SignedUrl> {
    let query: FileQuery =
        serde_urlencoded::from_str(head.uri.query().filter(|_| head.uri.path() == "/files")?).ok()?;
    let signature = STANDARD_NO_PAD.decode(query.signature?.strip_prefix("v1_")?.replace(' ', "+")).ok()?;
    let operation = if head.method == Method::POST { "write" } else { "read" };
    let (path, user) = (query.path.unwrap_or_default(), query.username.unwrap_or_default());
    // With a colon in the user, the same signature would also fit another path and operation.
    (!user.contains(':')).then(|| SignedUrl {
        claims: format!("{path}:{operation}:{user}"),
        expires_at: query.signature_expiration,
        signature: hex::encode(signature),
    })
}

pub(crate) fn envd_subject(head: &Parts) -> Option<Subject> {
    let named = envd_sandbox(&head.headers).map(|id| Subject::Sandbox(id.to_string()));
    named.or_else(|| signed_url(head).map(Subject::SignedUrl))
}

/// The sandbox that a call of this door is about, under the id that the rest of the audit trail has for it.
pub(crate) fn audit_target(request: &Request) -> Option<String> {
    let path = request.uri().path();
    let id = match path.strip_prefix("/v2").unwrap_or(path).strip_prefix("/sandboxes/") {
        Some(rest) => rest.split('/').next().map(own_id),
        None if ["/files", "/process.", "/execute", "/contexts"].iter().any(|start| path.starts_with(start)) => {
            envd_sandbox(request.headers())
        }
        None => None,
    };
    id.map(|id| id.to_string())
}
