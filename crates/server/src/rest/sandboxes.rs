//! Sandboxes: create, list, extend, fork, pause and destroy.

use crate::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
}
