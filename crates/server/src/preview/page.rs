//! What a visitor sees in place of the app.
//!
//! The visitor may be anyone, so a page holds only fixed text and port numbers.

use axum::response::{Html, IntoResponse, Response};
use http::{StatusCode, header};
use sandlot_api::ErrorKind;

pub(super) enum Refusal {
    Unknown,
    Private,
    Connect,
    NotListening { port: u16, listening: Vec<u16> },
    BadReply,
    Busy,
    Unavailable,
}

impl From<sandlot_control::Error> for Refusal {
    fn from(error: sandlot_control::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::Unknown,
            ErrorKind::RateLimited => Self::Busy,
            _ => {
                tracing::info!(%error, "a preview could not reach its sandbox");
                Self::Unavailable
            }
        }
    }
}

impl Refusal {
    pub fn page(self, as_html: bool) -> Response {
        let (status, code, title, advice) = self.describe();
        // The header tells this page from one of the app's own.
        let headers = [("x-sandlot-error", code), (header::CACHE_CONTROL.as_str(), "no-store")];
        if !as_html {
            return (status, headers, format!("{title}. {advice}\n")).into_response();
        }
        let page = format!(
            "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
             <meta name=color-scheme content='light dark'><title>{title}</title>\
             <body style='font: 16px/1.5 system-ui; max-width: 36em; margin: 15vh auto; padding: 0 1em'>\
             <h1>{title}</h1><p>{advice}</p></body></html>"
        );
        (status, headers, Html(page)).into_response()
    }

    fn describe(self) -> (StatusCode, &'static str, String, String) {
        let (status, code, title, advice) = match self {
            Self::NotListening { port, listening } => {
                let ports: Vec<_> = listening.iter().map(u16::to_string).collect();
                let advice = match ports.is_empty() {
                    true => "No port in the sandbox has a listener. Start the server, then reload.".to_owned(),
                    false => format!("Ports with a listener: {}.", ports.join(", ")),
                };
                return (
                    StatusCode::BAD_GATEWAY,
                    "not_listening",
                    format!("Nothing is listening on port {port}"),
                    advice,
                );
            }
            Self::Unknown => (
                StatusCode::NOT_FOUND,
                "not_found",
                "No such preview",
                "Its port was closed, or its sandbox has ended.",
            ),
            Self::Private => (
                StatusCode::UNAUTHORIZED,
                "private",
                "This preview is private",
                "Ask its owner for a fresh link. Scripts send a key or a link's token in the header X-Sandlot-Token.",
            ),
            Self::Connect => (
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "CONNECT is not served",
                "A preview is not a proxy.",
            ),
            Self::BadReply => (
                StatusCode::BAD_GATEWAY,
                "bad_reply",
                "The app did not answer",
                "The server in the sandbox closed the connection, or does not speak plain HTTP/1.",
            ),
            Self::Busy => {
                (StatusCode::TOO_MANY_REQUESTS, "busy", "This preview is at a limit", "Try again in a moment.")
            }
            Self::Unavailable => (
                StatusCode::SERVICE_UNAVAILABLE,
                "unavailable",
                "The sandbox is not available",
                "It could not be woken, or does not answer. Try again in a moment.",
            ),
        };
        (status, code, title.to_owned(), advice.to_owned())
    }
}
