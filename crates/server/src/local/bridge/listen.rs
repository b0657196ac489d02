//! Notifications that belong to no request: a GET for older clients, `subscriptions/listen` for newer.

use axum::response::Response;
use futures_util::{StreamExt, stream};
use sandlot_control::Result;
use sandlot_environments::HostedServer;
use sandlot_environments::hosted::{Event, Members, Outcome, notification};

use super::{Request, event_stream};
use crate::AppState;

const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
const MAX_RESOURCE_SUBSCRIPTIONS: usize = 100;

pub(super) async fn to_everything(state: &AppState, server: HostedServer) -> Result<Response> {
    let notifications = server.listen().await?.take_until(state.shutdown.clone().cancelled_owned());
    Ok(event_stream(notifications.map(|(method, params)| notification(&method, params.as_ref()))))
}

pub(super) async fn to_subscriptions(state: &AppState, server: HostedServer, request: &Request) -> Result<Response> {
    let wanted = request.param("notifications");
    let offered = server.greeting().await?.object("capabilities");
    let notifications = server.clone().listen().await?.take_until(state.shutdown.clone().cancelled_owned());

    let (mut agreed, mut methods, mut uris) = (Members::default(), Vec::new(), Vec::new());
    for list in ["tools", "prompts", "resources"] {
        let filter = format!("{list}ListChanged");
        if wanted.get(&filter) == Some(true) && offered.object(list).get("listChanged") == Some(true) {
            agreed.set(&filter, true);
            methods.push(format!("notifications/{list}/list_changed"));
        }
    }
    if offered.object("resources").get("subscribe") == Some(true) {
        let asked: Vec<String> = wanted.get("resourceSubscriptions").unwrap_or_default();
        for uri in asked.into_iter().take(MAX_RESOURCE_SUBSCRIPTIONS) {
            if subscribe(&server, &uri).await? {
                uris.push(uri);
            }
        }
    }
    if !uris.is_empty() {
        agreed.set("resourceSubscriptions", &uris);
    }

    let acknowledgement =
        ("notifications/subscriptions/acknowledged".to_owned(), Some(Members::default().with("notifications", agreed)));
    let chosen = notifications.filter(move |(method, params)| {
        let uri = params.as_ref().and_then(|params| params.get::<String>("uri"));
        let is_watched = method == "notifications/resources/updated" && uri.is_some_and(|uri| uris.contains(&uri));
        std::future::ready(is_watched || methods.contains(method))
    });
    let id = request.id.clone();
    Ok(event_stream(stream::iter([acknowledgement]).chain(chosen).map(move |(method, params)| {
        let params = params.unwrap_or_default();
        let meta = params.object("_meta").with(SUBSCRIPTION_KEY, &id);
        notification(&method, Some(&params.with("_meta", meta)))
    })))
}

/// The subscription is never taken back, since other clients may share it.
async fn subscribe(server: &HostedServer, uri: &str) -> Result<bool> {
    let mut exchange = server.request("resources/subscribe", Some(Members::default().with("uri", uri)), None);
    loop {
        if let Some((_, Event::End(outcome))) = exchange.next().await?.pop() {
            return Ok(matches!(outcome, Outcome::Result(_)));
        }
    }
}
