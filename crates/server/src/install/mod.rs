//! Installers that the server offers.

use crate::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
}
