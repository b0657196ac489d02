//! Which node a request goes to: the one that has its sandbox, or else one that is chosen.

use std::net::SocketAddr;
use std::time::Duration;

use sandlot_api::ErrorKind;
use sandlot_control::Error;
use sandlot_control::cluster::RoutedCall;
use tokio::time::{Instant, sleep, timeout_at};

use super::Replica;
use super::placement::{Fleet, Node, Preference};
use super::target::Target;
use crate::error::{ApiError, ApiResult};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Nodes that a start is offered to before one is asked to make it wait for room.
const MAX_OFFERS: usize = 4;

pub(super) struct Route {
    pub node: String,
    pub address: SocketAddr,
    pub call: RoutedCall,
}

/// The nodes that a call has been to in vain.
#[derive(Default)]
pub(super) struct Attempts {
    pub tried: Vec<String>,
    /// All have been tried once, so the next is not told that there is a choice.
    insists: bool,
}

pub(super) fn unavailable(message: &str) -> ApiError {
    Error::unavailable(message).with_retry_after(Duration::from_secs(1)).into()
}

impl Replica {
    pub(super) async fn wait_for_route(
        &self,
        target: &Target,
        attempts: &mut Attempts,
        deadline: Instant,
    ) -> ApiResult<Route> {
        let mut problem = None;
        while Instant::now() < deadline {
            match timeout_at(deadline, self.route(target, attempts)).await {
                Ok(Ok(Some(route))) if !attempts.tried.contains(&route.node) => return Ok(route),
                Ok(Err(error)) if error.kind() != ErrorKind::ServiceUnavailable => return Err(error.into()),
                Ok(outcome) => problem = outcome.err(),
                Err(_) => {}
            }
            attempts.insists |= !attempts.tried.is_empty();
            attempts.tried.clear();
            sleep(LOOK_EVERY).await;
        }
        let none =
            || unavailable(self.problem().unwrap_or("no node could take the call in time: see GET /v1/admin/nodes"));
        Err(problem.map_or_else(none, Into::into))
    }

    /// `None` if there is no node for it now.
    pub(super) async fn route(&self, target: &Target, attempts: &Attempts) -> Result<Option<Route>, Error> {
        let (subject, needs_room, template, snapshot) = match target {
            Target::Sandbox { subject, wakes } => (Some(subject), *wakes, None, None),
            Target::New { template, snapshot, group, .. } => (group.as_ref(), true, *template, snapshot.as_ref()),
            _ => (None, false, None, None),
        };
        let mut location = self.locator.locate(subject).await?;
        if matches!(target, Target::New { .. }) {
            // Of the member that was found, a create needs only the node.
            (location.sandbox, location.snapshot) = (None, None);
        }
        let (fleet, tried) = (self.fleet.borrow().clone(), &attempts.tried[..]);
        let maker = match (snapshot.or(location.snapshot.as_ref().filter(|_| location.node.is_none())), template) {
            (Some(snapshot), _) => self.locator.maker_of(snapshot).await?,
            (_, Some(template)) if !fleet.knows(template) => self.locator.holder_of(template).await?,
            _ => None,
        };
        let may_choose = !attempts.insists && tried.len() < MAX_OFFERS;
        let needs_a_node = location.sandbox.is_some() || matches!(target, Target::New { .. });
        let needs_room = needs_room && needs_a_node;
        let any = |seed| fleet.pick(seed, tried).map(|node| (node, false));
        let home = match (target, snapshot) {
            (Target::Volume { subject, .. } | Target::New { volume: Some(subject), .. }, _) => {
                self.locator.home_of_volume(subject).await?
            }
            (_, Some(snapshot)) => self.locator.home_of_snapshot(snapshot).await?,
            _ => None,
        };
        let home = home.or(location.home.clone());
        let away = home.as_ref().filter(|home| serving(&fleet, home).is_none());
        if let Some(away) = away.filter(|_| needs_room || matches!(target, Target::Volume { needs_disk: true, .. })) {
            return Err(Error::unavailable(format!("the project's volumes are on node {away}, which is not serving")));
        }
        let chosen = match (location.node.as_ref().or(home.as_ref().filter(|_| away.is_none())), target) {
            (Some(owner), _) => {
                let has_choice = |node| home.is_none() && location.snapshot.is_some() && fleet.has_room_beside(node);
                serving(&fleet, owner).map(|node| (node, has_choice(node)))
            }
            (_, Target::Node(name)) if fleet.named(name).is_none() => {
                return Err(Error::not_found(format!("there is no node {name:.253?}; GET /v1/admin/nodes lists them")));
            }
            (_, Target::Node(name)) => serving(&fleet, name).map(|node| (node, false)),
            (_, Target::Steady(seed) | Target::Volume { seed, .. }) => any(*seed),
            _ if needs_a_node => match fleet.place(&Preference { template, maker }, tried, &mut rand::rng()) {
                None if !needs_room => any(rand::random()),
                Some((node, has_choice)) if needs_room => {
                    node.count_start();
                    Some((node, has_choice))
                }
                placed => placed,
            },
            _ => any(rand::random()),
        };
        Ok(chosen.and_then(|(node, has_choice)| {
            let (revision, sandbox, has_choice) =
                (location.revision, location.sandbox.clone(), has_choice && may_choose);
            let call = RoutedCall { revision, sandbox, needs_room, has_choice, template };
            Some(Route { node: node.name().to_owned(), address: node.address?, call })
        }))
    }
}

fn serving<'a>(fleet: &'a Fleet, name: &str) -> Option<&'a Node> {
    fleet.named(name).filter(|node| node.record.is_serving())
}
