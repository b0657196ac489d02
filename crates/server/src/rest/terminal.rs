//! The terminal.

use crate::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
}
