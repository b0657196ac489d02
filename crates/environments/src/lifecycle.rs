//! Acquire, list, release, reset and fork.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::local::{LocalSandbox, LocalServer, OCCUPIED};
use sandlot_api::sandboxes::{CreateSandbox, EndReason, Status};
use sandlot_api::{SandboxId, Timestamp};
use sandlot_image::Progress;

use sandlot_accounts::{Access, Caller, Owner};
use sandlot_core::{Error, Result, clock};
use sandlot_sandboxes::{Kind, LiveSandbox, Plan, SandboxRecord, Spec};

use crate::build::Start;
use crate::harness::{Harness, RequestSource};
use crate::mail::MailAccount;
use crate::signed::Grant;
use crate::startup::Startup;
use crate::table::{self, LocalRecord, Setup};
use crate::{Environments, forwards, servers, user};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(7200);

#[derive(Clone, Copy)]
pub enum Lifetime {
    Default,
    Endless,
    Limited(Duration),
}

/// A local sandbox that has not ended.
pub struct Acquired {
    local: LocalRecord,
    created_at: Timestamp,
    /// In the order of the servers.
    tokens: Vec<String>,
}

impl Acquired {
    /// `url` makes a server's URL from its token.
    pub fn describe(&self, url: impl Fn(&str) -> String) -> LocalSandbox {
        let LocalRecord { id, setup, server_ids, forwards } = &self.local;
        let servers = setup.servers.iter().zip(server_ids).zip(&self.tokens).map(|((server, id), token)| LocalServer {
            server_name: server.name.clone(),
            id: id.clone(),
            mcp_server_url: url(token),
            status: OCCUPIED.into(),
            benchmark: setup.benchmark.clone(),
            updated_at: self.created_at,
            metadata: server.origin.clone(),
            auth_data: forwards::auth_data(server, setup.email.as_ref(), forwards.get(&server.name)),
            tags: None,
        });
        LocalSandbox {
            local_sandbox_id: id.clone(),
            created_at: self.created_at,
            status: OCCUPIED.into(),
            benchmark: setup.benchmark.clone(),
            servers: servers.collect(),
            message: None,
        }
    }
}

fn not_local(id: &SandboxId) -> Error {
    Error::not_found(format!("sandbox {id} is not a local sandbox"))
}

impl Environments {
    /// If the caller hangs up during a first build, the build goes on and no sandbox is made.
    /// Its servers' ports are forwarded for the harness at `source`.
    pub async fn acquire_local(
        self: &Arc<Self>,
        caller: &Caller,
        setup: Setup,
        lifetime: Lifetime,
        source: Option<RequestSource>,
    ) -> Result<Acquired> {
        let owner = self.accounts.owner(caller, None).await?;
        let size = self.sandboxes.choose_size(&CreateSandbox::default())?;
        let mut local = LocalRecord::new(setup).for_harness(self.harness(source).as_ref());
        // The default image stands in for the one that may yet have to be built.
        let base = self.images.resolve(caller, None, &Progress::silent()).await?;
        let mut plan = Plan::new(owner, Spec::new(base, size.name, size.resources));
        (plan.id, plan.lifetime) = (local.id.clone(), self.local_lifetime(&plan.owner, lifetime)?);
        self.sandboxes.check_affordable(&plan).await?;
        let (image, Start { origin, has_servers }, lease) =
            self.build_local(local.setup.clone(), size.resources).await?;
        (plan.spec.image, plan.kind) = (image, Kind::Local);

        let environments = self.clone();
        self.tasks
            .detach(async move {
                let _lease = lease;
                table::insert(&environments.store, std::slice::from_ref(&local)).await?;
                let live = match environments.sandboxes.launch(plan, origin).await {
                    Ok(live) => live,
                    Err(error) => {
                        environments.forget(&local.id).await;
                        return Err(error);
                    }
                };
                let started = async {
                    environments.open_ports(&live, &mut local).await?;
                    environments.finish_start(&live, &local.setup, has_servers).await
                };
                if let Err(error) = started.await {
                    environments.sandboxes.end(&live, EndReason::StartFailed).await?;
                    return Err(error);
                }
                Ok(environments.acquired(&live.record(), local))
            })
            .await
    }

    /// Newest first.
    pub async fn list_local(&self, caller: &Caller) -> Result<Vec<Acquired>> {
        let mut found = Vec::new();
        for record in sandlot_sandboxes::table::unended_of(self.store.reader(), caller.account()?).await? {
            let is_ready = matches!(record.status, Status::Running | Status::Paused);
            if is_ready && caller.sees(&record.owner) && record.kind == Kind::Local {
                found.extend(table::find(&self.store, &record.id).await?.map(|local| self.acquired(&record, local)));
            }
        }
        found.sort_by(|one, other| (other.created_at, &other.local.id).cmp(&(one.created_at, &one.local.id)));
        Ok(found)
    }

    pub async fn get_local(&self, caller: &Caller, id: &SandboxId) -> Result<Acquired> {
        let (live, local) = self.find_local(caller, id, Access::Work).await?;
        Ok(self.acquired(&live.record(), local))
    }

