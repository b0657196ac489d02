//! Talking to one server of one sandbox, for whoever holds its URL.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use sandlot_api::SandboxId;
use sandlot_api::local::{ToolCall, ToolCalls};
use sandlot_node::guest::{self, Guest};
use sandlot_protocol::hosted::{Answer, Cancel, Event, Launch, Listen, Members, Outcome, Poll, Request, Ticket};

use sandlot_accounts::{Access, Caller};
use sandlot_core::{Error, Result, clock, input};
use sandlot_sandboxes::{Activity, LiveSandbox, Sandboxes};

use crate::catalogue::Server;
use crate::mail::MailAccount;
use crate::signed::{Grant, not_valid};
use crate::{Environments, table, user};

/// A server that acts for an account has a process for each.
pub(super) fn launch(server: &Server, mut env: BTreeMap<String, String>, account: &MailAccount) -> Launch {
    env.extend(server.env.clone());
    let mut instance = server.name.clone();
    if server.is_per_account() {
        instance = format!("{instance} {} {}", account.email, account.name);
        env.insert("MAIL_ACCOUNT".into(), serde_json::json!(account).to_string());
    }
    Launch {
        instance,
        name: server.name.clone(),
        argv: server.command.clone(),
        actor: user(),
        env,
        serial: server.serial,
    }
}

#[derive(Clone)]
pub struct HostedServer {
    sandboxes: Arc<Sandboxes>,
    live: Arc<LiveSandbox>,
    /// For the mailbox that the client chose.
    launch: Arc<Launch>,
    /// The one that is in the template, which greets and lists tools without a wait for a start.
    prepared: Arc<Launch>,
}

impl Environments {
    /// `mailbox` is the value of the header `x-email-config`.
    pub async fn hosted_server(self: &Arc<Self>, token: &str, mailbox: Option<&[u8]>) -> Result<HostedServer> {
        let Grant::Mcp(id, name) = self.signer.verify(token, clock::now())? else { return Err(not_valid()) };
        let ended = || Error::not_found(format!("local sandbox {id} has ended"));
        let live = self.sandboxes.find_live(&id).ok_or_else(ended)?;
        let setup = table::find(&self.store, &id).await?.ok_or_else(ended)?.setup;
        let server = setup.servers.iter().find(|server| server.name == name).ok_or_else(not_valid)?;
        let account = match mailbox.filter(|_| server.is_per_account()) {
            Some(header) => MailAccount::from_header(header)?,
            None => MailAccount::default_for(setup.email.as_ref()),
        };
        let env = live.record().spec.image.env.clone();
        let prepared = launch(server, env.clone(), &MailAccount::default_for(None)).into();
        Ok(HostedServer {
            sandboxes: self.sandboxes.clone(),
            launch: launch(server, env, &account).into(),
            prepared,
            live,
        })
    }

    pub async fn tool_calls(self: &Arc<Self>, caller: &Caller, id: &SandboxId, cursor: u64) -> Result<ToolCalls> {
        let (live, _) = self.find_local(caller, id, Access::Work).await?;
        let page = self.sandboxes.wake(&live).await?.guest.tool_calls(cursor).await?;
        let cursor = page.calls.last().map_or(page.total, |last| last.number.saturating_add(1));
        let tool_calls = page.calls.into_iter().map(|call| {
            let (result, error) = match call.outcome {
                Outcome::Result(result) => (Some(result), None),
                Outcome::Error(error) => (None, Some(error)),
            };
            ToolCall {
                number: call.number,
                server_name: call.server,
                tool: call.tool,
                arguments: call.arguments,
                result,
                error,
                is_error: call.failed,
                truncated: call.truncated,
                started_at: clock::timestamp(call.started_unix_ms),
                duration_ms: call.duration_ms,
            }
        });
        Ok(ToolCalls { tool_calls: tool_calls.collect(), cursor, has_more: cursor < page.total, dropped: page.dropped })
    }

    pub async fn server_log(self: &Arc<Self>, caller: &Caller, id: &SandboxId, name: &str) -> Result<String> {
        let (live, local) = self.find_local(caller, id, Access::Work).await?;
        if local.setup.servers.iter().all(|server| server.name != name) {
            return Err(Error::not_found(format!("local sandbox {id} has no server {}", input::quoted(name))));
        }
        Ok(self.sandboxes.wake(&live).await?.guest.server_log(name).await?)
    }
}

impl HostedServer {
    /// What the server answered to `initialize`.
    pub async fn greeting(&self) -> Result<Members> {
        let _awake = self.sandboxes.wake(&self.live).await?;
        Ok(Members::of(&self.persist(|guest| async move { guest.greet_server(&self.prepared).await }).await?))
    }

