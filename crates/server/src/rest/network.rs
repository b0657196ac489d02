//! A sandbox's network policy and connection log.

use crate::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
}
