//! Progress messages of slow work, for the caller who waits for it.

use std::sync::Arc;

/// Receives lines of text, without their newline. The callback must not block.
#[derive(Clone)]
pub struct Progress(Arc<dyn Fn(&str) + Send + Sync>);

impl Progress {
    pub fn new(report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(report))
    }

    pub fn silent() -> Self {
        Self::new(|_| {})
    }

    pub fn say(&self, line: impl AsRef<str>) {
        (self.0)(line.as_ref());
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::silent()
    }
}
