//! The directory in which files from other hosts are put together.
//!
//! A *common* file is one that many snapshots have a hard link to, such as their image and runtime. The staging
//! directory keeps a link to each under its digest, so that it is read once to be sent, and fetched once.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tempfile::TempDir;

/// A file or symbolic link that is about to be sent.
pub struct Outgoing {
    pub path: PathBuf,
    pub name: String,
    pub bytes: u64,
    pub mode: u32,
    pub link_target: Option<String>,
    pub may_be_common: bool,
    /// Tells a file that never changes from every other, without reading it.
    pub identity: String,
}

impl Outgoing {
    pub fn file(path: &Path) -> io::Result<Self> {
        let metadata = path.symlink_metadata()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            path: path.to_owned(),
            bytes: metadata.len(),
            mode: metadata.mode() & 0o777,
            link_target: fs::read_link(path).ok().map(|target| target.to_string_lossy().into_owned()),
            // A common file is kept for hours after its last use, which a sandbox's own data must not be.
            may_be_common: metadata.nlink() > 1 && !crate::backend::vm_disk::is_layer(&name),
            name,
            identity: identity(&metadata),
        })
    }

    /// The directory of a snapshot or an image holds only files and symbolic links.
    pub fn all_in(directory: &Path) -> io::Result<Vec<Self>> {
        fs::read_dir(directory)?.map(|entry| Self::file(&entry?.path())).collect()
    }
}

fn identity(file: &Metadata) -> String {
    format!("{} {} {} {}.{}", file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

pub struct Staging {
    directory: PathBuf,
    /// The digest and last use of each common file, by its identity.
    common: Mutex<HashMap<String, (String, Instant)>>,
}

impl Staging {
    /// Removes what a crash left half fetched.
    pub fn open(directory: PathBuf) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let mut common = HashMap::new();
        for entry in fs::read_dir(&directory)?.flatten() {
            let metadata = entry.metadata()?;
            if metadata.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else {
                common.insert(identity(&metadata), (entry.file_name().to_string_lossy().into_owned(), Instant::now()));
            }
        }
        Ok(Self { directory, common: Mutex::new(common) })
    }

    /// An empty directory on the data disk, to be filled and then renamed into place.
    pub fn new_directory(&self) -> io::Result<TempDir> {
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir_in(&self.directory)
    }

    pub fn create_file(&self, path: &Path, mode: u32) -> io::Result<File> {
        let file = File::create_new(path)?;
        file.set_permissions(PermissionsExt::from_mode(mode))?;
        Ok(file)
    }

    pub fn create_symlink(&self, path: &Path, target: &str) -> io::Result<()> {
        std::os::unix::fs::symlink(target, path)
    }

    /// Puts the common file with this digest at `path`. Returns false if this host has to fetch it.
    pub fn link_common(&self, path: &Path, digest: &str) -> bool {
        fs::hard_link(self.directory.join(digest), path).is_ok()
    }

    pub fn keep_common(&self, path: &Path, digest: &str) -> io::Result<()> {
        // This fails if the link is there already. After any other failure the file is only fetched again.
        let _ = fs::hard_link(path, self.directory.join(digest));
        self.common.lock().insert(identity(&path.metadata()?), (digest.to_owned(), Instant::now()));
        Ok(())
    }

    pub fn known_digest(&self, file: &Outgoing) -> Option<String> {
        self.common.lock().get(&file.identity).map(|(digest, _)| digest.clone())
    }

    pub fn common_digests(&self) -> Vec<String> {
        self.common.lock().values().map(|(digest, _)| digest.clone()).collect()
    }

    /// Lets go of the common files with these digests, and of all that have gone unused for `max_idle`.
    pub fn drop_common(&self, digests: &[String], max_idle: Duration) {
        let mut common = self.common.lock();
        for (_, (digest, _)) in
            common.extract_if(|_, (digest, used)| used.elapsed() > max_idle || digests.contains(digest))
        {
            let _ = fs::remove_file(self.directory.join(digest));
        }
    }
}
