//! What the proxy changes in a request and its reply. Every other header passes untouched.
//!
//! Development servers defend themselves by comparing `Host`, `Origin`, `Referer` and
//! `X-Forwarded-Host` with `localhost` and with each other, and no two compare the same pair. So a
//! request from the preview's own pages is presented as local in all of them. A foreign `Origin`
//! stays as it is, and so fails the same checks that it would fail without the proxy.

use std::net::IpAddr;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::urls::Urls;

const HOP_BY_HOP: [&str; 7] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade", "expect"];
const FORWARDED_FOR: &str = "x-forwarded-for";
const FORWARDED_HOST: &str = "x-forwarded-host";
const FORWARDED_PROTO: &str = "x-forwarded-proto";
/// Always the address that the visitor used, for apps that build absolute links.
const PREVIEW_URL: &str = "x-sandlot-preview-url";

/// One preview's address as its visitor sees it and as its app does.
pub(super) struct Origins {
    public: String,
    port: u16,
}

impl Origins {
    pub fn new(urls: &Urls, name: &str, port: u16, request: &HeaderMap) -> Self {
        let mut public = urls.preview(name);
        // Through a forwarded port, such as `ssh -L`, the visitor's port is not ours.
        let visitors_port = text(request, header::HOST).and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
        if let (Some(visitors_port), Some(url)) = (visitors_port, Parts::of(&public)) {
            public = format!("{}://{}:{visitors_port}", url.scheme, url.host());
        }
        Self { public, port }
    }

    pub fn public(&self) -> &str {
        &self.public
    }

    pub fn is_https(&self) -> bool {
        self.public.starts_with("https:")
    }

    /// Whether a page of another origin made the request.
    pub fn is_foreign(&self, request: &HeaderMap) -> bool {
        request.contains_key(header::ORIGIN) && self.own_path(request, header::ORIGIN).is_none()
    }

    /// What follows the origin in this header, if that is the preview's own.
    fn own_path<'a>(&self, request: &'a HeaderMap, name: HeaderName) -> Option<&'a str> {
        let url = Parts::of(text(request, name)?)?;
        url.host().eq_ignore_ascii_case(Parts::of(&self.public)?.host()).then_some(url.path)
    }

    /// Returns whether `Origin` was made local.
    pub fn rewrite_request(&self, headers: &mut HeaderMap, peer: IpAddr) -> bool {
        let local = format!("http://localhost:{}", self.port);
        let looks_local = self.own_path(headers, header::ORIGIN).is_some();
        let is_upgrade =
            headers.contains_key(header::UPGRADE) && connection_options(headers).any(|name| name == "upgrade");
        remove_hop_by_hop(headers, is_upgrade);

        if let Some(path) = self.own_path(headers, header::REFERER) {
            set(headers, "referer", &format!("{local}{path}"));
        }
        if looks_local {
            set(headers, "origin", &local);
        }
        if let Some(url) = Parts::of(if looks_local { &local } else { &self.public }) {
            set(headers, FORWARDED_HOST, url.authority);
            set(headers, FORWARDED_PROTO, url.scheme);
        }
        let earlier = headers.get_all(FORWARDED_FOR).into_iter().filter_map(|value| value.to_str().ok());
        let route: Vec<_> = earlier.map(str::to_owned).chain([peer.to_canonical().to_string()]).collect();
        set(headers, FORWARDED_FOR, &route.join(", "));
        set(headers, "host", &format!("localhost:{}", self.port));
        set(headers, PREVIEW_URL, &self.public);
        looks_local
    }

    pub fn rewrite_response(&self, headers: &mut HeaderMap, is_upgrade: bool, looked_local: bool) {
        remove_hop_by_hop(headers, is_upgrade);
        self.make_public(headers, "location");
        if looked_local {
            self.make_public(headers, "access-control-allow-origin");
        }
    }

    fn make_public(&self, headers: &mut HeaderMap, name: &'static str) {
        let Some(url) = text(headers, name).and_then(Parts::of) else { return };
        let is_local = matches!(url.host(), "localhost" | "127.0.0.1" | "[::1]" | "0.0.0.0")
            && url.port().unwrap_or(80) == self.port;
        if is_local {
            set(headers, name, &format!("{}{}", self.public, url.path));
        }
    }
}

/// An absolute URL, cut up without being normalised, so that the path goes back byte for byte.
struct Parts<'a> {
    scheme: &'a str,
    authority: &'a str,
    path: &'a str,
}

impl<'a> Parts<'a> {
    fn of(url: &'a str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        matches!(scheme, "http" | "https").then_some(Self { scheme, authority, path })
    }

    fn port(&self) -> Option<u16> {
        self.authority.rsplit_once(':')?.1.parse().ok()
    }

    fn host(&self) -> &'a str {
        self.port().and(self.authority.rsplit_once(':')).map_or(self.authority, |(host, _port)| host)
    }
}

pub(super) fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn wants_html(request: &HeaderMap) -> bool {
    text(request, header::ACCEPT).is_some_and(|accept| accept.contains("text/html"))
}

fn set(headers: &mut HeaderMap, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        headers.insert(name, value);
    }
}

fn connection_options(headers: &HeaderMap) -> impl Iterator<Item = String> {
    let lists = headers.get_all(header::CONNECTION).into_iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase())
}

fn remove_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let protocol = headers.get(header::UPGRADE).filter(|_| keep_upgrade).cloned();
    // A length beside a transfer coding is void, and must not come into force when the coding goes.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let named: Vec<_> = connection_options(headers).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(protocol) = protocol {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}
