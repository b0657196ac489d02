//! The local-sandbox door: Klavis's routes at the root, the URLs that they hand out, and the catalogue.

mod bridge;
mod catalogue;
mod data;
mod executions;
mod mail;
mod requests;
mod sandboxes;
mod shapes;
mod transfers;
mod validation;
mod wire;

use crate::Routes;

pub(crate) fn routes() -> Routes {
    sandboxes::routes()
        .merge(transfers::routes())
        .merge(executions::routes())
        .merge(mail::routes())
        .merge(data::routes())
        .merge(bridge::routes())
        .merge(catalogue::routes())
}
