//! The nodes as a replica last saw them, and choosing one. No I/O.
//!
//! A choice compares a few nodes drawn at random and never looks at a sandbox, so its cost does not
//! grow with either. Loads are a second old and other replicas choose too, so the node has the last word.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use rand::RngExt;
use sandlot_api::accounts::NodeStatus;
use sandlot_control::cluster::{Maker, NodeRecord};

/// Nodes with room that are compared. Two already keep loads close together.
const COMPARED: usize = 2;
const MAX_DRAWS: usize = 16;

pub(super) struct Node {
    pub record: NodeRecord,
    /// `None` while it cannot be found.
    pub address: Option<SocketAddr>,
    /// Starts that this replica has sent it since its report.
    sent: AtomicU64,
}

impl Node {
    pub(super) fn name(&self) -> &str {
        &self.record.name
    }

    pub(super) fn count_start(&self) {
        self.sent.fetch_add(1, Ordering::Relaxed);
    }

    /// The share of it that is free.
    fn vacancy(&self) -> f64 {
        let report = &self.record.report;
        report.room.saturating_sub(self.sent.load(Ordering::Relaxed)) as f64 / report.most.max(1) as f64
    }

    fn has_room(&self) -> bool {
        self.vacancy() > 0.0
    }
}

#[derive(Default)]
pub(super) struct Preference {
    pub template: Option<u64>,
    /// Of the snapshot that is to be restored, or of a new template.
    pub maker: Option<Maker>,
}

/// The lists hold places in `nodes`, and only of those that can be reached.
#[derive(Default)]
pub(super) struct Fleet {
    nodes: Vec<Node>,
    by_name: HashMap<String, usize>,
    ready: Vec<usize>,
    draining: Vec<usize>,
    /// The ready ones, by runtime and by backend.
    by_kind: HashMap<String, Vec<usize>>,
    by_template: HashMap<u64, Vec<usize>>,
}

impl Fleet {
    pub(super) fn new(records: Vec<NodeRecord>, addresses: &HashMap<String, SocketAddr>) -> Self {
        let mut fleet = Self::default();
        for (place, record) in records.into_iter().enumerate() {
            let (address, report) = (addresses.get(&record.name).copied(), &record.report);
            match address.filter(|_| record.is_serving()).map(|_| record.status()) {
                Some(NodeStatus::Ready) => {
                    fleet.ready.push(place);
                    for kind in [&report.runtime, &report.backend] {
                        fleet.by_kind.entry(kind.clone()).or_default().push(place);
                    }
                    report.templates.iter().for_each(|&known| fleet.by_template.entry(known).or_default().push(place));
                }
                Some(NodeStatus::Draining) => fleet.draining.push(place),
                _ => {}
            }
            fleet.by_name.insert(record.name.clone(), place);
            fleet.nodes.push(Node { record, address, sent: AtomicU64::new(0) });
        }
        fleet
    }

    pub(super) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(super) fn named(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).map(|&place| &self.nodes[place])
    }

    pub(super) fn knows(&self, template: u64) -> bool {
        self.by_template.contains_key(&template)
    }

    /// The same node for the same `seed`, for a call that starts nothing.
    pub(super) fn pick(&self, seed: u64, tried: &[String]) -> Option<&Node> {
        [&self.ready, &self.draining]
            .into_iter()
            .find_map(|pool| self.from(pool, seed).find(|node| is_new(node, tried)))
    }

    /// Where to start a sandbox, and whether that leaves others to try.
    pub(super) fn place(&self, wish: &Preference, tried: &[String], random: &mut impl RngExt) -> Option<(&Node, bool)> {
        let (kind, pool) = self.able_to_restore(wish.maker.as_ref().map(|maker| maker.runtime.as_str()));
        let fits = |node: &&Node| {
            let report = &node.record.report;
            let is_able = kind.is_none_or(|kind| kind == report.runtime || kind == report.backend);
            is_able && node.has_room() && is_new(node, tried)
        };
        let mut draw = |pool: &[usize]| {
            let drawn = (0..MAX_DRAWS).map_while(|_| pool.get(random.random_range(0..pool.len().max(1))));
            emptiest(drawn.map(|&place| &self.nodes[place]).filter(fits).take(COMPARED))
        };
        let is_ready = |node: &&Node| node.address.is_some() && node.record.takes_sandboxes();
        let maker = wish.maker.as_ref().and_then(|maker| self.named(&maker.node)).filter(is_ready).filter(fits);
        let chosen = maker
            .or_else(|| draw(self.by_template.get(&wish.template?)?))
            // A template that no node has is made on one, however many ask at once.
            .or_else(|| self.from(pool, wish.template?).take(MAX_DRAWS).find(fits))
            .or_else(|| draw(pool))
            // Only when nearly all are full.
            .or_else(|| emptiest(self.from(pool, random.random()).filter(|node| is_new(node, tried))))?;
        Some((chosen, self.from(pool, 0).any(|other| other.name() != chosen.name() && is_new(other, tried))))
    }

    /// Whether a sandbox that is paused on `node` could wake on another.
    pub(super) fn has_room_beside(&self, node: &Node) -> bool {
        let alike = self.by_kind.get(&node.record.report.runtime).map_or(&[][..], Vec::as_slice);
        self.from(alike, 0).any(|other| other.name() != node.name() && other.has_room())
    }

    /// A full node with the same runtime is worth waiting for: another may lose the memory, or fail.
    fn able_to_restore<'a>(&self, runtime: Option<&'a str>) -> (Option<&'a str>, &[usize]) {
        let mut kinds =
            runtime.into_iter().flat_map(|runtime| [runtime, runtime.split(' ').next().unwrap_or_default()]);
        kinds.find_map(|kind| Some((Some(kind), self.by_kind.get(kind)?.as_slice()))).unwrap_or((None, &self.ready))
    }

    /// All of `pool`, beginning where `seed` says.
    fn from(&self, pool: &[usize], seed: u64) -> impl Iterator<Item = &Node> {
        let (before, after) = pool.split_at((seed % pool.len().max(1) as u64) as usize);
        after.iter().chain(before).map(|&place| &self.nodes[place])
    }
}

fn is_new(node: &Node, tried: &[String]) -> bool {
    !tried.contains(&node.record.name)
}

fn emptiest<'a>(nodes: impl Iterator<Item = &'a Node>) -> Option<&'a Node> {
    nodes.max_by(|one, other| one.vacancy().total_cmp(&other.vacancy()))
}

#[cfg(test)]
mod tests;
