//! The REST door, under `/v1`.

mod accounts;
mod events;
mod executions;
mod file_entries;
mod files;
mod images;
mod network;
mod ports;
mod processes;
mod sandboxes;
mod snapshots;
mod terminal;

use crate::Routes;

pub(crate) fn routes() -> Routes {
    sandboxes::routes()
        .merge(executions::routes())
        .merge(terminal::routes())
        .merge(processes::routes())
        .merge(files::routes())
        .merge(file_entries::routes())
        .merge(ports::routes())
        .merge(snapshots::routes())
        .merge(network::routes())
        .merge(images::routes())
        .merge(accounts::routes())
}
