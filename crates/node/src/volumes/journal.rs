//! Makes a VM's change to a directory happen once, though its request comes again after a connection dies.
//!
//! The journal is a file with the last such request's digest and reply. The daemon can be killed between a change and
//! that record, so first it notes an inode there, by which the next daemon tells whether the change was made.

use std::fs::{File, OpenOptions};
use std::io::Result;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::io::Errno;
use sandlot_core::failpoints;
use sha2::{Digest, Sha256};

use super::tree::{Found, Inode, NewFile, Tree};
use crate::message::{Reply, Request};
use crate::transfer::unless_gone;

/// The digest, the reply's length, and the longest reply to a change. A note has an empty reply, and then its inode.
const RECORD_BYTES: usize = 256;
/// Noted before a file is made.
const NO_INODE_YET: Inode = 0;

pub struct Journal {
    /// Locked from [`Self::begin`] to [`Self::end`], so that a snapshot does not copy it in between.
    file: File,
    digest: [u8; 32],
    /// What an unfinished earlier try of this request noted.
    earlier_note: Option<Inode>,
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        Ok(Self { file, digest: [0; 32], earlier_note: None })
    }

    /// Returns the reply if the request has had one. Otherwise make the change, and call [`Self::end`].
    pub fn begin(&mut self, request: &[u8]) -> Result<Option<Vec<u8>>> {
        (self.digest, self.earlier_note) = (Sha256::digest(request).into(), None);
        let mut record = [0; RECORD_BYTES];
        self.file.read_at(&mut record, 0)?;
        if let Some(mut recorded) = record.strip_prefix(&self.digest[..]).map(Request) {
            match recorded.counted()? {
                [] => self.earlier_note = Some(recorded.u64()?),
                reply => return Ok(Some(reply.to_vec())),
            }
        }
        self.file.lock().map(|()| None)
    }

    pub fn end(&self, reply: &[u8]) -> Result<()> {
        self.write(Reply::default().bytes(&self.digest).counted(reply));
        self.file.unlock()
    }

    /// As [`Found::make_private`]. If the kill came before the new inode was noted, the file is still private.
    pub fn make_private(&self, tree: &Tree, dir: &Found, name: &[u8], new: NewFile<'_>) -> Result<Found> {
        // Not by its name, which another sandbox may have changed since.
        if let Some(Ok(made)) = self.earlier_note.filter(|noted| *noted != NO_INODE_YET).map(|noted| tree.find(noted)) {
            return Ok(made);
        }
        let made = match unless_gone(dir.child(name))? {
            Some(file) if self.earlier_note == Some(NO_INODE_YET) && file.is_as_made(&new) => file,
            Some(_) => return Err(Errno::EXIST.into()),
            None => {
                self.note(NO_INODE_YET);
                dir.make_private(name, new)?
            }
        };
        self.note(made.inode);
        Ok(made)
    }

    pub fn link(&self, dir: &Found, name: &[u8], target: &Found) -> Result<Found> {
        match unless_gone(dir.child(name))? {
            Some(file) if self.earlier_note == Some(file.inode) => Ok(file),
            Some(_) => Err(Errno::EXIST.into()),
            None => {
                self.note(target.inode);
                dir.link(name, target)
            }
        }
    }

    pub fn unlink(&self, dir: &Found, name: &[u8], is_directory: bool) -> Result<()> {
        let present = inode_of(dir, name)?;
        if self.earlier_note.is_some() && self.earlier_note != present {
            return Ok(());
        }
        self.note(present.ok_or(Errno::NOENT)?);
        dir.unlink(name, is_directory)
    }

    /// That the old name is gone proves nothing: another sandbox may have renamed the file to claim it.
    pub fn rename(&self, dir: &Found, name: &[u8], to: &Found, new_name: &[u8], flags: u32) -> Result<()> {
        if self.earlier_note.is_some() && self.earlier_note == inode_of(to, new_name)? {
            return Ok(());
        }
        self.note(dir.child(name)?.inode);
        dir.rename(name, to, new_name, flags)
    }

    fn note(&self, inode: Inode) {
        self.write(Reply::default().bytes(&self.digest).counted(&[]).u64(inode));
    }

    /// Without its record a request can only fail where it had worked, and only if its connection dies now.
    fn write(&self, record: &Reply) {
        // A test kills the daemon on either side of the write.
        let _ = failpoints::reach("write journal");
        let _ = self.file.write_all_at(&record.0, 0);
        let _ = failpoints::reach("write journal");
    }
}

fn inode_of(dir: &Found, name: &[u8]) -> Result<Option<Inode>> {
    Ok(unless_gone(dir.child(name))?.map(|file| file.inode))
}
