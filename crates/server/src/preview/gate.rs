//! Finds our credentials in a preview request, asks whether they let the visitor in, and removes
//! them, so that none reaches the guest.

use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use sandlot_control::previews::{Credentials, Entry, LINK_PARAMETER, OpenPort, Permit, Previews};

use super::headers::{Origins, text, wants_html};
use super::page::Refusal;
use crate::extract::bearer_of;

/// Takes a link's token or a key, and leaves `Authorization` to the app.
const TOKEN_HEADER: &str = "x-sandlot-token";
/// Headers that hold either one of our keys or a credential of the app's own.
const SHARED_HEADERS: [(&str, ReadHeader); 2] =
    [("authorization", bearer_of), ("x-api-key", |headers| text(headers, "x-api-key"))];
const COOKIE: &str = "sandlot_preview";
/// Browsers let no other host set a cookie with this prefix, and accept it only over HTTPS.
const SECURE_COOKIE: &str = "__Host-sandlot_preview";

type ReadHeader = fn(&HeaderMap) -> Option<&str>;

pub(super) enum Admission {
    Public,
    Private(Permit),
    /// A browser came with a link, and must first be given the cookie.
    Redirect(Response),
}

pub(super) async fn admit(
    previews: &Previews,
    port: &OpenPort,
    origins: &Origins,
    head: &mut Parts,
) -> Result<Admission, Refusal> {
    let link = take_link(&mut head.uri);
    let cookie_name = if origins.is_https() { SECURE_COOKIE } else { COOKIE };
    // Previews share a site, so SameSite does not keep one's pages from using another's cookie.
    let cookie = take_cookie(&mut head.headers, cookie_name).filter(|_| !origins.is_foreign(&head.headers));
    let token = head.headers.remove(TOKEN_HEADER);
    let token = token.as_ref().and_then(|token| token.to_str().ok()).map(str::trim);
    let shared = SHARED_HEADERS.map(|(_, read)| read(&head.headers));
    let credentials = Credentials { link: link.as_deref(), cookie: cookie.as_deref(), token, shared: &shared };
    let admission = previews.admit(port, credentials).await?;
    for ((name, _), _) in SHARED_HEADERS.iter().zip(admission.is_our_key).filter(|(_, is_ours)| *is_ours) {
        head.headers.remove(*name);
    }
    match (admission.entry, link) {
        (Entry::Public, _) => Ok(Admission::Public),
        (Entry::Refused, _) => Err(Refusal::Private),
        (Entry::ByLink(_, lifetime), Some(token)) if head.method == Method::GET && wants_html(&head.headers) => {
            let secure = if origins.is_https() { "; Secure" } else { "" };
            let cookie = format!(
                "{cookie_name}={token}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}",
                lifetime.as_secs()
            );
            let target = format!("{}{}", origins.public(), head.uri.path_and_query().map_or("/", |path| path.as_str()));
            let headers =
                [(header::SET_COOKIE, cookie), (header::LOCATION, target), (header::CACHE_CONTROL, "no-store".into())];
            Ok(Admission::Redirect((StatusCode::SEE_OTHER, headers).into_response()))
        }
        (Entry::ByLink(permit, _) | Entry::Private(permit), _) => Ok(Admission::Private(permit)),
    }
}

fn take_link(uri: &mut Uri) -> Option<String> {
    fn token_in(pair: &str) -> Option<&str> {
        pair.strip_prefix(LINK_PARAMETER)?.strip_prefix('=')
    }
    let pairs = uri.query()?.split('&');
    let token = pairs.clone().find_map(token_in)?.to_owned();
    let rest = pairs.filter(|pair| token_in(pair).is_none()).collect::<Vec<_>>().join("&");
    let separator = if rest.is_empty() { "" } else { "?" };
    *uri = format!("{}{separator}{rest}", uri.path()).parse().unwrap_or_default();
    Some(token)
}

/// Also joins the cookies into one header, as HTTP/1.1 wants: HTTP/2 sends a header for each.
fn take_cookie(headers: &mut HeaderMap, name: &str) -> Option<String> {
    let mut ours = None;
    let mut others = Vec::new();
    for cookie in headers.get_all(header::COOKIE).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b';')) {
        match cookie.trim_ascii().strip_prefix(name.as_bytes()).and_then(|rest| rest.strip_prefix(b"=")) {
            Some(value) => ours = Some(String::from_utf8_lossy(value).into_owned()),
            None => others.push(cookie.trim_ascii()),
        }
    }
    if ours.is_some() || headers.get_all(header::COOKIE).iter().count() > 1 {
        match HeaderValue::from_bytes(&others.join(&b"; "[..])) {
            Ok(joined) if !joined.is_empty() => headers.insert(header::COOKIE, joined),
            _ => headers.remove(header::COOKIE),
        };
    }
    ours
}
