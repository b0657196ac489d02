//! Network.

use crate::hooks::Hooks;
use crate::store::Store;
use crate::{Result, Settings};

pub(crate) struct State;

impl State {
    pub(crate) async fn open(_settings: &Settings, _store: &Store) -> Result<Self> {
        Ok(Self)
    }
}

impl Hooks for State {}

/// A sandbox's policy as its record keeps it.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Stored {}

impl Stored {
    /// What every command gets, over the sandbox's own variables.
    pub(crate) fn variables(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// What a named snapshot keeps.
    pub(crate) fn for_snapshot(&self) -> Self {
        self.clone()
    }
}

pub(crate) fn admit(_control: &crate::Control, _policy: sandlot_api::network::NetworkPolicy) -> Result<Stored> {
    Ok(Stored {})
}

pub(crate) fn policy(_control: &crate::Control, _stored: &Stored) -> Result<sandlot_node::network::Policy> {
    Ok(Default::default())
}
