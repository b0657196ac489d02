//! The bearer token that the node must send with each call.

use axum::http::{HeaderMap, header};
use parking_lot::Mutex;
use sandlot_protocol::{Failure, FailureKind};

/// Matches nothing until the guest is set up.
#[derive(Default)]
pub struct Token(Mutex<Option<String>>);

impl Token {
    /// Compares in constant time, so that the time taken tells nothing of the token.
    pub fn matches(&self, offered: &str) -> bool {
        self.0.lock().as_ref().is_some_and(|token| {
            let difference = token.bytes().zip(offered.bytes()).fold(0, |all, (ours, theirs)| all | (ours ^ theirs));
            token.len() == offered.len() && difference == 0
        })
    }

    pub fn set(&self, token: String) {
        *self.0.lock() = Some(token);
    }
}

pub fn bearer(headers: &HeaderMap) -> &str {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.strip_prefix("Bearer")).unwrap_or_default().trim()
}

pub fn wrong_token() -> Failure {
    Failure::new(FailureKind::Unauthorized, "the agent's token is wrong")
}
