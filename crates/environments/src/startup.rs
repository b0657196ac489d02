//! Starts a set of servers in a guest: that of a template, or of a sandbox whose set has none.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use sandlot_core::{Error, Result};
use sandlot_node::guest::Guest;
use sandlot_protocol::hosted::{Event, Launch, Members, Outcome, Poll, Request, Ticket};
use sandlot_sandboxes::SandboxImage;

use crate::catalogue::Server;
use crate::mail::MailAccount;
use crate::{servers, user};

/// Long polls that a server gets to list its tools.
const LISTING_POLLS: usize = 15;

/// The same for a set in any order.
pub(super) struct Startup {
    pub launches: Vec<Launch>,
    pub directories: BTreeSet<String>,
}

impl Startup {
    pub fn of(image: &SandboxImage, servers: &[Server]) -> Self {
        let account = MailAccount::default_for(None);
        let mut launches: Vec<Launch> =
            servers.iter().map(|server| servers::launch(server, image.env.clone(), &account)).collect();
        launches.sort_by(|one, other| one.name.cmp(&other.name));
        Self { launches, directories: servers.iter().flat_map(|server| server.folders.clone()).collect() }
    }

    pub async fn run(self, guest: &Guest) -> Result<()> {
        for directory in &self.directories {
            guest.make_directory(&user(), directory, Ticket(rand::random())).await?;
        }
        try_join_all(self.launches.into_iter().map(|launch| list_tools(guest, launch))).await.map(drop)
    }
}

/// Proves that the server works, and leaves it warm for the first thing that every client asks.
async fn list_tools(guest: &Guest, server: Launch) -> Result<()> {
    let failed =
        |cause: &dyn std::fmt::Display| Error::unavailable(format!("{} could not be prepared: {cause}", server.name));
    let greeting = guest.greet_server(&server).await.map_err(|error| failed(&error))?;
    if Members::of(&greeting).object("capabilities").raw("tools").is_none() {
        return Ok(());
    }
    let ticket = Ticket(rand::random());
    let request = Request { server: server.clone(), ticket, alias: None, method: "tools/list".into(), params: None };
    let mut batch = guest.request_of_server(&request).await?;
    for _ in 0..LISTING_POLLS {
        match batch.events.pop() {
            Some((_, Event::End(Outcome::Result(_)))) => return Ok(()),
            Some((_, Event::End(Outcome::Error(error)))) => {
                return Err(failed(&format_args!("tools/list gave {error}")));
            }
            _ => {
                batch =
                    guest.poll_request(&Poll { instance: server.instance.clone(), ticket, from: batch.next }).await?
            }
        }
    }
    Err(failed(&"it does not answer tools/list"))
}
