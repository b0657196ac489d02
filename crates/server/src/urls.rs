//! The addresses that replies are built from, and the reverse: what a request's host means.

use std::net::SocketAddr;

use sandlot_control::previews::PreviewUrls;
use url::{Host, Url};

use crate::settings::{Settings, StartError, Tls};

/// Clients refuse a wildcard certificate directly below a top-level name such as `localhost`.
const LOCAL_TLS_DOMAIN: &str = "sandlot.localhost";

#[derive(Debug)]
pub struct Urls {
    public: String,
    public_url: Url,
    preview_domain: String,
}

impl Urls {
    pub(crate) fn new(settings: &Settings, bound: SocketAddr) -> Result<Self, StartError> {
        let domain = parse_domain(&settings.preview_domain)?;
        let public_url = match &settings.public_url {
            Some(text) => parse_public_url(text)?,
            None if settings.tls.is_some() => parse_public_url(&format!("https://{domain}:{}", bound.port()))?,
            None if bound.ip().is_unspecified() => parse_public_url(&format!("http://{domain}:{}", bound.port()))?,
            None => parse_public_url(&format!("http://{bound}"))?,
        };
        let preview_domain = match settings.tls {
            Some(Tls::Local { .. }) if domain == "localhost" => LOCAL_TLS_DOMAIN.to_owned(),
            _ => domain,
        };
        Ok(Self { public: public_url.origin().ascii_serialization(), public_url, preview_domain })
    }

    /// The API's origin, with no trailing slash.
    pub fn public(&self) -> &str {
        &self.public
    }

    /// The API's host, without the port. An IPv6 address is in brackets.
    pub fn public_host(&self) -> &str {
        self.public_url.host_str().unwrap_or_default()
    }

    pub fn preview_domain(&self) -> &str {
        &self.preview_domain
    }

    /// Whether clients use HTTPS, be it ended here or by a proxy.
    pub fn is_https(&self) -> bool {
        self.public_url.scheme() == "https"
    }

    /// The origin of the preview with this name.
    pub fn preview(&self, name: &str) -> String {
        let port = self.public_url.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{name}.{}{port}", self.public_url.scheme(), self.preview_domain)
    }

    /// The preview that a `Host` header names, if it names one. Everything below the preview
    /// domain is a preview, known or not, except the API's own host and those at which E2B's clients look for it.
    pub(crate) fn preview_name(&self, authority: &str) -> Option<String> {
        let host = authority.rsplit_once(':').map_or(authority, |(host, _port)| host);
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let name = host.strip_suffix(&self.preview_domain)?.strip_suffix('.')?;
        (host != self.public_host() && !crate::e2b::is_api_name(name)).then(|| name.to_owned())
    }
}

impl PreviewUrls for Urls {
    fn origin(&self, name: &str) -> String {
        self.preview(name)
    }
}

fn parse_domain(text: &str) -> Result<String, StartError> {
    let name = text.trim().trim_start_matches("*.").trim_matches('.');
    match Host::parse(name) {
        Ok(Host::Domain(domain)) if domain.split('.').all(is_label) => Ok(domain),
        _ => Err(StartError::setting(
            "--preview-domain",
            format!("{text:?} is not a domain name such as previews.example.com"),
        )),
    }
}

fn is_label(label: &str) -> bool {
    !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn parse_public_url(text: &str) -> Result<Url, StartError> {
    let is_origin = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && matches!(url.path().trim_end_matches('/'), "" | "/v1")
            && url.username().is_empty()
            && url.query().is_none()
    };
    Url::parse(text.trim()).ok().filter(is_origin).ok_or_else(|| {
        StartError::setting("--public-url", "expected a URL with no path, such as https://sandlot.example.com")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn urls(public_url: Option<&str>, preview_domain: &str) -> Result<Urls, StartError> {
        let settings = Settings {
            public_url: public_url.map(str::to_owned),
            preview_domain: preview_domain.to_owned(),
            ..Settings::default()
        };
        Urls::new(&settings, settings.listen)
    }

    #[test]
    fn previews_take_the_scheme_and_port_of_the_public_url() {
        assert_eq!(urls(None, "localhost").unwrap().preview("a"), "http://a.localhost:7878");
        let proxied = urls(Some(" https://api.example.com/v1/ "), "*.Example.com.").unwrap();
        assert_eq!(proxied.public(), "https://api.example.com");
        assert_eq!(proxied.preview("a"), "https://a.example.com");
    }

    #[test]
    fn every_host_below_the_preview_domain_is_a_preview_except_the_api() {
        let urls = urls(Some("https://api.example.com"), "example.com").unwrap();
        for (host, name) in [
            ("abc.example.com", Some("abc")),
            ("ABC.Example.com.:443", Some("abc")),
            ("a.b.example.com", Some("a.b")),
            ("api.example.com:443", None),
            ("example.com", None),
            ("notexample.com", None),
            ("[::1]:7878", None),
        ] {
            assert_eq!(urls.preview_name(host).as_deref(), name, "{host}");
        }
    }

    #[test]
    fn a_malformed_address_is_refused_with_its_flag() {
        for domain in ["", "10.0.0.1", "https://example.com", "example.com:443", "a..b"] {
            assert!(urls(None, domain).unwrap_err().to_string().starts_with("--preview-domain"), "{domain}");
        }
        for url in ["example.com", "ftp://example.com", "https://example.com/sandlot"] {
            assert!(urls(Some(url), "localhost").unwrap_err().to_string().starts_with("--public-url"), "{url}");
        }
    }
}
