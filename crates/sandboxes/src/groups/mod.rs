//! Groups: sandboxes of one project that reach each other's TCP ports by their host names.
//!
//! A sandbox joins a group when it is created and leaves it when it ends, and the group exists while it has a member.
//! Membership is part of the record and not of the spec, so neither a snapshot nor a single fork carries it over.
//!
//! In a cluster, all the members that have a node have the same one. `table` keeps that true, so that a connection
//! never leaves its node. A paused member may have no node, and is then taken over when another member needs it. A group
//! with a volume belongs on that volume's node, and `moving` takes it there.

mod connections;
mod fork;
mod moving;
pub mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use sandlot_accounts::{Caller, Owner};
use sandlot_api::groups::{Group, GroupQuery, ListGroups};
use sandlot_api::sandboxes::EndReason;
use sandlot_api::{Deleted, Page};
use sandlot_core::paging::Limit;
use sandlot_core::{Error, Result, input};
use sandlot_node::network::host_name;

pub(crate) use self::connections::Outgoing;
use crate::{LiveSandbox, SandboxRecord, Sandboxes};

const MAX_HOSTNAMES: usize = 16;

/// The message of a call that did nothing, and that a replica should send to the group's node.
pub const GROUP_IS_ELSEWHERE: &str = "the group is on another node, or is moving to one: repeat the call";

#[derive(Debug)]
pub struct Membership {
    pub group: String,
    /// In lower case, and each only once.
    pub hostnames: Vec<String>,
}

impl Membership {
    /// Checks the fields of a create.
    pub fn requested(group: Option<&str>, hostnames: Option<&[String]>) -> Result<Option<Arc<Self>>> {
        let requested = hostnames.unwrap_or_default();
        let Some(group) = group else {
            return match requested {
                [] => Ok(None),
                _ => {
                    Err(Error::invalid("hostnames must go with a group, whose members then reach the sandbox by them"))
                }
            };
        };
        if requested.len() > MAX_HOSTNAMES {
            return Err(Error::invalid(format!("hostnames must have at most {MAX_HOSTNAMES} entries")));
        }
        let mut hostnames = Vec::new();
        for text in requested {
            let name = read_hostname(text)?;
            if !hostnames.contains(&name) {
                hostnames.push(name);
            }
        }
        Ok(Some(Arc::new(Self { group: input::plain_name("group", group)?, hostnames })))
    }
}

fn read_hostname(text: &str) -> Result<String> {
    let problem = match host_name(text) {
        Some(name) if name.rsplit('.').next() == Some("localhost") => "is every sandbox's name for itself",
        Some(name) => return Ok(name),
        None => "is not a host name such as db, my_service or api.internal",
    };
    Err(Error::invalid(format!("hostnames: {} {problem}", input::quoted(text))))
}

fn no_such(name: &str) -> Error {
    Error::not_found(format!("there is no group {} in the project", input::quoted(name)))
}

impl LiveSandbox {
    fn is_in(&self, owner: &Owner, group: &str) -> bool {
        self.group.as_ref().is_some_and(|own| own.group == group) && self.owner == *owner && !self.is_ending()
    }
}

impl Sandboxes {
    /// By name.
    pub async fn list_groups(&self, caller: &Caller, query: ListGroups) -> Result<Page<Group>> {
        let (account, limit) = (caller.account()?, Limit::new(query.limit)?);
        let project = self.accounts.project_filter(caller, query.project_id.as_ref()).await?;
        let mut groups = BTreeMap::<String, Vec<SandboxRecord>>::new();
        for record in table::all_members(&self.store, account, project.as_ref()).await? {
            let Some(membership) = &record.group else { continue };
            groups.entry(format!("{},{}", membership.group, record.owner.project)).or_default().push(record);
        }
        let after = query.starting_after.unwrap_or_default();
        let wanted = groups.iter().filter(|(cursor, _)| **cursor > after).take(limit.rows() as usize);
        let views = wanted.filter_map(|(_, members)| self.view_group(members)).collect();
        Ok(limit.page(views, |group: &Group| format!("{},{}", group.name, group.project_id)))
    }

    pub async fn get_group(&self, caller: &Caller, name: &str, query: GroupQuery) -> Result<Group> {
        let owner = self.accounts.owner(caller, query.project_id.as_ref()).await?;
        self.view_group(&self.member_records(&owner, name).await?).ok_or_else(|| no_such(name))
    }

    /// Returns once nothing of any member is left.
    pub async fn destroy_group(self: &Arc<Self>, caller: &Caller, name: &str, query: GroupQuery) -> Result<Deleted> {
        let owner = self.accounts.owner(caller, query.project_id.as_ref()).await?;
        let members = self.whole_group(&owner, name).await?;
        let endings = join_all(members.iter().map(|live| self.end(live, EndReason::Destroyed))).await;
        for (live, ended) in members.iter().zip(endings) {
            // Once the decision is on record, the rest is the server's job.
            if live.record.borrow().end_reason.is_none() {
                ended?;
            }
        }
        Ok(Deleted::new("group", name))
    }

    fn view_group(&self, members: &[SandboxRecord]) -> Option<Group> {
        let first = members.first()?;
        Some(Group {
            object: "group".to_owned(),
            name: first.group.as_ref()?.group.clone(),
            project_id: first.owner.project.clone(),
            sandboxes: members.iter().map(|record| record.view(&self.host)).collect(),
        })
    }

    async fn member_records(&self, owner: &Owner, name: &str) -> Result<Vec<SandboxRecord>> {
        let name = input::plain_name("name", name).map_err(|_| no_such(name))?;
        table::members(self.store.reader(), &owner.project, &name).await
    }

    /// Every member, oldest first. Fails unless this node has them all, or can take them over.
    async fn whole_group(self: &Arc<Self>, owner: &Owner, name: &str) -> Result<Vec<Arc<LiveSandbox>>> {
        let mut members = Vec::new();
        for record in self.member_records(owner, name).await? {
            let live = match self.registry.get(&record.id) {
                None if !self.peers.is_cordoned() => self.take_over(&record.id).await?,
                live => live,
            };
            match live {
                Some(live) if live.end_reason().is_some() => {}
                Some(live) if !live.has_left() => members.push(live),
                // On a single host it has just ended.
                _ if !self.peers.has_other_nodes() => {}
                _ => return Err(Error::unavailable(GROUP_IS_ELSEWHERE)),
            }
        }
        if members.is_empty() { Err(no_such(name)) } else { Ok(members) }
    }

    /// Whether this node has another member of the sandbox's group, from which it must not be parted.
    pub(crate) fn has_fellow_members(&self, record: &SandboxRecord) -> bool {
        let Some(own) = &record.group else { return false };
        self.registry.find(|other| other.id != record.id && other.is_in(&record.owner, &own.group)).is_some()
    }
}