    /// Releasing one that has ended changes nothing.
    pub async fn release_local(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<()> {
        let kind = self.sandboxes.record(caller, id, Access::Work).await?.kind;
        if kind == Kind::Local {
            self.sandboxes.destroy_sandbox(caller, id).await.map(drop)
        } else {
            Err(not_local(id))
        }
    }

    /// The image is the one that it was acquired with, whatever has been imported or edited since, if the cache has it.
    pub async fn reset_local(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<()> {
        let (live, local) = self.find_local(caller, id, Access::Manage).await?;
        let spec = live.record().spec;
        let (Start { origin, has_servers }, lease) = match self.node.images().lease(&spec.image.id).await? {
            Some(lease) => {
                (self.local_start(&spec.image, spec.resources, &local.setup, &Progress::silent()).await?, lease)
            }
            // The cache was cleared, or the sandbox has come from another node or a backup.
            None => {
                let (_, start, lease) = self.build_local(local.setup.clone(), spec.resources).await?;
                (start, lease)
            }
        };
        let environments = self.clone();
        self.tasks
            .detach(async move {
                let _lease = lease;
                environments.sandboxes.restore_from(&live, origin).await?;
                environments.finish_start(&live, &local.setup, has_servers).await
            })
            .await
    }

    pub async fn fork_local(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        count: usize,
        lifetime: Lifetime,
        source: Option<RequestSource>,
    ) -> Result<Vec<Acquired>> {
        let (parent, local) = self.find_local(caller, id, Access::Manage).await?;
        let lifetime = self.local_lifetime(&parent.owner, lifetime)?;
        let harness = self.harness(source);
        let locals: Vec<_> =
            (0..count).map(|_| LocalRecord::new(local.setup.clone()).for_harness(harness.as_ref())).collect();
        let plans = locals.iter().map(|local| {
            let mut plan = parent.child_plan();
            (plan.id, plan.kind, plan.lifetime) = (local.id.clone(), Kind::Local, lifetime);
            plan
        });
        let (environments, plans) = (self.clone(), plans.collect());
        self.tasks
            .detach(async move {
                table::insert(&environments.store, &locals).await?;
                let forked = async {
                    for local in &locals {
                        environments.archives().copy_uploads(&parent.id, &local.id).await?;
                    }
                    environments.sandboxes.fork(&parent, plans, true).await
                };
                match forked.await {
                    Ok(children) => environments.finish_fork(&children, locals).await,
                    Err(error) => {
                        for local in &locals {
                            environments.forget(&local.id).await;
                        }
                        Err(error)
                    }
                }
            })
            .await
    }

    /// Gives each child its ports, or ends them all.
    async fn finish_fork(&self, children: &[Arc<LiveSandbox>], locals: Vec<LocalRecord>) -> Result<Vec<Acquired>> {
        let mut acquired = Vec::new();
        for (live, mut local) in children.iter().zip(locals) {
            if live.check_alive().is_err() {
                // It has gone to another node, which opens its ports.
                local = table::find(&self.store, &live.id).await?.unwrap_or(local);
            } else if let Err(error) = self.open_ports(live, &mut local).await {
                let ending = children.iter().map(|child| self.sandboxes.end(child, EndReason::StartFailed));
                futures_util::future::join_all(ending).await;
                return Err(error);
            }
            acquired.push(self.acquired(&live.record(), local));
        }
        Ok(acquired)
    }

    fn harness(&self, source: Option<RequestSource>) -> Option<Harness> {
        self.ports.harness(source?, self.peers.has_other_nodes())
    }

    pub(super) async fn find_local(
        &self,
        caller: &Caller,
        id: &SandboxId,
        access: Access,
    ) -> Result<(Arc<LiveSandbox>, LocalRecord)> {
        let live = self.sandboxes.live(caller, id, access).await?;
        let local = table::find(&self.store, id).await?;
        live.check_alive()?;
        Ok((live, local.ok_or_else(|| not_local(id))?))
    }

    fn acquired(&self, record: &SandboxRecord, local: LocalRecord) -> Acquired {
        let grants = local.setup.servers.iter().map(|server| Grant::Mcp(local.id.clone(), server.name.clone()));
        let tokens = grants.map(|grant| self.signer.sign(&grant)).collect();
        Acquired { local, created_at: clock::timestamp(record.created_at), tokens }
    }

    /// A request that names no lifetime is not refused for the default's length.
    fn local_lifetime(&self, owner: &Owner, asked: Lifetime) -> Result<Option<Duration>> {
        let most = self.accounts.get(&owner.account)?.limits().max_lifetime_seconds.map(Duration::from_secs);
        Ok(match asked {
            Lifetime::Default => Some(most.map_or(DEFAULT_LIFETIME, |most| most.min(DEFAULT_LIFETIME))),
            Lifetime::Endless => None,
            Lifetime::Limited(lifetime) => Some(lifetime),
        })
    }

    async fn finish_start(self: &Arc<Self>, live: &Arc<LiveSandbox>, setup: &Setup, has_servers: bool) -> Result<()> {
        if !has_servers {
            let awake = self.sandboxes.wake(live).await?;
            Startup::of(&live.record().spec.image, &setup.servers).run(&awake.guest).await?;
        }
        self.personalise(live, setup).await
    }

    /// Applies `test_account_email`, which a shared template cannot hold.
    async fn personalise(self: &Arc<Self>, live: &Arc<LiveSandbox>, setup: &Setup) -> Result<()> {
        let Some(email) = &setup.email else { return Ok(()) };
        let awake = self.sandboxes.wake(live).await?;
        let account = MailAccount::default_for(Some(email));
        let email = &account.email;
        // A checked address holds nothing that this format would read as syntax.
        let author = format!("[user]\n\tname = {}\n\temail = {email}\n", account.name);
        awake.guest.write_file(&user(), &format!("/home/{}/.gitconfig", crate::USER), None, author.into()).await?;
        for server in setup.servers.iter().filter(|server| server.is_per_account()) {
            awake.guest.launch_server(&servers::launch(server, live.record().spec.image.env.clone(), &account)).await?;
        }
        Ok(())
    }
}
