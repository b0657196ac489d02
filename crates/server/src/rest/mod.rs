//! The REST door, under `/v1`.

mod accounts;
mod executions;
mod files;
mod images;
mod network;
mod ports;
mod sandboxes;
mod snapshots;
mod terminal;
mod transcript;

use crate::Routes;

pub(crate) fn routes() -> Routes {
    sandboxes::routes()
        .merge(executions::routes())
        .merge(transcript::routes())
        .merge(terminal::routes())
        .merge(files::routes())
        .merge(ports::routes())
        .merge(snapshots::routes())
        .merge(network::routes())
        .merge(images::routes())
        .merge(accounts::routes())
}