    /// Nothing is sent until [`Exchange::next`]. `alias` is what [`Self::cancel`] will be given.
    pub fn request(&self, method: &str, params: Option<Members>, alias: Option<String>) -> Exchange {
        let launch = if method == "tools/list" { self.prepared.clone() } else { self.launch.clone() };
        let ticket = Ticket(rand::random());
        let alias = Some(alias.unwrap_or_else(|| own_alias(ticket)));
        let unsent = Some(Request { server: Launch::clone(&launch), ticket, alias, method: method.into(), params });
        Exchange { server: Self { launch, ..self.clone() }, ticket, unsent, from: 0, activity: None }
    }

    /// Reads on in a request that is waiting for answers.
    pub fn resume(&self, ticket: Ticket, from: u64) -> Exchange {
        Exchange { server: self.clone(), ticket, unsent: None, from, activity: None }
    }

    pub async fn answer(&self, ticket: Ticket, key: &str, outcome: Outcome) -> Result<()> {
        let _awake = self.sandboxes.wake(&self.live).await?;
        let answer = &Answer { instance: self.launch.instance.clone(), ticket, key: key.into(), outcome };
        self.persist(|guest| async move { guest.answer_server(answer).await }).await
    }

    /// A paused sandbox stays paused, and gives the request up once it finds that nobody reads it.
    pub async fn cancel(&self, alias: String) -> Result<()> {
        let Some(guest) = self.sandboxes.peek(&self.live).await? else { return Ok(()) };
        Ok(guest.cancel_request(&Cancel { instance: self.launch.instance.clone(), alias }).await?)
    }

    /// The method and parameters of each notification from now on that belongs to no request, until
    /// the sandbox ends. Listening neither wakes the sandbox nor keeps it awake.
    pub async fn listen(self) -> Result<impl Stream<Item = (String, Option<Members>)> + Send + use<>> {
        let mut listen = Listen { server: Launch::clone(&self.prepared), from: None };
        if let Some(guest) = self.sandboxes.peek(&self.live).await? {
            listen.from = Some(guest.listen_to_server(&listen).await?.next);
        }
        let batches = stream::unfold((self, listen), |(server, mut listen)| async move {
            let asked = &listen;
            let batch = server.persist(|guest| async move { guest.listen_to_server(asked).await }).await.ok()?;
            listen.from = Some(batch.next);
            Some((stream::iter(batch.events), (server, listen)))
        });
        Ok(batches.flatten().filter_map(|(_, event)| async {
            let Event::Notification { method, params } = event else { return None };
            Some((method, params))
        }))
    }

    /// Repeats a harmless call on the next guest if this one is paused or replaced under it.
    async fn persist<T, F: Future<Output = guest::Result<T>>>(&self, call: impl Fn(Guest) -> F) -> Result<T> {
        let mut found = self.sandboxes.peek(&self.live).await?;
        loop {
            let guest = match found.take() {
                Some(guest) => guest,
                None => self.sandboxes.next_guest(&self.live).await?,
            };
            match call(guest).await {
                Err(error) if is_gone(&error) => {}
                outcome => return Ok(outcome?),
            }
        }
    }
}

fn is_gone(error: &guest::Error) -> bool {
    matches!(error, guest::Error::Node(sandlot_node::Error::NotRunning | sandlot_node::Error::Ended(_)))
}

fn own_alias(ticket: Ticket) -> String {
    ticket.0.to_string()
}

/// One request to a server. Dropping it leaves the request running for a while.
pub struct Exchange {
    server: HostedServer,
    ticket: Ticket,
    unsent: Option<Request>,
    from: u64,
    activity: Option<Activity>,
}

impl Exchange {
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub fn server(&self) -> &HostedServer {
        &self.server
    }

    /// The events of one long poll, with their numbers. There may be none.
    pub async fn next(&mut self) -> Result<Vec<(u64, Event)>> {
        let server = &self.server;
        let mut sent = None;
        if self.activity.is_none() {
            let awake = server.sandboxes.wake(&server.live).await?;
            self.activity = Some(awake.activity);
            // To this guest alone: one that replaces it at a reset must not run the request again.
            if let Some(request) = self.unsent.take() {
                sent = Some(awake.guest.request_of_server(&request).await);
            }
        }
        let poll = &Poll { instance: server.launch.instance.clone(), ticket: self.ticket, from: self.from };
        let batch = match sent.filter(|sent| !sent.as_ref().is_err_and(is_gone)) {
            Some(sent) => sent?,
            None => server.persist(|guest| async move { guest.poll_request(poll).await }).await?,
        };
        self.from = batch.next;
        Ok(batch.events)
    }

    /// For a request that was given no alias.
    pub fn cancel_in_background(&self) {
        let (server, alias) = (self.server.clone(), own_alias(self.ticket));
        // If this fails, the agent gives the request up by itself, a little later.
        tokio::spawn(async move { server.cancel(alias).await });
    }
}
