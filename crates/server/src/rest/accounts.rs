//! Accounts, projects, keys and usage.

use crate::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
}
