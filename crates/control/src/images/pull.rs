//! Pulls. Each runs in a task of its own, once for all who wait on it, and outlasts them.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::AccountId;
use sandlot_api::images::{Image, ImageSource, PullImage};
use sandlot_image::{Outbound, Progress, Pull, Reference};
use sandlot_node::network::{AddressClass, classify};
use tokio::sync::watch;

use sandlot_accounts::Caller;
use sandlot_core::{Error, Result};

use super::names::NamedImage;
use super::{Images, own_name, parse_name, scope};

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
    Ended(Box<Result<NamedImage>>),
}

pub(super) type PullStatus = watch::Sender<Status>;

pub(super) struct Waiter {
    name: String,
    status: watch::Receiver<Status>,
}

impl Images {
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
            let waiter = self.join_pull(caller.whole_account()?, own_name("name", &request.name)?, When::Always);
            waiter.wait(Duration::MAX, progress).await
        };
        named.map(NamedImage::view)
    }

    /// Starts the pull unless it is under way.
    pub(super) fn join_pull(self: &Arc<Self>, account: &AccountId, reference: Reference, when: When) -> Waiter {
        let name = reference.to_string();
        let key = (account.clone(), name.clone());
        let mut pulls = self.pulls.lock();
        if let Some(sender) = pulls.get(&key) {
            let (status, has_ended) = (sender.subscribe(), matches!(*sender.borrow(), Status::Ended(_)));
            if has_ended {
                pulls.remove(&key);
            }
            if !has_ended || when == When::Missing {
                return Waiter { name, status };
            }
        }
        let (sender, status) = watch::channel(Status::Running(String::new()));
        pulls.insert(key.clone(), sender.clone());
        let images = self.clone();
        self.tasks.spawn(async move {
            let updates = sender.clone();
            let progress = Progress::new(move |line| {
                updates.send_if_modified(|status| {
                    let Status::Running(latest) = status else { return false };
                    line.clone_into(latest);
                    true
                });
            });
            let outcome = images.run_job(&key.0, images.pull(&key.0, reference, when, &progress)).await;
            let forget = || images.pulls.lock().retain(|_, other| !other.same_channel(&sender));
            let is_unseen_failure = outcome.is_err() && sender.is_closed();
            if !is_unseen_failure {
                forget();
            }
            sender.send_replace(Status::Ended(outcome.into()));
            if is_unseen_failure {
                images.tasks.sleep(FAILURE_KEPT).await;
                forget();
            }
        });
        Waiter { name, status }
    }

    async fn pull(
        self: &Arc<Self>,
        account: &AccountId,
        reference: Reference,
        when: When,
        progress: &Progress,
    ) -> Result<NamedImage> {
        // An earlier pull may have ended between the caller's look and its joining.
        if let Some(named) = self.find_named(account, &reference).await?.filter(|_| when == When::Missing) {
            return Ok(NamedImage { image: self.peers.copies().fetch_image(&named.image.id).await?, ..named });
        }
        let pull = Pull {
            credentials: self.find_login(account, reference.registry()).await?,
            reference: reference.clone(),
            scope: scope(account),
            outbound: self.outbound(Some(account.clone())),
        };
        let image = self.node.images().pull(pull, progress).await?;
        Ok(self.name_all(account, vec![(reference, image)], ImageSource::Pulled).await?.remove(0))
    }

    /// What the server may reach for an account or, without one, for a built-in image.
    pub(super) fn outbound(&self, account: Option<AccountId>) -> Outbound {
        let policies = self.policies.clone();
        Outbound {
            is_public: |address| classify(address) == AddressClass::Public,
            ceiling: Arc::new(move |name, address, port| {
                policies.for_account(account.as_ref()).permits(name, address, port)
            }),
        }
    }
}

impl Waiter {
    /// After `patience`, says how far the pull has come and to ask again.
    pub async fn wait(mut self, patience: Duration, progress: &Progress) -> Result<NamedImage> {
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
