//! Turns what one request yields into the messages that its client understands.

use std::collections::VecDeque;
use std::pin::Pin;

use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use sandlot_environments::Exchange;
use sandlot_environments::hosted::{Event, Json, Members, Outcome, Ticket, json, notification};
use tokio::time::timeout;

use super::{KEEP_ALIVE, METHOD_NOT_FOUND, Message, event_stream, stateless};

/// What the child may ask of a client, and the capability that each needs.
const QUESTIONS: [(&str, &str); 2] = [("sampling/createMessage", "sampling"), ("elicitation/create", "elicitation")];

pub(super) enum Era {
    Handshake,
    /// With no `least_severity` it wants no log messages.
    Stateless {
        least_severity: Option<usize>,
    },
}

pub(super) struct Client {
    pub era: Era,
    pub takes_events: bool,
    pub capabilities: Vec<String>,
}

impl Client {
    pub fn capabilities_in(declared: &Members) -> Vec<String> {
        let names = QUESTIONS.into_iter().map(|(_, capability)| capability);
        names.filter(|name| declared.get::<Members>(name).is_some()).map(Into::into).collect()
    }

    fn wants(&self, method: &str, params: Option<&Members>) -> bool {
        match self.era {
            Era::Stateless { least_severity } if method == "notifications/message" => {
                let severity = params.and_then(|params| stateless::severity(&params.get::<String>("level")?));
                self.takes_events && least_severity.is_some() && severity >= least_severity
            }
            _ => self.takes_events,
        }
    }
}

/// Names a request in the agent and something within it, for a client to send back.
fn question_id(ticket: Ticket, within: impl std::fmt::Display) -> String {
    format!("{:016x}:{within}", ticket.0)
}

pub(super) fn parse_question_id(id: &str) -> Option<(Ticket, &str)> {
    let (ticket, within) = id.split_once(':')?;
    Some((Ticket(u64::from_str_radix(ticket, 16).ok()?), within))
}

pub(super) struct Relay {
    exchange: Exchange,
    client: Client,
    id: Json,
    method: String,
    ready: VecDeque<Message>,
    /// The response is in `ready`, or has been sent.
    answered: bool,
    /// The capability that the child asked for in vain.
    lacking: Option<&'static str>,
}

impl Relay {
    pub fn new(exchange: Exchange, client: Client, id: Json, method: String) -> Self {
        Self { exchange, client, id, method, ready: VecDeque::new(), answered: false, lacking: None }
    }

    /// A prompt response with nothing before it goes as plain JSON, which can have a status of its own.
    pub async fn respond(self) -> Response {
        let takes_events = self.client.takes_events;
        let messages = stream::unfold(self, |mut relay| async {
            while relay.ready.is_empty() && !relay.answered {
                if let Err(error) = relay.advance().await {
                    relay.finish(Message::failure(&relay.id, &error));
                }
            }
            relay.ready.pop_front().map(|message| (message, relay))
        });
        let mut messages = messages.boxed().peekable();
        let is_response = |message: &Message| message.members.raw("method").is_none();
        let first = timeout(KEEP_ALIVE, Pin::new(&mut messages).peek()).await;
        if takes_events && !first.is_ok_and(|first| first.is_some_and(is_response)) {
            return event_stream(messages.map(|message| message.members));
        }
        messages.next().await.ok_or(http::StatusCode::INTERNAL_SERVER_ERROR).into_response()
    }

    fn finish(&mut self, response: Message) {
        self.ready.push_back(response);
        self.answered = true;
    }

    async fn advance(&mut self) -> sandlot_control::Result<()> {
        let ticket = self.exchange.ticket();
        // For a stateless client: the questions, and the number of the first, from which its retry reads on.
        let (mut inputs, mut resume_from) = (Members::default(), None);
        for (number, event) in self.exchange.next().await? {
            match event {
                Event::Notification { method, params } => {
                    if resume_from.is_none() && self.client.wants(&method, params.as_ref()) {
                        self.ready.push_back(Message::new(notification(&method, params.as_ref())));
                    }
                }
                Event::Question { key, method, params } => {
                    let needed = QUESTIONS.into_iter().find(|(known, _)| *known == method).map(|(_, needed)| needed);
                    let mut question = notification(&method, params.as_ref());
                    if !self.client.capabilities.iter().any(|capability| Some(capability.as_str()) == needed) {
                        self.lacking = needed;
                        let refusal = Outcome::error(METHOD_NOT_FOUND, format!("the client does not take {method}"));
                        self.exchange.server().answer(ticket, &key, refusal).await?;
                    } else if let Era::Handshake = self.client.era {
                        self.ready.push_back(Message::new(question.with("id", question_id(ticket, key))));
                    } else {
                        question.remove("jsonrpc");
                        inputs.set(&key, question);
                        resume_from.get_or_insert(number);
                    }
                }
                Event::End(outcome) => {
                    self.finish(match (&self.client.era, outcome, self.lacking) {
                        (Era::Handshake, outcome, _) => Message::new(outcome.response(&self.id)),
                        (_, Outcome::Error(_), Some(lacking)) => {
                            stateless::finish(&self.id, &self.method, stateless::missing_capability(lacking))
                        }
                        (_, outcome, _) => stateless::finish(&self.id, &self.method, outcome),
                    });
                    return Ok(());
                }
            }
        }
        if let Some(from) = resume_from {
            let result = Members::default()
                .with("resultType", "input_required")
                .with("inputRequests", inputs)
                .with("requestState", question_id(ticket, from));
            self.finish(Message::new(Outcome::Result(json(result)).response(&self.id)));
        }
        Ok(())
    }
}

/// A stateless client cancels by hanging up. For an older one that must not count as cancelling.
impl Drop for Relay {
    fn drop(&mut self) {
        if !self.answered && matches!(self.client.era, Era::Stateless { .. }) {
            self.exchange.cancel_in_background();
        }
    }
}
