//! The REST door, under `/v1`.

mod accounts;
pub(crate) mod events;
mod executions;
mod file_entries;
mod files;
mod groups;
mod images;
mod interpreter;
mod network;
mod pool;
mod ports;
mod processes;
mod sandboxes;
mod snapshots;
mod terminal;
mod transcript;
mod tunnels;
mod volumes;

use crate::Routes;

pub(crate) fn routes() -> Routes {
    sandboxes::routes()
        .merge(executions::routes())
        .merge(transcript::routes())
        .merge(terminal::routes())
        .merge(tunnels::routes())
        .merge(groups::routes())
        .merge(interpreter::routes())
        .merge(files::routes())
        .merge(pool::routes())
        .merge(processes::routes())
        .merge(file_entries::routes())
        .merge(ports::routes())
        .merge(snapshots::routes())
        .merge(volumes::routes())
        .merge(network::routes())
        .merge(images::routes())
        .merge(accounts::routes())
}
