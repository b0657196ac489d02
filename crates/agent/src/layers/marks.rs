//! The states of the root file system between a build's steps.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use sandlot_protocol::Failure;

use super::archive;
use super::mapped_writes::MappedWrites;
use super::scan::{Directory, Scanner};
use crate::error::Result;

const ROOT: &str = "/";

pub struct Marks {
    scanner: Scanner,
    /// `None` if the kernel shows such writes by itself.
    mapped_writes: Option<MappedWrites>,
    /// Those that the node may still ask about.
    states: BTreeMap<u32, Directory>,
}

impl Marks {
    /// Makes mark 0.
    pub fn new(scanner: Scanner, mapped_writes: Option<MappedWrites>) -> Result<Self> {
        let first = scanner.scan(Path::new(ROOT), None)?;
        let mut marks = Self { scanner, mapped_writes, states: BTreeMap::new() };
        marks.add(0, first).map(|()| marks)
    }

    /// Writes what differs from mark `since` as a layer, and makes the next mark.
    pub fn write_changes(&mut self, since: u32, output: impl Write) -> Result<()> {
        self.mapped_writes.iter().try_for_each(MappedWrites::touch_written)?;
        self.states.retain(|&mark, _| mark == since);
        let before = self.states.get(&since).ok_or_else(unknown)?;
        let after = self.scanner.scan(Path::new(ROOT), Some(before))?;
        archive::write(Path::new(ROOT), Some(before), &after, output)?;
        self.add(since.saturating_add(1), after)
    }

    fn add(&mut self, mark: u32, state: Directory) -> Result<()> {
        if let Some(mapped_writes) = &mut self.mapped_writes {
            mapped_writes.watch(Path::new(ROOT), &state)?;
        }
        self.states.insert(mark, state);
        Ok(())
    }
}

pub fn unknown() -> Failure {
    Failure::internal("the mark is unknown")
}
