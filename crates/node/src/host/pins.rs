//! Files that snapshots depend on: images, kernels and runtimes.
//!
//! A pin puts such a file on the data disk, where slots and snapshots hard-link it. The file system
//! then counts the references, so a package upgrade or a cleared cache takes nothing from them.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::files;
use crate::{Context, Result};

pub struct Pins {
    dir: PathBuf,
    /// Pins that this process may still link to.
    held: Mutex<HashMap<PathBuf, Hold>>,
}

#[derive(Default)]
struct Hold {
    users: usize,
    /// The pin is a hard link to its source, and not a copy.
    is_link: bool,
}

impl Pins {
    pub fn open(dir: PathBuf) -> Result<Self> {
        fs::create_dir_all(&dir).context("making the directory of pinned files")?;
        Ok(Self { dir, held: Mutex::default() })
    }

    /// The source may be replaced or removed later, but never changed in place. It blocks on file I/O.
    pub fn pin(&self, source: &Path) -> Result<PathBuf> {
        let doing = || format!("pinning {}", source.display());
        let source = source.canonicalize().context(doing())?;
        let found = source.metadata().context(doing())?;
        let identity = format!("{} {} {} {}", source.display(), found.ino(), found.len(), found.mtime());
        let pin = self.publish(identity.as_bytes(), |draft| files::link_or_copy(&source, draft)).context(doing())?;
        let is_link = pin.metadata().is_ok_and(|pin| (pin.dev(), pin.ino()) == (found.dev(), found.ino()));
        self.held.lock().entry(pin.clone()).or_default().is_link = is_link;
        Ok(pin)
    }

    /// The same for contents that come from memory. It blocks on file I/O.
    pub fn pin_bytes(&self, contents: &[u8]) -> Result<PathBuf> {
        self.publish(contents, |draft| fs::write(draft, contents)).context("pinning a file")
    }

    /// The same for a file that `write` fills if there is none of this identity. Other pins need not wait for that.
    pub fn pin_new(&self, identity: &str, write: impl FnOnce(fs::File) -> Result<()>) -> Result<PathBuf> {
        const DOING: &str = "pinning a file";
        if let Ok(pin) = self.publish(identity.as_bytes(), |_| Err(std::io::ErrorKind::NotFound.into())) {
            return Ok(pin);
        }
        let draft = self.dir.join(hex::encode(rand::random::<[u8; 8]>()));
        self.held.lock().insert(draft.clone(), Hold { users: 1, is_link: false });
        let written = fs::File::create_new(&draft).context(DOING).and_then(|file| {
            // Runtimes read it under other user ids.
            file.set_permissions(PermissionsExt::from_mode(0o644)).context(DOING)?;
            write(file.try_clone().context(DOING)?)?;
            file.sync_all().and_then(|()| self.publish(identity.as_bytes(), |to| fs::rename(&draft, to))).context(DOING)
        });
        let _ = fs::remove_file(&draft);
        self.release(&draft);
        written
    }

    fn publish(&self, identity: &[u8], write: impl FnOnce(&Path) -> std::io::Result<()>) -> std::io::Result<PathBuf> {
        let pin = self.dir.join(hex::encode(&Sha256::digest(identity)[..16]));
        let mut held = self.held.lock();
        if !pin.exists() {
            let draft = pin.with_extension("draft");
            let _ = fs::remove_file(&draft);
            let written = write(&draft).and_then(|()| fs::File::open(&draft)?.sync_all());
            written.and_then(|()| fs::rename(&draft, &pin)).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        }
        held.entry(pin.clone()).or_default().users += 1;
        Ok(pin)
    }

    /// Says that the caller is done with a pin, whose path may then vanish. Its links keep the contents.
    pub fn release(&self, pin: &Path) {
        let mut held = self.held.lock();
        if let Some(Hold { users: users @ 2.., .. }) = held.get_mut(pin) {
            *users -= 1;
        } else if held.remove(pin).is_some_and(|hold| hold.is_link) {
            // Cheap to make again. Another server's sweep would count it as a user, and neither would free the image.
            let _ = fs::remove_file(pin);
        }
    }

    /// Removes the pins that nothing links to any more. It blocks on file I/O.
    pub fn sweep(&self) {
        let held = self.held.lock();
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            if entry.metadata().is_ok_and(|found| found.nlink() == 1) && !held.contains_key(&entry.path()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_evicted_image_that_two_servers_used_is_freed() {
        let dir = tempfile::tempdir().unwrap();
        let image = dir.path().join("image");
        let file = fs::File::create(&image).unwrap();
        let servers = ["one", "other"].map(|name| Pins::open(dir.path().join(name)).unwrap());

        for pins in &servers {
            let (first, second) = (pins.pin(&image).unwrap(), pins.pin(&image).unwrap());
            pins.release(&first);
            assert!(second.exists());
            pins.release(&second);
        }
        fs::remove_file(image).unwrap();
        servers.iter().for_each(Pins::sweep);

        assert_eq!(file.metadata().unwrap().nlink(), 0);
    }
}
