//! Acquire, list, release, reset and fork.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::local::{LocalSandbox, LocalServer, OCCUPIED};
use sandlot_api::sandboxes::{CreateSandbox, EndReason, Status};
use sandlot_api::{SandboxId, Timestamp};
use sandlot_image::Progress;

use super::mail::Account;
use super::requests::{Acquire, DEFAULT_LIFETIME, Fork, Lifetime};
use super::rows::{self, Row, Setup};
use super::signed::Grant;
use super::{servers, user};
use crate::sandboxes::plan::Plan;
use crate::{Access, Caller, Control, Error, Live, Owner, Record, Result, Spec, clock, images, sizes};

/// A local sandbox that has not ended.
pub struct Acquired {
    row: Row,
    created_at: Timestamp,
    /// In the order of the servers.
    tokens: Vec<String>,
}

impl Acquired {
    /// `url` makes a server's URL from its token.
    pub fn describe(&self, url: impl Fn(&str) -> String) -> LocalSandbox {
        let Row { id, setup, server_ids } = &self.row;
        let servers = setup.servers.iter().zip(server_ids).zip(&self.tokens).map(|((server, id), token)| LocalServer {
            server_name: server.name.clone(),
            id: id.clone(),
            mcp_server_url: url(token),
            status: OCCUPIED.into(),
            benchmark: setup.benchmark.clone(),
            updated_at: self.created_at,
            metadata: server.origin.clone(),
            auth_data: server.mail.as_ref().map(|mail| Account::default_for(setup.email.as_deref()).access(mail)),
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

impl Control {
    /// If the caller hangs up during a first build, the build goes on and no sandbox is made.
    pub async fn acquire_local(self: &Arc<Self>, caller: &Caller, request: Acquire) -> Result<Acquired> {
        let owner = self.owner(caller, None).await?;
        let size = sizes::choose(self.sizes(), self.host.cpus, &CreateSandbox::default())?;
        let row = Row::new(request.setup);
        // The default image stands in for the one that may yet have to be built.
        let base = images::resolve(self, caller, None, &Progress::silent()).await?;
        let mut plan = Plan::new(owner, Spec::new(base, size.name, size.resources));
        (plan.id, plan.lifetime) = (row.id.clone(), self.local_lifetime(&plan.owner, request.lifetime)?);
        self.check_affordable(&plan).await?;
        let (image, origin, lease) = self.build_local(row.setup.clone(), size.resources, Progress::silent()).await?;
        (plan.spec.image, plan.origin) = (image, Some(origin));

        let control = self.clone();
        self.detach(async move {
            let _lease = lease;
            rows::insert(&control.store, std::slice::from_ref(&row)).await?;
            let live = match control.launch(plan).await {
                Ok(live) => live,
                Err(error) => {
                    control.local.forget(&control.store, &row.id).await;
                    return Err(error);
                }
            };
            if let Err(error) = control.personalise(&live, &row.setup).await {
                control.end(&live, EndReason::StartFailed).await?;
                return Err(error);
            }
            Ok(control.acquired(&live.record(), row))
        })
        .await
    }

    /// Newest first.
    pub async fn list_local(&self, caller: &Caller) -> Result<Vec<Acquired>> {
        let mut found = Vec::new();
        for record in self.unended_of(caller.account()?).await? {
            let is_ready = matches!(record.status, Status::Running | Status::Paused);
            if is_ready && caller.sees(&record.owner) && rows::may_be_local(&record.id) {
                found.extend(rows::find(&self.store, &record.id).await?.map(|row| self.acquired(&record, row)));
            }
        }
        found.sort_by(|one, other| (other.created_at, &other.row.id).cmp(&(one.created_at, &one.row.id)));
        Ok(found)
    }

    pub async fn get_local(&self, caller: &Caller, id: &SandboxId) -> Result<Acquired> {
        let (live, row) = self.find_local(caller, id, Access::Work).await?;
        Ok(self.acquired(&live.record(), row))
    }

    /// Releasing one that has ended changes nothing.
    pub async fn release_local(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<()> {
        self.record(caller, id, Access::Work).await?;
        if rows::may_be_local(id) { self.destroy_sandbox(caller, id).await.map(drop) } else { Err(not_local(id)) }
    }

    /// The image is the one that it was acquired with, whatever has been imported or edited since, if the cache has it.
    pub async fn reset_local(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<()> {
        let (live, row) = self.find_local(caller, id, Access::Manage).await?;
        let spec = live.record().spec;
        let silent = Progress::silent();
        let (origin, lease) = match self.node.images().lease(&spec.image.id).await? {
            Some(lease) => {
                (self.local_template(&spec.image, spec.resources, &row.setup.servers, &silent).await?, lease)
            }
            // The cache was cleared, or the sandbox has come from another node or a backup.
            None => {
                let (_, origin, lease) = self.build_local(row.setup.clone(), spec.resources, silent).await?;
                (origin, lease)
            }
        };
        let control = self.clone();
        self.detach(async move {
            let _lease = lease;
            control.restore_from(&live, origin).await?;
            control.personalise(&live, &row.setup).await
        })
        .await
    }

    pub async fn fork_local(self: &Arc<Self>, caller: &Caller, id: &SandboxId, request: Fork) -> Result<Vec<Acquired>> {
        let (parent, row) = self.find_local(caller, id, Access::Manage).await?;
        let lifetime = self.local_lifetime(&parent.owner, request.lifetime)?;
        let rows: Vec<Row> = (0..request.count).map(|_| Row::new(row.setup.clone())).collect();
        let plans = rows.iter().map(|row| {
            let mut plan = parent.child_plan();
            (plan.id, plan.lifetime) = (row.id.clone(), lifetime);
            plan
        });
        let (control, plans) = (self.clone(), plans.collect());
        self.detach(async move {
            rows::insert(&control.store, &rows).await?;
            let forked = async {
                for row in &rows {
                    control.local.spool.share_uploads(&parent.id, &row.id).await?;
                }
                control.fork(&parent, plans, true).await
            };
            match forked.await {
                Ok(children) => {
                    Ok(children.iter().zip(rows).map(|(live, row)| control.acquired(&live.record(), row)).collect())
                }
                Err(error) => {
                    for row in &rows {
                        control.local.forget(&control.store, &row.id).await;
                    }
                    Err(error)
                }
            }
        })
        .await
    }

    pub(super) async fn find_local(&self, caller: &Caller, id: &SandboxId, access: Access) -> Result<(Arc<Live>, Row)> {
        let live = self.live(caller, id, access).await?;
        let row = rows::find(&self.store, id).await?;
        live.check_alive()?;
        Ok((live, row.ok_or_else(|| not_local(id))?))
    }

    fn acquired(&self, record: &Record, row: Row) -> Acquired {
        let grants = row.setup.servers.iter().map(|server| Grant::Mcp(row.id.clone(), server.name.clone()));
        let tokens = grants.map(|grant| self.local.signer.sign(&grant)).collect();
        Acquired { row, created_at: clock::timestamp(record.created_at), tokens }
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

    /// Applies `test_account_email`, which a shared template cannot hold.
    async fn personalise(self: &Arc<Self>, live: &Arc<Live>, setup: &Setup) -> Result<()> {
        let Some(email) = &setup.email else { return Ok(()) };
        let awake = self.wake(live).await?;
        let account = Account::default_for(Some(email));
        // A checked address holds nothing that this format would read as syntax.
        let author = format!("[user]\n\tname = {}\n\temail = {email}\n", account.name);
        awake.guest.write_file(&user(), &format!("/home/{}/.gitconfig", super::USER), None, author.into()).await?;
        for server in setup.servers.iter().filter(|server| server.mail.is_some()) {
            awake.guest.launch_server(&servers::launch(server, live.record().spec.image.env.clone(), &account)).await?;
        }
        Ok(())
    }
}
