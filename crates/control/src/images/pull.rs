//! Pulls. Each runs in a task of its own, once for all who wait on it, and outlasts them.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::AccountId;
use sandlot_api::images::{Image, ImageSource, PullImage};
use sandlot_image::{Progress, Pull, Reference};
use sandlot_node::network::{AddressClass, classify};
use tokio::sync::watch;

use super::names::{self, Named};
use super::{lock, logins, own_name, owner, parse_name};
use crate::{Caller, Control, Error, Result, network};

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// How long a failure waits for the create that was told to come back.
const FAILURE_KEPT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum When {
    Missing,
    Always,
}

#[derive(Clone)]
pub(super) enum Status {
    /// With its latest line of progress.
    Running(String),
    Ended(Box<Result<Named>>),
}

pub(super) type Flight = watch::Sender<Status>;

pub(super) struct Waiter {
    name: String,
    status: watch::Receiver<Status>,
}

impl Control {
    /// Waits as long as the pull takes. It goes on if the caller leaves.
    pub async fn pull_image(
        self: &Arc<Self>,
        caller: &Caller,
        request: &PullImage,
        progress: &Progress,
    ) -> Result<Image> {
        let named = if request.if_missing {
            self.obtain(caller.account()?, parse_name("name", &request.name)?, Duration::MAX, progress).await
        } else {
            let waiter = join(self, caller.whole_account()?, own_name("name", &request.name)?, When::Always);
            waiter.wait(Duration::MAX, progress).await
        };
        named.map(Named::view)
    }
}

/// Starts the pull unless it is under way.
pub(super) fn join(control: &Arc<Control>, account: &AccountId, reference: Reference, when: When) -> Waiter {
    let name = reference.to_string();
    let key = (account.clone(), name.clone());
    let mut pulls = lock(&control.images.pulls);
    if let Some(flight) = pulls.get(&key) {
        let (status, has_ended) = (flight.subscribe(), matches!(*flight.borrow(), Status::Ended(_)));
        if has_ended {
            pulls.remove(&key);
        }
        if !has_ended || when == When::Missing {
            return Waiter { name, status };
        }
    }
    let (flight, status) = watch::channel(Status::Running(String::new()));
    pulls.insert(key.clone(), flight.clone());
    let inner = control.clone();
    control.operations.spawn(async move {
        let news = flight.clone();
        let progress = Progress::new(move |line| {
            news.send_if_modified(|status| {
                let Status::Running(latest) = status else { return false };
                line.clone_into(latest);
                true
            });
        });
        let outcome = inner.image_job(&key.0, pull(&inner, &key.0, reference, when, &progress)).await;
        let forget = || lock(&inner.images.pulls).retain(|_, other| !other.same_channel(&flight));
        let is_unheard_failure = outcome.is_err() && flight.is_closed();
        if !is_unheard_failure {
            forget();
        }
        flight.send_replace(Status::Ended(outcome.into()));
        if is_unheard_failure {
            inner.closing.run_until_cancelled(tokio::time::sleep(FAILURE_KEPT)).await;
            forget();
        }
    });
    Waiter { name, status }
}

async fn pull(
    control: &Arc<Control>,
    account: &AccountId,
    reference: Reference,
    when: When,
    progress: &Progress,
) -> Result<Named> {
    // An earlier pull may have ended between the caller's look and its joining.
    if let Some(named) = names::find(control, account, &reference).await?.filter(|_| when == When::Missing) {
        return Ok(Named { image: control.fetch_image(&named.image.id).await?, ..named });
    }
    let (judge, judged) = (control.clone(), account.clone());
    let pull = Pull {
        credentials: logins::find(control, account, reference.registry()).await?,
        reference: reference.clone(),
        owner: owner(account),
        is_public: |address| classify(address) == AddressClass::Public,
        ceiling: Arc::new(move |name, address, port| {
            network::policy_for(&judge, Some(&judged)).permits(name, address, port)
        }),
    };
    let image = control.node.images().pull(pull, progress).await?;
    Ok(names::give(control, account, vec![(reference, image)], ImageSource::Pulled).await?.remove(0))
}

impl Waiter {
    /// After `patience`, says how far the pull has come and to ask again.
    pub async fn wait(mut self, patience: Duration, progress: &Progress) -> Result<Named> {
        let mut latest = String::new();
        let follow = async {
            loop {
                let status = self.status.borrow_and_update().clone();
                match status {
                    Status::Ended(outcome) => return *outcome,
                    Status::Running(line) if line != latest => {
                        progress.say(&line);
                        latest = line;
                    }
                    Status::Running(_) => {}
                }
                self.status.changed().await.map_err(|cause| Error::internal("pulling the image", cause))?;
            }
        };
        tokio::time::timeout(patience, follow).await.unwrap_or_else(|_| {
            let text =
                format!("image {} is still being pulled ({latest}): repeat the call to go on waiting", self.name);
            Err(Error::unavailable(text).with_retry_after(RETRY_AFTER))
        })
    }
}
