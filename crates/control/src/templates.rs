//! Templates.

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
