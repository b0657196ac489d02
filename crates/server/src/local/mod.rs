//! The local-sandbox API.

use crate::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
}
