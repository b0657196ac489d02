//! What a gVisor guest holds of its volumes. No I/O happens here.
//!
//! At a restore the guest looks up every file that it holds again, by the name that it knew. So the server remembers
//! which file each name stood for, and a snapshot keeps that.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Result;
use std::sync::Arc;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::volumes::tree::Inode;

const MAX_DESCRIPTORS: usize = 1 << 18;
/// Names that nothing holds are forgotten when there are this many more than twice the descriptors.
const SPARE_NAMES: usize = 1024;

/// A file of the guest's mount. Volumes are numbered from 1, in the order in which they were attached.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub volume: u32,
    pub inode: Inode,
}

/// The directory that has an entry for each volume.
pub const TOP: Place = Place { volume: 0, inode: 1 };

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Named {
    pub inode: Inode,
    pub is_directory: bool,
}

/// A directory and a name in it.
pub type Name = (Place, Vec<u8>);
pub type Names = Vec<(Name, Named)>;

#[derive(Clone)]
pub struct Descriptor {
    pub place: Place,
    /// Keeps a file that the guest has open from being freed.
    pub file: Option<Arc<File>>,
    /// How far a directory has been read.
    pub offset: u64,
}

#[derive(Default)]
pub struct Descriptors {
    by_number: HashMap<u64, Descriptor>,
    last_number: u64,
    pub names: HashMap<Name, Named>,
    /// The files of which the guest itself has removed a name.
    unlinked: HashSet<Place>,
}

impl Descriptors {
    pub fn add(&mut self, place: Place, file: Option<File>) -> Result<u64> {
        if self.by_number.len() >= MAX_DESCRIPTORS {
            return Err(Errno::NFILE.into());
        }
        self.last_number += 1;
        self.by_number.insert(self.last_number, Descriptor { place, file: file.map(Arc::new), offset: 0 });
        Ok(self.last_number)
    }

    pub fn get(&mut self, number: u64) -> Result<&mut Descriptor> {
        Ok(self.by_number.get_mut(&number).ok_or(Errno::BADF)?)
    }

    pub fn remove(&mut self, number: u64) -> Option<Descriptor> {
        self.by_number.remove(&number)
    }

    /// For a name that the guest has removed or replaced.
    pub fn unlink(&mut self, name: &Name) {
        self.unlinked.extend(self.names.remove(name).map(|named| Place { inode: named.inode, ..name.0 }));
    }

    /// Each of those files that the guest still has open.
    pub fn open_unlinked(&self) -> HashMap<Place, Arc<File>> {
        let unlinked = self.by_number.values().filter(|descriptor| self.unlinked.contains(&descriptor.place));
        unlinked.filter_map(|descriptor| Some((descriptor.place, descriptor.file.clone()?))).collect()
    }

    /// Call it before a name is added.
    pub fn limit_names(&mut self) {
        if self.names.len() + self.unlinked.len() > 2 * self.by_number.len() + SPARE_NAMES {
            self.forget_unheld_names();
        }
    }

    pub fn forget_unheld_names(&mut self) {
        let held: HashSet<_> = self.by_number.values().map(|descriptor| descriptor.place).collect();
        self.names.retain(|(dir, _), named| held.contains(&Place { inode: named.inode, ..*dir }));
        self.unlinked.retain(|place| held.contains(place));
    }
}
